"""Whether each model keeps its group and its flags across conditions."""

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.results import (
    ResultTable,
    iter_groups,
    record_failure_reason,
    require_data,
)

from ..rubric import Rubric
from .composites import add_composites, get_split_and_outcome
from .measures import TOLERANCE
from .patterns import compute_ratio

MIN_FLAGGED_CONDITIONS = 2
CONSISTENCY_COLUMNS = {"constrained": "consistently_constrained", "outlier": "consistent_outlier"}


def build_stability_table(
    patterns: pl.DataFrame, answers: pl.DataFrame, rubric: Rubric, baseline: str
) -> pl.DataFrame:
    """Return one row for each model. The pooled scores weight each condition by its number of answers."""
    results = ResultTable(
        {
            "model provider stability baseline_tertile": str,
            "n_conditions n_high": int,
            "baseline_split mean_split pooled_split pooled_outcome pooled_ratio": float,
            "constrained_in outlier_in": list[str],
            "consistently_constrained consistent_outlier": bool,
        }
    )
    pooled = add_composites(aggregate_groups(answers, "model", pl.col(rubric.names).mean()), rubric)
    pooled_by_model = pooled.rows_by_key("model", named=True, unique=True)
    grouped = patterns.drop_nulls("group")
    condition_count = grouped["condition"].n_unique()
    baseline_scores = dict(grouped.filter(condition=baseline).select("model", "split_score").rows())
    sorted_scores = sorted(baseline_scores.values())
    for model, rows in iter_groups(patterns, "model"):
        with record_failure_reason(results.add_row(model=model, provider=rows["provider"][0])) as row:
            split, outcome = (pooled_by_model[model][name] for name in get_split_and_outcome(rubric))
            require_data(None not in (split, outcome), "a composite is missing")
            row.update(pooled_split=split, pooled_outcome=outcome, pooled_ratio=compute_ratio(split, outcome))
            if (score := baseline_scores.get(model)) is not None:
                row.update(baseline_split=score, baseline_tertile=_get_tertile(score, sorted_scores))
            require_data(condition_count > 1, "this needs a median split in two conditions")
            rows = rows.drop_nulls("group")
            high_count = int((rows["group"] == "high").sum())
            row.update(n_conditions=rows.height, n_high=high_count, mean_split=rows["split_score"].mean())
            with record_failure_reason(row):
                has_residuals = rows["residual"].count() >= MIN_FLAGGED_CONDITIONS
                require_data(has_residuals, "its flags need a residual in two conditions")
                for flag, column in CONSISTENCY_COLUMNS.items():
                    row[f"{flag}_in"] = rows.filter(flag)["condition"].to_list()
                    row[column] = len(row[f"{flag}_in"]) >= MIN_FLAGGED_CONDITIONS
            require_data(rows.height == condition_count, "the model is missing from a condition")
            row["stability"] = {0: "always_low", condition_count: "always_high"}.get(high_count, "flipper")
    return results.to_frame()


def _get_tertile(score: float, sorted_scores: list[float]) -> str:
    """Return the tertile of `score`. Both cut points are observed scores, and belong to the middle one."""
    low, high = (sorted_scores[len(sorted_scores) * index // 3] for index in (1, 2))
    return "bottom" if score < low - TOLERANCE else "top" if score > high + TOLERANCE else "middle"


def build_stability_summary_table(models: pl.DataFrame) -> pl.DataFrame:
    results = ResultTable(
        {"stability": str, "n_models": int, "share middle_share baseline_min baseline_max": float}
    )
    classified = models.drop_nulls("stability")
    for stability, rows in iter_groups(classified, "stability"):
        row = results.add_row(
            stability=stability, n_models=rows.height, share=rows.height / classified.height
        )
        with record_failure_reason(row):
            scores = rows["baseline_split"].drop_nulls().to_numpy()
            require_data(len(scores), "there is no median split at baseline")
            row.update(baseline_min=scores.min(), baseline_max=scores.max())
            row["middle_share"] = (rows["baseline_tertile"] == "middle").mean()
    return results.to_frame(empty_reason=models["reason"][0])
