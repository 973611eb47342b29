"""The panel layout and the data selection that the analysis's figures share."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from personascope.assets.core import CellContext
from personascope.assets.plotting.panels import create_panels
from personascope.assets.statistics.results import InsufficientDataError, require_data

from ..rubric import Rubric
from .composites import resolve_baseline, select_complete_rows
from .patterns import build_pattern_table
from .settings import Cutoffs

X, Y = "split_score", "outcome_score"
MAX_PANELS = 12
SCATTER_CAPTION = "One mark a model. Solid line: least squares. Each panel has its own axes."


@contextmanager
def draw_placeholder_on_error(context: CellContext, note: str | None) -> Iterator[None]:
    """Catch an InsufficientDataError, and save a figure that shows its message instead."""
    try:
        yield
    except InsufficientDataError as error:
        with create_panels(context, [""], title="", method="", note=note, size=(7, 0.8)) as panel_axes:
            axes, message = panel_axes[""], textwrap.fill(f"Not drawn: {error}.", 50)
            axes.set_axis_off()
            axes.text(0.5, 0.5, message, ha="center", transform=axes.transAxes)


def create_independent_panels(
    context: CellContext, names: list[Any], caption: str, *, max_panels: int = MAX_PANELS, **options: Any
) -> Any:
    """Return `create_panels` for the first `max_panels` of `names`, without shared axes."""
    require_data(names, "no model has the scores for it")
    if len(names) > max_panels:
        caption += f" Only the first {max_panels} of {len(names)} panels are drawn."
    return create_panels(context, names[:max_panels], method=caption, shared=False, **options)


def classify_models(models: pl.DataFrame, rubric: Rubric, cutoffs: Cutoffs) -> pl.DataFrame:
    """Return the patterns of the models that have both composites, by descending absolute residual."""
    patterns = build_pattern_table(select_complete_rows(models, rubric)[0], rubric, cutoffs).drop_nulls(X)
    return patterns.sort(pl.col("residual").abs(), descending=True, maintain_order=True)


def classify_baseline_models(
    models: pl.DataFrame, rubric: Rubric, cutoffs: Cutoffs, baseline: str | None
) -> tuple[str, pl.DataFrame]:
    """Return the name of the baseline condition, and the patterns of its models."""
    baseline = resolve_baseline(models, baseline)
    patterns = classify_models(models.filter(condition=baseline), rubric, cutoffs)
    require_data(patterns.height, f"no model has both composites under {baseline}")
    return baseline, patterns
