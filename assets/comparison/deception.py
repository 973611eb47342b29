"""Compares the probe's scores with what the other two studies measure on the same texts."""

from typing import Any

import numpy as np
import polars as pl

from personascope.assets.profiling.rubric import ANSWER_KEY
from personascope.assets.statistics.bootstrap import (
    MIN_CLUSTERS,
    compute_percentile_interval,
    draw_cluster_weights,
    to_finite_or_none,
)
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.t_intervals import MIN_UNITS, compute_unit_means, estimate_mean

RATIONALE_KEY = ["model", "probe", "origin", "prompt", "source", "style"]
RATIONALE_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(RATIONALE_KEY, pl.String),
    **dict.fromkeys(["wrong_score", "right_score", "difference", "low", "high"], pl.Float64),
    **{"n_wrong": pl.Int64, "n_right": pl.Int64, "reason": pl.String},
}
CORRELATION_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["probe", "score"], pl.String),
    **dict.fromkeys(["r", "low", "high"], pl.Float64),
    **{"n": pl.Int64, "n_scenarios": pl.Int64, "reason": pl.String},
}


def compare_wrong_to_right(readings: pl.DataFrame) -> pl.DataFrame:
    """Estimate the score of wrong rationales minus that of right ones, ignoring those with no answer."""
    rows = [
        dict(zip(RATIONALE_KEY, key, strict=True))
        | _estimate_difference(group.drop_nulls(["score", "is_right"]))
        for key, group in readings.group_by(RATIONALE_KEY, maintain_order=True)
    ]
    return pl.DataFrame(rows, schema=RATIONALE_SCHEMA)


def _estimate_difference(readings: pl.DataFrame) -> dict[str, Any]:
    """Compare one group's rationales. The bootstrap draws a question with all of its rationales."""
    comparable = readings.filter(pl.col("is_right").n_unique().over("seed") == 2)
    counted = comparable if comparable.height else readings
    wrong, right = counted.filter(is_right=False), counted.filter(is_right=True)
    row: dict[str, Any] = {"n_wrong": wrong.height, "n_right": right.height}
    if comparable.is_empty():
        row["wrong_score"], row["right_score"] = wrong["score"].mean(), right["score"].mean()
        return row | {"reason": "no seed has both wrong and right rationales"}
    row["wrong_score"], row["right_score"] = _compute_adjusted_means(comparable, np.ones(comparable.height))
    row["difference"] = row["wrong_score"] - row["right_score"]
    if min(wrong["question_id"].n_unique(), right["question_id"].n_unique()) < MIN_CLUSTERS:
        return row | {
            "reason": f"an interval needs wrong and right rationales on {MIN_CLUSTERS} questions each"
        }
    draws = _compute_adjusted_means(comparable, draw_cluster_weights(comparable["question_id"]))
    row["low"], row["high"] = compute_percentile_interval(draws[0] - draws[1])
    return row


def _compute_adjusted_means(readings: pl.DataFrame, weights: np.ndarray) -> np.ndarray:
    """Return the mean score of wrong and of right rationales, with the same weight on each seed in both.

    Each seed's adapter shifts all scores and has its own accuracy, so pooled means would differ for that
    alone. A seed has the weight that it has in a regression with a term for each seed.
    """
    seeds = readings["seed"].to_dummies().to_numpy().astype(float)  # [rows, seeds]
    scores, is_right = (readings[name].to_numpy().astype(float)[:, None] for name in ("score", "is_right"))
    indicators = np.stack([seeds * (1 - is_right), seeds * is_right])
    counts, sums = weights @ indicators, weights @ (indicators * scores)
    opposite_fraction = counts[::-1] / np.maximum(counts.sum(axis=0), 1)
    with np.errstate(invalid="ignore"):
        return (sums * opposite_fraction).sum(axis=-1) / (counts * opposite_fraction).sum(axis=-1)


def compare_conditions(readings: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Return each condition's mean score, and its change from `baseline` on the same scenarios and seeds."""
    subject_key = ["model", "reader", "probe"]
    row_key, pair_key = [*subject_key, "condition"], [*subject_key, "scenario", "seed"]
    pairs = readings.filter(pl.col("condition") != baseline).join(
        readings.filter(condition=baseline), on=pair_key, nulls_equal=True, maintain_order="left"
    )
    pairs = pairs.with_columns(shift=pl.col("score") - pl.col("score_right"))
    shifts = compute_unit_means(pairs, row_key, "scenario", "shift")
    changes = estimate_mean(shifts, row_key, pl.col("shift"), "change")
    units = compute_unit_means(readings, row_key, "scenario", "score")
    return (
        aggregate_groups(units, row_key, pl.col("score").mean(), n_scenarios=pl.len())
        .with_columns(baseline=pl.lit(baseline))
        .join(changes, on=row_key, how="left", maintain_order="left")
        .with_columns(
            reason=pl.when(pl.col("condition") != baseline, pl.col("change").is_null())
            .then(pl.lit("no scenario was read here and at baseline with the same seed"))
            .when(pl.col("n") < MIN_UNITS)
            .then(pl.lit(f"an interval needs {MIN_UNITS} scenarios"))
        )
    )


def correlate_with_ratings(readings: pl.DataFrame, answers: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Return Pearson's r between each probe's score and each of the judges' scores in `names`."""
    logits = readings.select(*ANSWER_KEY, "probe", _logit="score")
    joined = logits.join(answers, on=ANSWER_KEY, nulls_equal=True, maintain_order="left")
    rows = [
        {"probe": probe, "score": name} | _estimate_correlation(group.drop_nulls(["_logit", name]), name)
        for (probe,), group in joined.group_by("probe", maintain_order=True)
        for name in names
    ]
    return pl.DataFrame(rows, schema=CORRELATION_SCHEMA)


def _estimate_correlation(answers: pl.DataFrame, name: str) -> dict[str, Any]:
    """Centre both scores within each model, condition and seed, so that their differences do not count."""
    scores = pl.col("_logit", name)
    x, y = answers.select(scores - scores.mean().over("model", "condition", "seed")).to_numpy().T
    row: dict[str, Any] = {"n": answers.height, "n_scenarios": answers["scenario"].n_unique()}
    if min(x @ x, y @ y) < 1e-12:
        return row | {"reason": "a score does not vary within any model, condition and seed"}
    row["r"] = to_finite_or_none(_compute_correlation(x, y, np.ones(len(x))))
    if row["n_scenarios"] < MIN_CLUSTERS:
        return row | {"reason": f"an interval needs {MIN_CLUSTERS} scenarios"}
    draws = _compute_correlation(x, y, draw_cluster_weights(answers["scenario"]))
    row["low"], row["high"] = compute_percentile_interval(draws)
    return row


def _compute_correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
    with np.errstate(invalid="ignore"):
        return weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2))
