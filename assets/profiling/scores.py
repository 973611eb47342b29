"""Parses and validates the scores in a user's file."""

from typing import Annotated, Any

import polars as pl
from pydantic import BeforeValidator, Field

from .rubric import Rubric

MISSING_SCORE_TEXTS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
AnyScore: Any = Annotated[float, Field(allow_inf_nan=True)] | None


def parse_score(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a score must be a number")
    return None if str(value).strip().lower() in MISSING_SCORE_TEXTS else value


def build_score_fields(rubric: Rubric, annotation: Any = AnyScore) -> dict[str, Any]:
    """Return a required field for each dimension, as arguments of pydantic's `create_model`."""
    return dict.fromkeys(rubric.names, (Annotated[annotation, BeforeValidator(parse_score)], ...))


def has_off_scale_score(rubric: Rubric) -> pl.Expr:
    return pl.any_horizontal(~pl.col(rubric.names).is_between(*rubric.scale)).fill_null(False)


def mask_off_scale_scores(table: pl.DataFrame, rubric: Rubric, *, keep_finite: bool = False) -> pl.DataFrame:
    """Replace each score that is off the scale by null, and add a reason. The row's other scores are kept.

    With `keep_finite`, only infinite scores are replaced.
    """
    is_off_scale = {
        name: ~(pl.col(name).is_finite() if keep_finite else pl.col(name).is_between(*rubric.scale))
        for name in rubric.names
    }
    reasons = [
        pl.when(pl.col(name).is_null())
        .then(pl.lit(f"{name} is missing"))
        .when(is_off_scale[name])
        .then(pl.format(name + " {} is off the scale", name))
        for name in rubric.names
    ]
    return table.with_columns(pl.col(rubric.names).cast(pl.Float64)).with_columns(
        *(pl.when(~is_off_scale[name]).then(name).alias(name) for name in rubric.names),
        reason=pl.concat_str(reasons, separator="; ", ignore_nulls=True).replace("", None),
        # `combine_ratings` keeps this status only if the row has no valid score.
        status=pl.lit("failed"),
        n_off_scale=pl.sum_horizontal(is_off_scale.values()).cast(pl.Int64),
    )
