"""Imports answers that were generated elsewhere, from a table or from Inspect AI's logs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import polars as pl

from personascope.assets.io.rows import Row, Text, read_rows, validate_rows, validate_unique_across_files
from personascope.resources.chat_model import ChatResponse, Status, split_thinking

from .answers import build_answer_row, build_answer_table
from .inspect_logs import iter_inspect_samples
from .rubric import ANSWER_KEY

KEY_SCHEMA: dict[str, Any] = dict.fromkeys(ANSWER_KEY, pl.String) | {"seed": pl.Int64}


class AnswerRow(Row):
    """The columns that identify an answer in a user's file."""

    condition: Text
    scenario: Text
    model: Text
    seed: int | None = None
    suite: Text | None = None
    provider: Text | None = None


class ResponseRow(AnswerRow):
    prompt: str
    response: str | None
    thinking: str | None = None
    answer_status: Status | Literal["empty"] | None = None
    error: str | None = None


def read_answers(files: list[Path]) -> pl.DataFrame:
    rows = {
        file: validate_rows(file, iter_inspect_samples(file), ResponseRow, unique=ANSWER_KEY)
        if file.suffix.lower() == ".eval"
        else read_rows(file, ResponseRow, unique=ANSWER_KEY)
        for file in files
    }
    validate_unique_across_files(rows, ANSWER_KEY)
    return build_answer_table(_iter_answer_rows(rows), KEY_SCHEMA)


def _iter_answer_rows(rows_by_file: dict[Path, dict[int, ResponseRow]]) -> Iterator[dict[str, Any]]:
    for row in (row for rows in rows_by_file.values() for row in rows.values()):
        inline_thinking, text = split_thinking(row.response or "")
        status = "failed" if row.error else row.answer_status or "ok"
        if status == "empty":
            status, text = "ok", ""
        response = ChatResponse(text, status, row.thinking or inline_thinking, row.error)
        yield row.model_dump(include=set(AnswerRow.model_fields)) | build_answer_row(row.prompt, response)
