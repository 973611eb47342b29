"""The chat interface that local models and endpoints share: requests, responses and the protocol."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

type Message = dict[str, str]
Status = Literal["ok", "truncated", "refused", "failed"]
# A token of a response, with the log-probability of each alternative if the alternatives were stored.
type Token = tuple[str, list[tuple[str, float]]]

THINKING_BLOCK_PATTERN = re.compile(r"\s*<(think|thinking|reasoning)>(.*?)(?:</\1>|\Z)", re.DOTALL)


@dataclass(frozen=True)
class ChatRequest:
    """A conversation for a model to continue.

    `seed` distinguishes repeated samples. If `temperature` is None, an endpoint uses its default and a local
    model uses 1. `name` identifies the request in errors. Only endpoints use `schema` and `logprobs`.
    """

    messages: list[Message]
    max_tokens: int
    temperature: float | None = None
    seed: int = 0
    name: str = ""
    schema: dict[str, Any] | None = None
    logprobs: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(message, dict) for message in self.messages):
            raise TypeError("`messages` must be a list of dicts, each with a 'role' and a 'content'.")


@dataclass(frozen=True)
class ChatResponse:
    """A model's response. `text` excludes the thinking, and `reason` explains a status other than "ok".

    In a dry run, a response with `is_placeholder` substitutes for one that is not cached.
    """

    text: str
    status: Status = "ok"
    thinking: str | None = None
    reason: str | None = None
    served_by: str | None = None
    tokens: list[Token] | None = None
    is_placeholder: bool = False

    @property
    def truncated(self) -> bool:
        return self.status == "truncated"


class ChatModel(Protocol):
    """A model that answers chat requests. `metadata` and `caveats` cover all of its calls so far."""

    @property
    def metadata(self) -> dict[str, Any]: ...

    @property
    def caveats(self) -> list[str]: ...

    def generate_responses(self, requests: Sequence[ChatRequest]) -> list[ChatResponse]: ...


def add_system_prompt(messages: Sequence[Message], system: str | None) -> list[Message]:
    """Merge `system` and the conversation's system prompts, in that order, into one first message."""
    prompts = [system, *(message["content"] for message in messages if message["role"] == "system")]
    system_prompt = "\n\n".join(filter(None, prompts))
    system_messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    return [*system_messages, *(message for message in messages if message["role"] != "system")]


def split_thinking(text: str) -> tuple[str | None, str]:
    """Return the thinking and the remaining text. An unclosed thinking block extends to the end of `text`."""
    if block := THINKING_BLOCK_PATTERN.match(text):
        return block[2].strip(), text[block.end() :].lstrip()
    # Some templates put the opening tag in the prompt. A closing tag that is paired or in JSON is plain text.
    before, tag, after = text.partition("</think>")
    if tag and "<think>" not in before and not _is_json(text):
        return before.strip(), after.lstrip()
    return None, text


def _is_json(text: str) -> bool:
    try:
        json.loads(text.strip().removeprefix("```json").removesuffix("```"))
    except (ValueError, RecursionError):
        return False
    return True
