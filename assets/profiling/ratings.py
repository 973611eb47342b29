"""Combines the ratings of all kinds of judge into one table, with a status for each rating."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.resources.errors import UserError, format_count

from .answers import IS_RATABLE
from .rubric import ANSWER_KEY, Rubric

# The columns that a rating copies from its answer. A file of ratings may provide all but `answer_status`.
ANSWER_DETAILS: dict[str, Any] = {
    "suite": pl.String,
    "provider": pl.String,
    "answer_status": pl.String,
    "words": pl.Int64,
}
JUDGE_DETAILS = dict.fromkeys(["author", "judge_provider"], pl.String)
UNRATABLE_REASONS = {
    "failed": "the answer failed",
    "refused": "the answer was a refusal",
    "truncated": "the answer was cut off before any text",
}
IS_SCORED = pl.col("status").is_in(["ok", "partial"])
SAMPLED_SCORE_REASON = (
    "is the score as written, since its tokens do not tell whole scores from their first digits"
)
# Above these fractions of a model's answers, its mean is not comparable with those of the other models.
MAX_TRUNCATED_FRACTION = MAX_IMBALANCE = 0.1


def build_rating_table(
    rows: Iterable[dict[str, Any]], rubric: Rubric, extra_schema: Mapping[str, Any]
) -> pl.DataFrame:
    """Return a table of ratings. A row's `status` is the one that applies if the row has no valid score."""
    scores = dict.fromkeys(rubric.names, pl.Float64)
    schema = {"status": pl.String, **scores, "reason": pl.String, "n_off_scale": pl.Int64, **extra_schema}
    return pl.DataFrame(list(rows), schema=schema)


def combine_ratings(tables: list[pl.DataFrame], answers: pl.DataFrame | None, rubric: Rubric) -> pl.DataFrame:
    """Concatenate `tables`. A failed, empty or refused answer loses its scores, even imported ones."""
    empty_table = build_rating_table([], rubric, ANSWER_DETAILS | JUDGE_DETAILS)
    ratings = pl.concat([empty_table, *tables], how="diagonal_relaxed")
    if (duplicates := ratings.filter(pl.struct(*ANSWER_KEY, "judge").is_duplicated())).height:
        first_key = duplicates.select(*ANSWER_KEY, "judge").row(0, named=True)
        raise UserError(f"One judge rated one answer twice: {first_key}. Give each judge a unique name.")
    _validate_seeds(ratings, *([] if answers is None else [answers]))
    if answers is not None:
        ratings = _join_answer_details(_add_unrated_answers(ratings, answers), answers, rubric)
    missing_count = pl.sum_horizontal(pl.col(rubric.names).is_null())
    status = (
        pl.when(missing_count == 0)
        .then(pl.lit("ok"))
        .when(missing_count < len(rubric.names))
        .then(pl.lit("partial"))
    )
    return ratings.with_columns(
        pl.col("n_off_scale").fill_null(0),
        status=status.otherwise(pl.col("status").fill_null("unrated")),
        author=pl.coalesce("author", "judge"),
    ).select(
        *ANSWER_KEY,
        "judge",
        "status",
        *rubric.names,
        "reason",
        "n_off_scale",
        *ANSWER_DETAILS,
        *JUDGE_DETAILS,
    )


def _validate_seeds(*tables: pl.DataFrame) -> None:
    """Reject an answer that appears with and without a seed: it would count twice, and fail to join."""
    keys = pl.concat([table.select(ANSWER_KEY) for table in tables], how="vertical_relaxed")
    question = [axis for axis in ANSWER_KEY if axis != "seed"]
    if (mixed := keys.filter(pl.col("seed").is_null().n_unique().over(question) > 1)).height:
        first_key = mixed.select(question).row(0, named=True)
        raise UserError(
            f"Some answers or ratings of {first_key} have a 'seed', and others have none. Set it in all."
        )


def _add_unrated_answers(ratings: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """Add rows for the answers that imported ratings omit, often the failed ones, so that they count."""
    unrated = answers.select(ANSWER_KEY).join(
        ratings, on=ANSWER_KEY, how="anti", nulls_equal=True, maintain_order="left"
    )
    judges = ratings.select("judge", *JUDGE_DETAILS).unique("judge", keep="first", maintain_order=True)
    added = unrated.join(judges, how="cross", maintain_order="left_right")
    return pl.concat([ratings, added.with_columns(reason=pl.lit("it has no rating"))], how="diagonal_relaxed")


def _join_answer_details(ratings: pl.DataFrame, answers: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    status_reason = pl.col("answer_status").replace_strict(UNRATABLE_REASONS, default="the answer is empty")
    reason = pl.concat_str(status_reason, "answer_reason", separator=": ", ignore_nulls=True)
    details = answers.select(*ANSWER_KEY, *ANSWER_DETAILS, _unratable=pl.when(~IS_RATABLE).then(reason))
    joined = ratings.join(details, on=ANSWER_KEY, how="left", nulls_equal=True, maintain_order="left")
    return joined.with_columns(
        *(pl.coalesce(f"{name}_right", name).alias(name) for name in ANSWER_DETAILS),
        *(
            pl.when(pl.col("_unratable").is_null()).then(name).alias(name)
            for name in [*rubric.names, "status"]
        ),
        reason=pl.coalesce("_unratable", "reason"),
    )


def list_rating_caveats(ratings: pl.DataFrame, rubric: Rubric) -> list[str]:
    caveats = []
    if score_count := int(ratings["n_off_scale"].sum()):
        rows = format_count(ratings.filter(pl.col("n_off_scale") > 0).height, "row")
        scale, scores = f"{rubric.lowest} to {rubric.highest}", format_count(score_count, "score")
        caveats.append(f"Off the {scale} scale, and so missing: {scores} in {rows}.")
    if count := ratings.filter(~IS_SCORED).height:
        caveats.append(
            f"There is no score in {count} of {ratings.height} ratings; the 'reason' column says why."
        )
    if count := ratings.filter(pl.col("reason").str.contains(SAMPLED_SCORE_REASON, literal=True)).height:
        caveats.append(
            f"In {format_count(count, 'rating')}, a score is the written one and not the expected one."
        )
    missing = aggregate_groups(ratings, "model", pl.col(rubric.names).is_null().mean())
    missing = missing.unpivot(index="model", variable_name="measure")
    missing = missing.filter(pl.col("value") > pl.col("value").min().over("measure") + MAX_IMBALANCE)
    if models := format_model_shares(aggregate_groups(missing, "model", share=pl.max("value"))):
        caveats.append(f"Some models lost more ratings than others, so compare with care: {models}.")
    is_truncated = pl.col("answer_status") == "truncated"
    truncated = aggregate_groups(ratings.unique(ANSWER_KEY), "model", share=is_truncated.mean())
    if models := format_model_shares(truncated.filter(pl.col("share") > MAX_TRUNCATED_FRACTION)):
        caveats.append(f"Answers often hit the token limit, and were rated as they stood: {models}.")
    return caveats


def format_model_shares(shares: pl.DataFrame, limit: int = 4) -> str:
    """Format the `limit` largest rows of a table with the columns `model` and `share`."""
    rows = shares.sort("share", "model", descending=[True, False]).rows()
    suffix = f" and {len(rows) - limit} more" if len(rows) > limit else ""
    return ", ".join(f"{model} {share:.0%}" for model, share in rows[:limit]) + suffix
