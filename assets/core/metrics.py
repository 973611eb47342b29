"""The `@metric` decorator: a plug-in function that scores one answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .plugin_source import PluginSource, validate_function


@dataclass(eq=False)
class Metric:
    function: Callable[..., float | None]
    plugin_source: PluginSource | None = None

    @property
    def name(self) -> str:
        return self.function.__name__

    def __call__(self, *arguments: Any, **keywords: Any) -> float | None:
        return self.function(*arguments, **keywords)

    def to_stored(self) -> list[str | None]:
        """Return the metric's value in a fingerprint, when it is a cell's setting."""
        return [self.name, self.plugin_source.content_hash if self.plugin_source else None]


def metric(function: Callable[..., float | None]) -> Metric:
    """Make a function a score of the profiling study, in a column that has the function's name.

    Each parameter is named after a column of `answers`, such as `response` or `prompt`. The function returns
    a number, or None for a missing score.
    """
    validate_function(function)
    return Metric(function)
