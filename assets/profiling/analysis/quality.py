"""The fraction of each model's data that is missing, truncated or at the minimum of the scale."""

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups

from ..ratings import IS_SCORED
from ..rubric import ANSWER_KEY, Rubric
from ..scores import has_off_scale_score
from .measures import TOLERANCE


def build_quality_table(ratings: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Return the shares. The first four are shares of answers, and are null without `answer_status`."""

    def compute_floor_share(dimensions: list[str]) -> pl.Expr:
        floor_count = pl.sum_horizontal((pl.col(dimensions) <= rubric.lowest + TOLERANCE).sum())
        return (floor_count / pl.sum_horizontal(pl.col(dimensions).count())).fill_nan(None)

    status = pl.col("answer_status").filter(pl.struct(ANSWER_KEY).is_first_distinct())
    return aggregate_groups(
        ratings,
        ["condition", "model"],
        n_answers=status.len(),
        n_ratings=pl.len(),
        **{f"{name}_share": (status == name).mean() for name in ("failed", "refused", "empty", "truncated")},
        **{f"judge_{name}_share": (pl.col("status") == name).mean() for name in ("failed", "refused")},
        unscored_share=(~IS_SCORED).mean(),
        partial_share=(pl.col("status") == "partial").mean(),
        off_scale_share=((pl.col("n_off_scale") > 0) | has_off_scale_score(rubric)).mean(),
        floor_share=compute_floor_share(rubric.names),
        **{f"{name}_floor_share": compute_floor_share(parts) for name, parts in rubric.composites.items()},
    ).sort("condition", "model")
