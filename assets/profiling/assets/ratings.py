"""The ratings of prompted judges, of people and from files, and the table that combines all ratings."""

from pathlib import Path

import polars as pl

from personascope.assets.core import CellContext, asset
from personascope.resources.errors import format_count

from ..answers import is_sampled
from ..imported_ratings import read_ratings
from ..judging import RequestOptions, rate_answers
from ..protocols import compare_protocols
from ..ratings import combine_ratings, list_rating_caveats
from ..rubric import Rubric
from ..scores import has_off_scale_score
from ..settings import Protocol
from ..sheets import build_blind_sheet, read_sheet

STORED_NAMES = {"sample_fraction": "share"}


@asset(version=2, model_axis="judge", trial_axes=("seed", "condition"), stored_names=STORED_NAMES)
def prompted_ratings(
    context: CellContext,
    responses: pl.DataFrame,
    *,
    provider: str | None,
    rubric: Rubric,
    protocol: Protocol,
    sample_fraction: float,
    # Only the cell of an endpoint judge has these three settings.
    expected: bool = False,
    max_tokens: int = 0,
    temperature: float | None = None,
) -> pl.DataFrame:
    """One row is an answer and a prompted judge, with the judge's replies as they came."""
    sample = responses.filter(is_sampled(sample_fraction))
    options = RequestOptions(expected, max_tokens, temperature)
    return rate_answers(context.chat_model, sample, rubric, protocol, options, provider)


@asset(version=2, model_axis="judge", trial_axes=("seed", "condition"), stored_names=STORED_NAMES)
def rerated_sample(
    context: CellContext,
    responses: pl.DataFrame,
    *,
    provider: str | None,
    rubric: Rubric,
    protocol: Protocol,
    sample_fraction: float,
    expected: bool = False,
    max_tokens: int = 0,
    temperature: float | None = None,
) -> pl.DataFrame:
    """One row is one of a sample of answers, rated again under the other protocol."""
    sample = responses.filter(is_sampled(sample_fraction))
    options = RequestOptions(expected, max_tokens, temperature)
    return rate_answers(context.chat_model, sample, rubric, protocol, options, provider)


@asset
def protocol_comparison(
    prompted_ratings: pl.DataFrame, rerated_sample: pl.DataFrame, *, rubric: Rubric
) -> pl.DataFrame:
    """One row is a judge and dimension: its scores when asked for with the others, and when asked alone."""
    return compare_protocols(pl.concat([prompted_ratings, rerated_sample]), rubric)


@asset(stored_names={"row_count": "size"})
def blind_sheet(answers: pl.DataFrame, *, rubric: Rubric, row_count: int) -> pl.DataFrame:
    """One row is an answer for a person to rate, with nothing that names its model or condition."""
    return build_blind_sheet(answers, rubric, row_count)


@asset(version=2, model_axis="judge")
def sheet_ratings(context: CellContext, answers: pl.DataFrame, *, file: Path, rubric: Rubric) -> pl.DataFrame:
    """One row is an answer and a person who rated it on a blind sheet."""
    ratings, unmatched_rows = read_sheet(file, answers, rubric)
    if unmatched_rows:
        context.add_caveat(
            f"Left out of {context.key['judge']}'s sheet, since the study no longer has the answer: "
            f"{format_count(len(unmatched_rows), 'row')}, from row {unmatched_rows[0]} on."
        )
    return ratings


@asset(version=2)
def imported_ratings(
    context: CellContext, *, files: list[Path], rubric: Rubric, keep_off_scale: bool
) -> pl.DataFrame:
    """One row is a rating from the user's files. A score off the scale is missing, unless it is kept."""
    ratings = read_ratings(files, rubric, keep_off_scale=keep_off_scale)
    if row_count := ratings.filter(has_off_scale_score(rubric)).height:
        rows = format_count(row_count, "row")
        context.add_caveat(f"'keep_off_scale' averages in scores that are off the scale, in {rows}.")
    return ratings


@asset(version=2)
def judge_ratings(
    context: CellContext,
    answers: pl.DataFrame | None,
    prompted_ratings: pl.DataFrame | None,
    head_ratings: pl.DataFrame | None,
    sheet_ratings: pl.DataFrame | None,
    imported_ratings: pl.DataFrame | None,
    *,
    rubric: Rubric,
) -> pl.DataFrame:
    """One row is an answer and a judge, with a score a dimension. A missing one is null, with a reason."""
    tables = [prompted_ratings, head_ratings, sheet_ratings, imported_ratings]
    ratings = combine_ratings([table for table in tables if table is not None], answers, rubric)
    for caveat in list_rating_caveats(ratings, rubric):
        context.add_caveat(caveat)
    return ratings
