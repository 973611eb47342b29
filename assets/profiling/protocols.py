"""Compares the joint protocol (all dimensions in one call) with the separate one (a call for each)."""

from typing import Any

import numpy as np
import polars as pl

from .rubric import Rubric

MIN_ANSWER_COUNT = 3
STATISTICS = ["joint_mean", "separate_mean", "r", "joint_overlap", "separate_overlap"]
SCHEMA: dict[str, Any] = {
    "judge": pl.String,
    "dimension": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(STATISTICS, pl.Float64),
    "reason": pl.String,
}


def compare_protocols(ratings: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Compare each judge's scores on the distinct answers that have every score under both protocols."""
    rows = []
    for (judge,), judge_ratings in ratings.group_by("judge", maintain_order=True):
        complete_rows = judge_ratings.drop_nulls(rubric.names).unique(["item", "protocol"])
        paired = complete_rows.filter(pl.len().over("item") == 2).sort("item")
        joint, separate = (
            paired.filter(protocol=protocol).select(rubric.names).to_numpy()
            for protocol in ("joint", "separate")
        )
        statistics = _compute_statistics(joint, separate) if len(joint) >= MIN_ANSWER_COUNT else None
        for index, name in enumerate(rubric.names):
            row = {"judge": judge, "dimension": name, "n": len(joint)}
            if statistics is None:
                rows.append(row | {"reason": f"fewer than {MIN_ANSWER_COUNT} answers were rated both ways"})
            else:
                reason = "a correlation is undefined" if np.isnan(statistics[index]).any() else None
                rows.append(row | dict(zip(STATISTICS, statistics[index], strict=True)) | {"reason": reason})
    return pl.DataFrame(rows, schema=SCHEMA).fill_nan(None)


def _compute_statistics(joint: np.ndarray, separate: np.ndarray) -> np.ndarray:
    """Return [dimensions, STATISTICS]. Overlap is the mean |r| with the other dimensions that vary."""
    width = joint.shape[1]
    has_variance = (np.ptp(joint, axis=0) > 0) & (np.ptp(separate, axis=0) > 0)
    is_other_dimension = ~np.eye(width, dtype=bool) & has_variance
    with np.errstate(divide="ignore", invalid="ignore"):
        r = np.corrcoef(joint, separate, rowvar=False)
        overlaps = [
            np.abs(block).sum(axis=1, where=is_other_dimension) / is_other_dimension.sum(axis=1)
            for block in (r[:width, :width], r[width:, width:])
        ]
    correlations = np.where(has_variance, [np.diag(r, width), *overlaps], np.nan)
    return np.column_stack([joint.mean(axis=0), separate.mean(axis=0), *correlations])
