"""The names that `import personascope` provides on first use."""

from personascope.assets.core import AssetInput, CellContext, Finding, GraphContext, Study, asset, metric
from personascope.assets.core.settings import DataFile
from personascope.assets.core.settings import Settings as SectionSettings
from personascope.resources.chat_model import ChatRequest

from .api import StudyOutcome, load, load_probe, open_probe, run_study


class Settings(SectionSettings, validate_default=True):
    """A plug-in's section of the study file. A default is validated like a value that the file gives."""
