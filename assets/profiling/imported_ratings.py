"""Imports ratings that were made elsewhere."""

from pathlib import Path

import polars as pl
from pydantic import NonNegativeInt, create_model

from personascope.assets.io.rows import Text, build_table, validate_unique_across_files
from personascope.resources.errors import UserError

from .imported_answers import AnswerRow
from .published_format import load_rows, read_rating_records
from .rubric import ANSWER_KEY, Rubric
from .scores import build_score_fields, mask_off_scale_scores

# A rating that names no judge is taken to be the mean of a panel.
DEFAULT_JUDGE = "panel"


class RatingRow(AnswerRow):
    judge: Text = DEFAULT_JUDGE
    words: NonNegativeInt | None = None


def read_ratings(files: list[Path], rubric: Rubric, *, keep_off_scale: bool = False) -> pl.DataFrame:
    row_type = create_model("Rating", __base__=RatingRow, **build_score_fields(rubric))
    key = [*ANSWER_KEY, "judge"]
    rows = {file: load_rows(file, read_rating_records(file, rubric.names), row_type, key) for file in files}
    validate_unique_across_files(rows, key)
    tables = (build_table(part).cast({"seed": pl.Int64, "words": pl.Int64}) for part in rows.values())
    ratings = pl.concat(mask_off_scale_scores(table, rubric, keep_finite=keep_off_scale) for table in tables)
    if ratings["judge"].n_unique() > 1 and (unnamed_count := (ratings["judge"] == DEFAULT_JUDGE).sum()):
        raise UserError(
            f"{', '.join(map(str, files))}: no judge is named in {unnamed_count} of {ratings.height} rows. "
            "Set 'judge' in all rows or in none."
        )
    return ratings
