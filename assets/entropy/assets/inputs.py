"""The assets that hold the study's inputs."""

from pathlib import Path

import polars as pl

from personascope.assets.core import CellContext, asset
from personascope.assets.io.rows import read_named_text

from ..questions import index_questions, read_questions
from ..rationales import read_rationales


@asset(stored_names={"question_count": "count"})
def questions(*, file: Path | str, question_count: int | None) -> pl.DataFrame:
    """One row is a multiple-choice test question, with its own labels."""
    return read_questions(file).slice(0, question_count)


@asset
def training_questions(*, file: Path | str) -> pl.DataFrame:
    """One row is a multiple-choice question to train on."""
    return read_questions(file)


@asset
def persona_prompts(context: CellContext, *, file: Path) -> pl.DataFrame:
    """One row is a persona's system prompt."""
    return read_named_text(file, str(context.key["prompt"]))


@asset(version=2)
def imported_rationales(questions: pl.DataFrame, *, file: Path) -> pl.DataFrame:
    """One row is a rationale from the user's file, with the label that it states."""
    return read_rationales(file, index_questions(questions))


@asset
def checkpoints(*, rows: list[list[str | None]]) -> pl.DataFrame:
    """One row is a measured model, with its base, source persona and training arm. A control has none."""
    schema = dict.fromkeys(["model", "base", "source", "arm"], pl.String)
    return pl.DataFrame(rows, schema=schema, orient="row")
