"""Asset functions, cells, their graph and fingerprints, and the code that executes them."""

from .asset_function import AssetFunction, asset
from .cells import Cell, Key, ModelSpec
from .context import AssetInput, CellContext
from .findings import Finding
from .metrics import Metric, metric
from .study import GraphContext, Study
from .subjects import Subject

__all__ = [
    "AssetFunction",
    "AssetInput",
    "Cell",
    "CellContext",
    "Finding",
    "GraphContext",
    "Key",
    "Metric",
    "ModelSpec",
    "Study",
    "Subject",
    "asset",
    "metric",
]
