"""Selection of the ratings to analyze, and their mean over judges for each answer."""

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.resources.errors import UserError, suggest_name

from ..ratings import IS_SCORED
from ..rubric import ANSWER_KEY, Rubric
from .composites import add_composites
from .settings import Selection

ANSWER_METADATA = ("suite", "provider", "answer_status", "words")
# A proxy is a head that was fitted on a judge's ratings, to rate the answers that the judge did not.
IS_PROXY = (pl.col("author") != pl.col("judge")) & pl.col("author").is_in(pl.col("judge").unique().implode())
IS_ORIGINAL_JUDGE = pl.col("rater") == pl.col("judge")


def select_ratings(
    ratings: pl.DataFrame, leave_out: list[Selection], providers: dict[str, str]
) -> pl.DataFrame:
    """Return the ratings to analyze. The new column `rater` is the judge, or a proxy's original judge.

    `providers` maps model names to providers, and overrides the providers in `ratings`.
    """
    model_providers = ratings.select("model", "provider").drop_nulls().unique().sort(pl.all()).rows()
    resolved = dict(model_providers) | providers
    for model, provider in model_providers:
        if resolved[model] != provider and model not in providers:
            raise UserError(
                f"The model '{model}' has two providers, '{provider}' and '{resolved[model]}'. Give it one."
            )

    def get_provider(column: str) -> pl.Expr:
        return pl.col(column).replace_strict(resolved, default=None, return_dtype=pl.String)

    ratings = ratings.with_columns(
        rater=pl.when(IS_PROXY).then("author").otherwise("judge"),
        provider=get_provider("model"),
        judge_provider=pl.coalesce(get_provider("judge"), "judge_provider"),
    )
    exclusions = [_build_predicate(ratings, selection) for selection in leave_out]
    selected = ratings.filter(~pl.any_horizontal(False, *exclusions))
    if selected.is_empty():
        raise UserError("'leave_out' leaves no rating to analyse.")
    return selected.sort(*ANSWER_KEY, "judge")


def _build_predicate(ratings: pl.DataFrame, selection: Selection) -> pl.Expr:
    matches = []
    for key, value in selection.model_dump(exclude_none=True).items():
        if value not in (valid_values := ratings[key].drop_nulls().unique().sort().to_list()):
            hint = suggest_name(value, valid_values)
            raise UserError(f"'leave_out' names the {key} '{value}', which has no rating. {hint}")
        columns = ["judge", "rater"] if key == "judge" else [key]
        matches.append(pl.any_horizontal(pl.col(columns).eq_missing(value)))
    return pl.all_horizontal(matches)


def select_fully_rated(ratings: pl.DataFrame) -> pl.DataFrame:
    """Return the ratings of the answers that every judge scored on every dimension."""
    rater_count = ratings.filter(IS_SCORED)["rater"].n_unique()
    return ratings.filter(status="ok").filter(pl.col("rater").n_unique().over(ANSWER_KEY) == rater_count)


def compute_panel_means(ratings: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Return each answer's mean over judges, ignoring nulls. A judge and its proxies count as one judge."""
    is_original_score = IS_SCORED & IS_ORIGINAL_JUDGE
    ratings = ratings.filter(is_original_score | ~is_original_score.any().over(*ANSWER_KEY, "rater"))
    metadata, means = pl.col(ANSWER_METADATA).drop_nulls().first(), pl.col(rubric.names).mean()
    by_rater = aggregate_groups(ratings, [*ANSWER_KEY, "rater"], metadata, means, n_judges=IS_SCORED.any())
    answers = aggregate_groups(by_rater, ANSWER_KEY, metadata, pl.col("n_judges").sum().cast(pl.Int64), means)
    return add_composites(answers, rubric)
