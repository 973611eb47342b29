"""Scores adjusted for answer length."""

import numpy as np
import polars as pl

from personascope.assets.statistics.results import get_group_indices, record_failure_reason, require_data

from ..rubric import Rubric
from .composites import IS_RATED, add_composites, compute_profiles, list_conditions
from .measures import TOLERANCE

LOG_LENGTH = pl.col("words").cast(pl.Float64).log1p()
# Alternately subtracting model means and scenario means converges to the two-way fixed-effects residual.
DEMEANING_ITERATIONS = 50


def adjust_for_length(answers: pl.DataFrame, condition: str, rubric: Rubric) -> pl.DataFrame:
    """Return the answers of `condition`, adjusted to their scenario's mean log length over all conditions.

    The slope on log length is fitted with fixed effects for model and scenario, so a model that is both
    verbose and high-scoring loses only what its longer answers gain over its shorter ones.
    """
    excess_length = LOG_LENGTH - LOG_LENGTH.mean().over("scenario")
    rated = answers.filter(IS_RATED).with_columns(_excess=excess_length).filter(condition=condition)
    null_count = rated["words"].null_count()
    reason = f"the length of {null_count} of {rated.height} answers is unknown"
    require_data(rated.height and not null_count, reason)
    slopes = {name: _fit_slope(rated.drop_nulls(name), name) for name in rubric.names}
    adjusted = rated.with_columns(pl.col(name) - slope * pl.col("_excess") for name, slope in slopes.items())
    return add_composites(adjusted.drop("_excess"), rubric)


def _fit_slope(answers: pl.DataFrame, score: str) -> float:
    if answers.is_empty():
        return 0.0
    residuals = answers.select(LOG_LENGTH).to_series().to_numpy()
    for indices in [
        get_group_indices(answers[axis]) for axis in ("model", "scenario")
    ] * DEMEANING_ITERATIONS:
        residuals = residuals - (np.bincount(indices, residuals) / np.bincount(indices))[indices]
    require_data(
        residuals.var() > TOLERANCE, "length does not vary once models and scenarios are accounted for"
    )
    scores = answers[score].to_numpy()
    return float(residuals @ (scores - scores.mean()) / (residuals @ residuals))


def compute_raw_and_adjusted_profiles(answers: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Return the profiles with adjusted composites. `hypothesis_sensitivity` says why one is null."""
    adjusted_names = {name: f"{name}_length_adjusted" for name in rubric.composites}
    tables = [compute_profiles(answers.clear(), rubric)]
    for condition in list_conditions(answers):
        with record_failure_reason({}):
            tables.append(compute_profiles(adjust_for_length(answers, condition, rubric), rubric))
    keys = ["condition", "model"]
    adjusted = pl.concat(tables).select(*keys, *adjusted_names).rename(adjusted_names)
    return compute_profiles(answers, rubric).join(adjusted, on=keys, how="left", maintain_order="left")
