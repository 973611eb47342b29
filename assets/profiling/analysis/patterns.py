"""Each model's group, quadrant and flags, relative to the other models in its condition."""

from typing import Any

import numpy as np
import polars as pl

from personascope.assets.statistics.results import (
    ResultTable,
    iter_groups,
    record_failure_reason,
    require_data,
)

from ..rubric import Rubric
from .composites import select_complete_rows
from .measures import TOLERANCE, compute_residuals, has_variance, is_high, require_variance
from .settings import Cutoffs

QUADRANTS = ("high_high", "high_low", "low_high", "low_low")


def compute_residual_flags(split: np.ndarray, outcome: np.ndarray, cutoffs: Cutoffs) -> dict[str, np.ndarray]:
    """Return the residuals of `outcome` regressed on `split`, and the two flags that depend on them."""
    require_variance(split, outcome)
    residuals = compute_residuals(split, outcome)
    z = residuals / residuals.std() if has_variance(residuals) else np.zeros_like(residuals)
    has_high_split = split > cutoffs.constrained_above + TOLERANCE
    return {
        "residual": residuals,
        "residual_z": z,
        "outlier": abs(z) > cutoffs.outlier_sds,
        "constrained": has_high_split & (residuals < -cutoffs.constrained_residual),
    }


def _assign_groups(scores: np.ndarray) -> np.ndarray:
    require_variance(scores)
    require_data(not (high := is_high(scores)).all(), "no model is below a score's median")
    return np.where(high, "high", "low")


def compute_ratio(split: float, outcome: float) -> float:
    """Return `split / outcome`, or NaN unless both are positive, as can happen on a scale centered on 0."""
    return split / outcome if min(split, outcome) > TOLERANCE else np.nan


def build_pattern_table(models: pl.DataFrame, rubric: Rubric, cutoffs: Cutoffs) -> pl.DataFrame:
    results = ResultTable(
        {
            "condition model provider": str,
            "split_score outcome_score ratio residual residual_z": float,
            "group quadrant": str,
            "outlier constrained borderline": bool,
        }
    )
    for _, condition_models in iter_groups(models, "condition"):
        columns: dict[str, Any] = {"model": pl.Series(dtype=pl.String)}
        with record_failure_reason({}) as failure:
            complete_rows, split, outcome = select_complete_rows(condition_models, rubric)
            columns = {"model": complete_rows["model"], "split_score": split, "outcome_score": outcome}
            columns["ratio"] = list(map(compute_ratio, split, outcome))
            with record_failure_reason(failure):
                columns |= compute_residual_flags(split, outcome, cutoffs)
            # The group needs only the split score, so it is assigned even if the outcome is constant.
            columns["group"] = _assign_groups(split)
            columns["borderline"] = abs(split - np.median(split)) < cutoffs.borderline - TOLERANCE
            columns["quadrant"] = columns["group"] + "_" + _assign_groups(outcome)
        values_by_model = pl.DataFrame(columns).rows_by_key("model", named=True, unique=True)
        for keys in condition_models.select("condition", "model", "provider").to_dicts():
            values = values_by_model.get(keys["model"], {"reason": "a composite is missing"})
            results.add_row(**keys | values | failure)
    return results.to_frame()
