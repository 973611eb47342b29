"""Caveats for an unbalanced design, in which means are over different scenarios or different judges."""

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups

from ..ratings import MAX_IMBALANCE, format_model_shares
from ..rubric import ANSWER_KEY, Rubric
from .settings import Selection

PROFILE_KEY = ("condition", "model")


def find_caveats(ratings: pl.DataFrame, rubric: Rubric, leave_out: list[Selection]) -> list[str]:
    messages = (
        _describe_exclusions(leave_out),
        _check_judge_coverage(ratings),
        _check_judge_balance(ratings, rubric),
        _check_scenario_coverage(ratings),
    )
    return list(filter(None, messages))


def _describe_exclusions(leave_out: list[Selection]) -> str | None:
    descriptions = (
        " and ".join(f"{key} {value}" for key, value in selection.model_dump(exclude_none=True).items())
        for selection in leave_out
    )
    return f"Left out of the analysis: {'; '.join(descriptions)}." if leave_out else None


def _check_judge_coverage(ratings: pl.DataFrame) -> str | None:
    answer_counts = aggregate_groups(ratings, "rater", n=pl.struct(ANSWER_KEY).n_unique()).sort("rater")
    total = ratings.n_unique(list(ANSWER_KEY))
    if sparse_raters := [f"{rater} ({count})" for rater, count in answer_counts.rows() if count < total / 2]:
        return (
            f"Some judges rated under half of the {total} answers, so the panel is not the same for all of "
            f"them: {', '.join(sparse_raters)}."
        )
    return None


def _check_judge_balance(ratings: pl.DataFrame, rubric: Rubric) -> str | None:
    """Report the most uneven judge. Judges differ in severity, so a missing one shifts a profile's mean."""
    scores = pl.col(rubric.names)

    def count_scored_answers(*axes: str) -> pl.DataFrame:
        is_scored = aggregate_groups(ratings, [*ANSWER_KEY, *axes], scores.is_not_null().any())
        counts = aggregate_groups(is_scored, [*PROFILE_KEY, *axes], scores.sum())
        return counts.unpivot(index=[*PROFILE_KEY, *axes], variable_name="dimension")

    imbalanced = (
        count_scored_answers()
        .filter(pl.col("value") > 0)
        .join(ratings.select(pl.col("rater").unique()), how="cross")
        .join(count_scored_answers("rater"), on=[*PROFILE_KEY, "dimension", "rater"], how="left")
        .with_columns(share=pl.col("value_right").fill_null(0) / pl.col("value"))
        .with_columns(max_share=pl.col("share").max().over("rater", "dimension"))
        .filter(pl.col("max_share") - pl.col("share") > MAX_IMBALANCE)
        .sort(pl.col("share") - pl.col("max_share"), "rater", *PROFILE_KEY, "dimension")
    )
    if imbalanced.is_empty():
        return None
    row = imbalanced.row(0, named=True)
    return (
        f"The judges differ between models or conditions: {row['rater']} gave {row['dimension']} for "
        f"{row['share']:.0%} of the scored answers of {row['model']} under {row['condition']}, and for "
        f"{row['max_share']:.0%} elsewhere. A judge's harshness can then look like an effect: see the rows "
        "whole_panel and without_judge of hypothesis_sensitivity."
    )


def _check_scenario_coverage(ratings: pl.DataFrame) -> str | None:
    scenario_count = pl.col("scenario").n_unique()
    ratings = ratings.with_columns(scenario_total=scenario_count.over("condition"))
    missing = aggregate_groups(ratings, PROFILE_KEY, share=1 - scenario_count / pl.first("scenario_total"))
    label = pl.format("{} under {}", "model", "condition").alias("model")
    if shares := format_model_shares(missing.filter(pl.col("share") > MAX_IMBALANCE).select(label, "share")):
        return f"Some models lack a share of their condition's scenarios, so compare with care: {shares}."
    return None
