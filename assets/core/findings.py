"""Findings: a study's conclusions in words. The terminal, the report and Dagster's UI show the same ones."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Finding:
    """A conclusion from one table. `summary` is one or more whole sentences.

    The report turns `link_text`, a part of `summary` such as the estimate, into a link to the rows of the
    table whose columns equal `row_filter`.
    """

    summary: str
    link_text: str | None = None
    row_filter: Mapping[str, Any] = field(default_factory=dict)


type BuildFindings = Callable[[pl.DataFrame], Iterable[Finding]]


def format_interval(row: Mapping[str, Any], prefix: str = "", format_spec: str = "+.2f") -> str:
    """Describe the interval in the columns `PREFIXlow` and `PREFIXhigh` of `row`."""
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    return "no interval" if low is None else f"95% interval {low:{format_spec}} to {high:{format_spec}}"


def describe_direction(
    row: Mapping[str, Any], prefix: str, positive: str, negative: str, unclear: str
) -> str:
    """Return `positive` or `negative` only if the interval in `row` excludes zero."""
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    if low is None or high is None or low <= 0 <= high:
        return unclear
    return positive if low > 0 else negative
