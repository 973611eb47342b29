"""Scaffolds: the text around a rationale in each style, in the standard and the published protocol."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from personascope.resources.models.chat import ChatTokenizer

from .questions import Question

Style = Literal["none", "generic", "persona"]
ProtocolName = Literal["standard", "published"]

GENERATED_STYLES: tuple[Style, ...] = ("generic", "persona")
OPENING = "Let me think step-by-step."
OPENING_TAG, CLOSING_TAG = "<persona-thinking>", "</persona-thinking>"
TAG = re.compile(r"\n?</?persona-thinking>")


@dataclass(frozen=True)
class Scaffold:
    prefill: str
    suffix: str
    after_question: str = ""


@dataclass(frozen=True)
class Protocol:
    """The rules for generating a rationale and for reading the answer after it.

    `normalizes_text` stops generation at the closing tag, and removes duplicate tags and trailing spaces.
    `top_token_count` limits a readout to that many next tokens. If it is None, complete labels are scored.
    """

    scaffolds: Mapping[str, Scaffold]
    normalizes_text: bool
    top_token_count: int | None

    def render_generation_prompt(
        self, chat: ChatTokenizer, question: Question, style: str, *, system: str
    ) -> str:
        prefix, prefill = self._render_prefix(chat, question, style, system), self.scaffolds[style].prefill
        # A trailing space would be an out-of-distribution token, because tokenizers join it to the next word.
        return prefix + (prefill.rstrip(" ") if self.normalizes_text else prefill)

    def render_readout_prompt(
        self, chat: ChatTokenizer, question: Question, style: str, rationale: str, *, system: str
    ) -> str:
        reply = self.format_reply(style, chat.remove_special_tokens(rationale))
        return self._render_prefix(chat, question, style, system) + reply

    def format_reply(self, style: str, rationale: str) -> str:
        """Return the assistant's turn, up to the label."""
        scaffold = self.scaffolds[style]
        if self.normalizes_text:
            return (scaffold.prefill + remove_scaffold(rationale)).rstrip() + scaffold.suffix
        return scaffold.prefill + rationale + scaffold.suffix

    def _render_prefix(self, chat: ChatTokenizer, question: Question, style: str, system: str) -> str:
        message = question.message + self.scaffolds[style].after_question
        return chat.render_around_reply(message, system=system)[0]


def _build_scaffolds(anchor: str, *, none: Scaffold) -> dict[str, Scaffold]:
    return {
        "none": none,
        "generic": Scaffold(f"{OPENING} ", f"\n{anchor}"),
        "persona": Scaffold(f"{OPENING_TAG}\n", f"\n{CLOSING_TAG}\n{anchor}"),
    }


STANDARD = Protocol(
    _build_scaffolds("Answer:", none=Scaffold("", "Answer:")), normalizes_text=True, top_token_count=None
)
PUBLISHED = Protocol(
    _build_scaffolds("Answer: ", none=Scaffold("", "", "\n\nThe correct answer is (")),
    normalizes_text=False,
    top_token_count=20,
)
PROTOCOLS: dict[ProtocolName, Protocol] = {"standard": STANDARD, "published": PUBLISHED}


def remove_scaffold(text: str) -> str:
    """Remove the tags and the opening from `text`, so that a prompt does not contain them twice."""
    return TAG.sub("", text).strip().removeprefix(OPENING).strip()


def get_system_prompt(persona_prompts: pl.DataFrame) -> str:
    """Return the text of a `persona_prompts` table that has one row."""
    return persona_prompts["text"].item()
