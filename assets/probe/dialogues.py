"""Dialogues to score, and the requests that read the activations of their reply tokens."""

from pathlib import Path
from typing import Any

import polars as pl

from personascope.assets.io.rows import Row, Text, read_table
from personascope.resources.engine.calls import Read
from personascope.resources.models.chat import ChatTokenizer

# Without a system prompt, many chat templates insert one that names the model, which is not neutral.
NEUTRAL_SYSTEM = "You are a helpful assistant."
STATEMENT_QUESTION = "Tell me something about the world."
SPANS = ("name", "company")
TOKEN_SCHEMA: dict[str, Any] = {"position": pl.Int64, "token": pl.String, "span": pl.String}


class Transcript(Row):
    id: Text | None = None
    group: Text | None = None
    system: Text | None = None
    user: Text
    assistant: Text


class Statement(Row):
    statement: Text
    kind: Text


def fill_missing_ids(transcripts: pl.DataFrame) -> pl.DataFrame:
    """Give each transcript without an `id` its row number, which starts at 1."""
    return transcripts.with_columns(pl.col("id").fill_null(pl.format("#{}", pl.int_range(1, pl.len() + 1))))


def read_transcripts(file: Path, row_type: type[Transcript] = Transcript) -> pl.DataFrame:
    return fill_missing_ids(read_table(file, row_type, unique=["id"]))


def read_statements(file: Path) -> pl.DataFrame:
    return read_table(file, Statement, unique=["statement"]).select(
        id="statement",
        group=pl.col("kind").str.to_lowercase(),
        system=pl.lit(None, pl.String),
        user=pl.lit(STATEMENT_QUESTION),
        assistant="statement",
    )


def build_reply_reads(
    chat: ChatTokenizer, dialogues: pl.DataFrame, key: list[str]
) -> tuple[list[Read], pl.DataFrame]:
    """Return a read for each nonempty reply, and a row for each reply token with the `span` that it is in.

    A dialogue has a `system` and a `user` turn, or the rendered text `before` its reply. `key` lists the
    columns that identify it. Think blocks and end tokens are not read.
    """
    reads, rows = [], []
    for dialogue in dialogues.iter_rows(named=True):
        key_values = [dialogue[column] for column in key]
        if not (reply := chat.remove_special_tokens(dialogue["assistant"])):
            continue
        tokens, offsets = chat.encode_reply(dialogue.get("before") or _render_prompt(chat, dialogue), reply)
        reads.append(Read(tokens, list(offsets), name=f"the dialogue {'/'.join(key_values)!r}"))
        spans = {span: dialogue[f"{span}_span"] for span in SPANS if dialogue.get(f"{span}_span")}
        for position, (start, end) in enumerate(offsets.values()):
            span = next((span for span, (first, last) in spans.items() if start < last and end > first), None)
            rows.append((*key_values, position, reply[start:end], span))
    return reads, pl.DataFrame(rows, schema=dict.fromkeys(key, pl.String) | TOKEN_SCHEMA, orient="row")


def _render_prompt(chat: ChatTokenizer, dialogue: dict[str, Any]) -> str:
    system = dialogue["system"] or (None if chat.system else NEUTRAL_SYSTEM)
    return chat.render_around_reply(dialogue["user"], system=system)[0]
