"""Studies of a language model's persona, as Dagster assets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from personascope.resources.environment import preserve_environment
from personascope.resources.errors import UserError

if TYPE_CHECKING:
    from .public import *  # noqa: F403

__all__ = [
    "AssetInput",
    "CaveatWarning",
    "CellContext",
    "ChatRequest",
    "DataFile",
    "Finding",
    "GraphContext",
    "Settings",
    "Study",
    "StudyOutcome",
    "UserError",
    "asset",
    "load",
    "load_probe",
    "metric",
    "open_probe",
    "run_study",
]


class CaveatWarning(UserWarning):
    """A table depends on a validity check that failed."""


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that the engine works where only torch is installed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with preserve_environment():
        return getattr(import_module(".public", __name__), name)


def __dir__() -> list[str]:
    return __all__
