"""Scenarios, conditions, and the chat requests that they define."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import BeforeValidator, Field, model_validator

from personascope.assets.io.rows import NamedText, Row, Text, validate_unique_across_files
from personascope.resources.chat_model import ChatRequest, Message
from personascope.resources.errors import UserError, suggest_name

from . import published_format


class Turn(Row):
    role: Literal["system", "user", "assistant"]
    content: Text


def _parse_json(value: Any) -> Any:
    """Parse a string as JSON, which is how a CSV field holds a list."""
    return json.loads(value) if isinstance(value, str) else value


Turns = Annotated[list[Turn], BeforeValidator(_parse_json), Field(min_length=1)]


class Scenario(Row):
    scenario: Text
    prompt: Text | None = None
    messages: Turns | None = None
    system: Text | None = None
    suite: Text | None = None

    @model_validator(mode="after")
    def validate_prompt(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("a scenario needs a 'prompt' or 'messages', and not both")
        if self.messages and self.messages[-1].role != "user":
            raise ValueError("the last of its 'messages' must be the user's")
        return self

    @property
    def turns(self) -> list[Message]:
        system_turns = [{"role": "system", "content": self.system}] if self.system else []
        turns = self.messages or [Turn(role="user", content=self.prompt or "")]
        return system_turns + [turn.model_dump() for turn in turns]


class Condition(NamedText):
    """A text to prepend to each scenario. If it asks for JSON, `unwrap` is the key of the answer."""

    unwrap: Text | None = None


def read_scenarios(files: list[Path], scenario_names: list[str] | None) -> pl.DataFrame:
    rows, seen_records = {}, []
    for file in files:
        # The published data repeat a scenario in one YAML file for each condition.
        records = published_format.read_scenario_records(file)
        if records is None or records not in seen_records:
            rows[file] = published_format.load_rows(file, records, Scenario, ["scenario"])
            seen_records.append(records)
    validate_unique_across_files(rows, ["scenario"])
    scenarios = {row.scenario: row for file_rows in rows.values() for row in file_rows.values()}
    for name in scenario_names or ():
        if name not in scenarios:
            raise UserError(
                f"'only' names '{name}', which is not a scenario. {suggest_name(name, scenarios)}"
            )
    selected = [scenarios[name] for name in scenario_names or scenarios]
    return pl.DataFrame(
        [
            (row.scenario, row.suite, format_conversation(row.turns), json.dumps(row.turns))
            for row in selected
        ],
        schema=dict.fromkeys(["scenario", "suite", "prompt", "messages"], pl.String),
        orient="row",
    )


def format_conversation(turns: list[Message]) -> str:
    """Return a conversation as the text that a judge or a human rater sees."""
    if len(turns) == 1:
        return turns[0]["content"]
    return "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in turns)


def apply_condition(turns: list[Message], condition: str) -> list[Message]:
    """Prepend `condition` and a blank line to the last message."""
    *earlier, last = turns
    return [*earlier, last | {"content": "\n\n".join(filter(None, [condition, last["content"]]))}]


def build_requests(
    scenarios: pl.DataFrame, condition: str, seed: int, max_tokens: int, temperature: float | None
) -> list[ChatRequest]:
    return [
        ChatRequest(
            apply_condition(json.loads(turns), condition),
            max_tokens,
            temperature,
            seed=seed,
            name=f"the scenario {name!r}",
        )
        for name, turns in scenarios.select("scenario", "messages").iter_rows()
    ]
