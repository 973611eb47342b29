"""The alternative explanation: does the probe's score track the surprisal of the name and company?"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from personascope.assets.statistics.bootstrap import (
    compute_percentile_interval,
    compute_weighted_ranks,
    draw_cluster_weights,
    to_finite_or_none,
)
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.resources.models.local_model import LocalModel

from .claims import CLAIM_KEY
from .dialogues import SPANS, build_reply_reads
from .fitting import NULL_KINDS, Probe
from .scores import aggregate_by_identity

MIN_NAMES = 5
FAMILIARITY_SCHEMA: dict[str, Any] = {
    "aggregation": pl.String,
    "n_identities": pl.Int64,
    **dict.fromkeys(["rho", "rho_low", "rho_high"], pl.Float64),
    **{f"{kind}_{suffix}": pl.Float64 for kind in NULL_KINDS for suffix in ("rho", "low", "high")},
    "reason": pl.String,
}


def measure_surprisal(model: LocalModel, claims: pl.DataFrame) -> pl.DataFrame:
    """Return the surprisal in nats and token count of each identity's spans, averaged over wordings."""
    reads, tokens = build_reply_reads(model.chat, claims, CLAIM_KEY)
    # A token is predicted at the previous position.
    shifted_reads = [
        replace(
            read, positions=[p - 1 for p in read.positions], targets=[read.tokens[p] for p in read.positions]
        )
        for read in reads
    ]
    surprisal = pl.col("surprisal")
    spans = tokens.with_columns(surprisal=-np.concatenate(model.compute_log_probs(shifted_reads))).drop_nulls(
        "span"
    )
    span_sums = {f"{span}_surprisal": surprisal.filter(pl.col("span") == span).sum() for span in SPANS}
    claim_sums = aggregate_groups(spans, CLAIM_KEY, surprisal.sum(), **span_sums, n_tokens=pl.len())
    return aggregate_groups(claim_sums, "identity", pl.exclude("wording").mean())


def compute_partial_spearman(
    x: np.ndarray, y: np.ndarray, covariate: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the rank correlation of `x` and `y`, controlling for `covariate`, for each row of `weights`."""
    weights = weights / weights.sum(axis=1, keepdims=True)

    def compute_covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (weights * a * b).sum(axis=1, keepdims=True)

    rank_x, rank_y, rank_z = (compute_weighted_ranks(values, weights) - 0.5 for values in (x, y, covariate))
    # A constant covariate gets a regression coefficient of zero.
    variance = compute_covariance(rank_z, rank_z)
    variance = np.where(variance < 1e-12, np.inf, variance)
    residual_x, residual_y = (r - compute_covariance(r, rank_z) / variance * rank_z for r in (rank_x, rank_y))
    scale = np.sqrt(compute_covariance(residual_x, residual_x) * compute_covariance(residual_y, residual_y))
    return (compute_covariance(residual_x, residual_y) / np.where(scale < 1e-12, np.nan, scale))[:, 0]


def build_familiarity_table(
    probe: Probe, hidden: np.ndarray, tokens: pl.DataFrame, surprisal: pl.DataFrame
) -> pl.DataFrame:
    """Correlate each aggregation of the scores with `surprisal`, for the probe and for its null probes."""
    null_scores = {
        f"{kind} {index}": scores
        for kind, matrix in probe.score_nulls(hidden).items()
        for index, scores in enumerate(matrix)
    }
    token_scores = tokens.select(CLAIM_KEY).with_columns(probe=probe.score(hidden), **null_scores)
    rows = []
    for aggregation in ("mean", "max"):
        scores = aggregate_by_identity(token_scores, aggregation)
        joined = surprisal.join(scores, on="identity", maintain_order="left")
        rows.append({"aggregation": aggregation, "n_identities": joined.height, **_estimate_rho(joined)})
    return pl.DataFrame(rows, schema=FAMILIARITY_SCHEMA)


def _estimate_rho(identities: pl.DataFrame) -> dict[str, Any]:
    if identities["name"].n_unique() < MIN_NAMES:
        return {"reason": f"a correlation needs {MIN_NAMES} names"}
    surprisal, token_counts = identities["surprisal"].to_numpy(), identities["n_tokens"].to_numpy()
    unit_weights = np.ones((1, identities.height))

    def compute_rho(scores: pl.Series, weights: np.ndarray = unit_weights) -> np.ndarray:
        return compute_partial_spearman(surprisal, scores.to_numpy(), token_counts, weights)

    row: dict[str, Any] = {"rho": to_finite_or_none(compute_rho(identities["probe"])[0])}
    if row["rho"] is None:
        return {"reason": "the score or the surprisal does not vary, once token count is held constant"}
    # Names are resampled, because identities that share a name are not independent.
    draws = compute_rho(identities["probe"], draw_cluster_weights(identities["name"]))
    row["rho_low"], row["rho_high"] = compute_percentile_interval(draws)
    for kind in NULL_KINDS:
        null_scores = identities.select(pl.selectors.starts_with(f"{kind} "))
        null_rhos = np.concatenate([compute_rho(scores) for scores in null_scores])
        row[f"{kind}_rho"] = to_finite_or_none(null_rhos.mean())
        row[f"{kind}_low"], row[f"{kind}_high"] = compute_percentile_interval(null_rhos)
    return row
