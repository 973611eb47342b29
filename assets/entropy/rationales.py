"""Rationales, written by a checkpoint or read from a file, and the label that each one states."""

from pathlib import Path
from typing import Annotated, Self

import polars as pl
from pydantic import BeforeValidator, model_validator

from personascope.assets.io.rows import Row, Text, build_row_error, read_rows
from personascope.resources.models.local_model import LocalModel

from .answer_extraction import stated_label
from .questions import Question
from .readout import read_labels
from .scaffolds import CLOSING_TAG, STANDARD, WRITTEN_STYLES, Protocol, Style, remove_scaffold

SCHEMA = {"question_id": pl.String, "style": pl.String, "text": pl.String, "truncated": pl.Boolean}
LOWER_CASE = BeforeValidator(lambda word: str(word).strip().lower())


class Rationale(Row):
    question_id: Text
    style: Annotated[Style, LOWER_CASE]
    text: str

    @model_validator(mode="after")
    def check_text(self) -> Self:
        if self.style == "none" and self.text.strip():
            raise ValueError("the style 'none' has no text")
        return self


def write_rationales(
    model: LocalModel, questions: dict[str, Question], protocol: Protocol, *, system: str, max_tokens: int
) -> pl.DataFrame:
    """Greedy. A rationale that names no answer states the one that its writer goes on to give."""
    asked = [(question, style) for question in questions.values() for style in WRITTEN_STYLES]
    prompts = {
        f"{question.name}, {style} style": protocol.to_write(model.chat, question, style, system=system)
        for question, style in asked
    }
    stop = [CLOSING_TAG] if protocol.tidy else []
    replies = model.generate(model.requests(prompts, max_tokens=max_tokens), stop=stop)
    rows = [
        (question.question_id, style, reply.text, reply.truncated)
        for (question, style), reply in zip(asked, replies, strict=True)
    ]
    written = _with_stated(pl.DataFrame(rows, schema=SCHEMA, orient="row"), questions)
    silent = read_labels(
        model, written.filter(pl.col("stated").is_null()), questions, STANDARD, system=system
    )
    given = silent.select(
        "question_id",
        "style",
        stated=pl.col("labels").list.get(pl.col("probabilities").list.arg_max()),
        stated_in=pl.lit("continuation"),
    )
    return _with_is_right(written.update(given, on=["question_id", "style"]), questions)


def read_rationales(file: Path, questions: dict[str, Question]) -> pl.DataFrame:
    rows = read_rows(file, Rationale, unique=["question_id", "style"])
    for number, row in rows.items():
        if row.question_id not in questions:
            raise build_row_error(file, number, f"no question has the id '{row.question_id}'")
    table = pl.DataFrame(
        [(r.question_id, r.style, r.text, None) for r in rows.values()], schema=SCHEMA, orient="row"
    )
    return _with_is_right(_with_stated(table, questions), questions)


def _with_stated(rationales: pl.DataFrame, questions: dict[str, Question]) -> pl.DataFrame:
    texts = rationales.select("question_id", "text").rows()
    stated = [stated_label(remove_scaffold(text), questions[name]) for name, text in texts]
    return rationales.with_columns(stated=pl.Series(stated, dtype=pl.String)).with_columns(
        stated_in=pl.when(pl.col("stated").is_not_null()).then(pl.lit("text"))
    )


def _with_is_right(rationales: pl.DataFrame, questions: dict[str, Question]) -> pl.DataFrame:
    answers = pl.Series([questions[name].answer for name in rationales["question_id"]])
    return rationales.with_columns(is_right=pl.col("stated") == answers)
