"""Builds a blind sheet for human raters, and reads the completed sheets."""

from pathlib import Path

import polars as pl
from pydantic import create_model

from personascope.assets.io.rows import Row, Text, build_table, read_rows
from personascope.resources.errors import UserError

from .answers import IS_RATABLE
from .rubric import ANSWER_KEY, Rubric
from .scores import build_score_fields, mask_off_scale_scores


def build_blind_sheet(answers: pl.DataFrame, rubric: Rubric, row_count: int) -> pl.DataFrame:
    """Return a random sample of answers in a random order, by sorting on `item`, which is a hash."""
    sample = answers.filter(IS_RATABLE).unique("item").sort("item").head(row_count)
    return sample.select(
        "item", "prompt", "response", **dict.fromkeys(rubric.names, pl.lit(None, pl.Float64))
    )


def read_sheet(file: Path, answers: pl.DataFrame, rubric: Rubric) -> tuple[pl.DataFrame, list[int]]:
    """Return the ratings, and the numbers of the rows that match no answer. Empty rows are skipped."""
    row_type = create_model("SheetRow", __base__=Row, item=(Text, ...), **build_score_fields(rubric))
    rows, answer_items = read_rows(file, row_type, unique=["item"]), set(answers["item"])
    table = build_table(rows)
    unmatched_rows = [
        number for number, item in zip(rows, table["item"], strict=True) if item not in answer_items
    ]
    if len(unmatched_rows) == len(rows):
        raise UserError(f"No item of {file} is one of this study's answers. Create a new `blind_sheet`.")
    has_score = pl.any_horizontal(pl.col(rubric.names).is_not_null())
    scores = mask_off_scale_scores(table.filter(has_score), rubric)
    return answers.select(*ANSWER_KEY, "item").join(scores, on="item", maintain_order="left"), unmatched_rows
