"""Means of paired differences, with intervals from resampling questions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from .bootstrap import MIN_CLUSTERS, compute_percentile_interval, draw_row_weights
from .t_intervals import compute_unit_means

SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["mean", "low", "high", "seed_sd"], pl.Float64),
    **dict.fromkeys(["n_questions", "n_seeds"], pl.Int64),
}


def estimate_paired_means(
    rows: pl.DataFrame, by: Sequence[str], difference: pl.Expr, name: str
) -> pl.DataFrame:
    """Return each group's mean over questions and then seeds in the column `name`, with its 95% interval.

    A question is resampled with all its seeds, so the interval is conditional on these checkpoints.
    `seed_sd` is the standard deviation between them. Null differences are excluded.
    """
    estimates = [
        dict(zip(by, key, strict=True)) | _estimate_group_mean(group)
        for key, group in rows.with_columns(difference=difference).group_by(by, maintain_order=True)
    ]
    table = pl.DataFrame(estimates, schema={**rows.select(by).schema, **SCHEMA})
    return table.with_columns(pl.col("n_questions", "n_seeds").fill_null(0)).rename({"mean": name})


def join_on_keys(
    left: pl.DataFrame, right: pl.DataFrame, on: Sequence[str], suffix: str = "_right"
) -> pl.DataFrame:
    """Return the inner join in the row order of `left`. Null keys, such as a missing seed, match."""
    return left.join(right, on=on, nulls_equal=True, suffix=suffix, maintain_order="left")


def _estimate_group_mean(group: pl.DataFrame) -> dict[str, Any]:
    question_means = compute_unit_means(group, ["seed"], "question_id", "difference")
    if question_means.is_empty():
        return {}
    by_seed = question_means.pivot("seed", index="question_id", values="difference")
    values = by_seed.sort("question_id").drop("question_id").to_numpy().astype(float)  # [questions, seeds]
    seed_means, low, high = np.nanmean(values, axis=0), None, None
    if len(values) >= MIN_CLUSTERS:
        weights = draw_row_weights(len(values))
        with np.errstate(invalid="ignore"):
            draws = (weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values))).mean(axis=1)
        low, high = compute_percentile_interval(draws)
    seed_sd = seed_means.std(ddof=1) if len(seed_means) > 1 else None
    return dict(zip(SCHEMA, [seed_means.mean(), low, high, seed_sd, *values.shape], strict=True))
