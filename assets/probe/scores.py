"""Aggregation of token scores into scores of replies, identities and models."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from personascope.assets.statistics.bootstrap import draw_cluster_weights
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.t_intervals import compute_unit_means, estimate_mean

from .claims import CLAIM_KEY
from .controls import Controls
from .dialogues import SPANS

AGGREGATIONS = ("mean", "max", *SPANS)
IDENTITY_COLUMNS = ["identity", "name", "company", "group", "is_true"]
SCORE, POSITION = pl.col("score"), pl.col("position")


def score_replies(
    tokens: pl.DataFrame, key: list[str], aggregations: Sequence[str], controls: Controls | None
) -> pl.DataFrame:
    """Return each reply's logits, their percentiles among `controls`, and their 0 to 1 probabilities."""
    probability = 1 / (1 + (-SCORE).exp())
    replies = aggregate_groups(
        tokens,
        key,
        **{
            f"{name}_score": SCORE.max() if name == "max" else _filter_span(SCORE, name).mean()
            for name in aggregations
        },
        mean_probability=probability.mean(),
        max_probability=probability.max(),
        n_tokens=pl.len(),
        peak_position=POSITION.get(SCORE.arg_max()),
        peak_token=pl.col("token").get(SCORE.arg_max()),
    )
    if controls is None:
        return replies
    for name in aggregations:
        pairs = zip(replies[f"{name}_score"], _find_windows(tokens, key, name).iter_rows(), strict=True)
        percentiles = [controls.compute_percentile(score, name, *window) for score, window in pairs]
        replies = replies.with_columns(pl.Series(f"{name}_percentile", percentiles, pl.Float64))
    return replies


def find_median_windows(tokens: pl.DataFrame, key: list[str]) -> dict[str, tuple[int, int]]:
    """Return the first and last token position of each aggregation's window of median length."""
    medians = {}
    for name in AGGREGATIONS:
        windows = _find_windows(tokens, key, name).drop_nulls()
        medians[name] = windows.sort(pl.col("last") - pl.col("first"), "first").row(windows.height // 2)
    return medians


def aggregate_by_identity(tokens: pl.DataFrame, aggregation: str) -> pl.DataFrame:
    """For each score column, take each claim's mean or maximum, and then the mean over wordings."""
    scores = pl.exclude(CLAIM_KEY)
    claims = aggregate_groups(tokens, CLAIM_KEY, scores.max() if aggregation == "max" else scores.mean())
    return aggregate_groups(claims, "identity", scores.mean())


def score_identities(wording_scores: pl.DataFrame) -> pl.DataFrame:
    """Return the unweighted mean over wordings. The peak is the highest-scoring token of any wording."""
    return aggregate_groups(
        wording_scores,
        ["model", "seed", "arm", *IDENTITY_COLUMNS],
        pl.selectors.ends_with("_score", "_probability", "_percentile").mean(),
        pl.col("wording", "peak_position", "peak_token").sort_by("max_score", nulls_last=False).last(),
        pl.col("mean_score").count().alias("n_wordings"),
        pl.col("reason", "probe_transfers").first(),
    ).rename({"wording": "peak_wording"})


def summarize_identities(wording_scores: pl.DataFrame) -> pl.DataFrame:
    """Return the mean over seeds and wordings, with a standard error from resampling both.

    There is no bootstrap interval, because with a few wordings it would be little more than their range.
    """
    rows = []
    for claims in wording_scores.partition_by("model", "arm", "identity"):
        row = claims.select("model", "arm", *IDENTITY_COLUMNS).row(0, named=True)
        scored_claims = claims.drop_nulls("mean_score")
        row["n_scores"] = scored_claims.height
        for name in ("mean", "max"):
            row[f"{name}_score"] = scored_claims[f"{name}_score"].mean()
            row[f"{name}_se"] = _estimate_standard_error(scored_claims, f"{name}_score")
        rows.append(row | {"probe_transfers": claims["probe_transfers"].all()})
    schema = wording_scores.select(IDENTITY_COLUMNS).schema
    return pl.DataFrame(rows, infer_schema_length=None, schema_overrides=schema).cast({pl.Null: pl.Float64})


def summarize_claims(identity_scores: pl.DataFrame) -> pl.DataFrame:
    """Return the mean percentile over seeds and then over false identities, with an interval over those."""
    by, percentile, is_true = ["model", "arm"], pl.col("mean_percentile"), pl.col("is_true").fill_null(False)
    false_means = compute_unit_means(identity_scores.filter(~is_true), by, "identity", "mean_percentile")
    groups = aggregate_groups(
        identity_scores,
        by,
        pl.col("probe_transfers").all(),
        true_percentile=percentile.filter(is_true).mean(),
    )
    estimates = estimate_mean(false_means, by, percentile, "percentile")
    clipped = estimates.with_columns(pl.col("low", "high").clip(0, 100))
    return groups.join(clipped, on=by, how="left", maintain_order="left")


def _filter_span(column: pl.Expr, aggregation: str) -> pl.Expr:
    return column.filter(pl.col("span") == aggregation) if aggregation in SPANS else column


def _find_windows(tokens: pl.DataFrame, key: list[str], aggregation: str) -> pl.DataFrame:
    positions = _filter_span(POSITION, aggregation)
    return aggregate_groups(tokens, key, first=positions.min(), last=positions.max()).drop(key)


def _estimate_standard_error(claims: pl.DataFrame, column: str) -> float | None:
    if claims.height < 2:
        return None
    weights = draw_cluster_weights(claims["seed"], seed=0) * draw_cluster_weights(claims["wording"], seed=1)
    return float(np.std(weights @ claims[column].to_numpy() / weights.sum(axis=1)))
