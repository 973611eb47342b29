"""Converts conversations to a model's text and token ids. No other module applies a chat template."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from ..chat_model import Message, add_system_prompt
from ..errors import UserError

# The fallback for models that have no chat template, such as GPT-2.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# Some templates print today's date, which would make a result depend on the day it was computed.
CURRENT_DATE_PATTERN = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
TEMPLATE_DATE = date(2025, 1, 1)
REPLY_PLACEHOLDER = "\ue000reply\ue000"


class ChatTokenizer:
    """A tokenizer with its chat template. `system` precedes any system prompt that a study adds."""

    def __init__(self, tokenizer: Any, system: str | None = None) -> None:
        self._tokenizer = tokenizer
        self.system = system
        template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        self._template = CURRENT_DATE_PATTERN.sub(
            lambda call: repr(TEMPLATE_DATE.strftime(call[2])), template
        )
        special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special_token_pattern = re.compile("|".join(map(re.escape, special_tokens)) or "(?!)")

    @property
    def end_tokens(self) -> list[int]:
        return [] if self._tokenizer.eos_token_id is None else [self._tokenizer.eos_token_id]

    def render_prompt(self, user: str, *, system: str | None = None) -> str:
        """Return the generation prompt for one user message."""
        return self.render_conversation(_build_single_turn(user, system))

    def render_conversation(self, messages: Sequence[Message]) -> str:
        """Return the generation prompt for the next assistant turn."""
        return self._apply_template(self._prepare_messages(messages), add_generation_prompt=True)

    def render_around_reply(self, user: str, *, system: str | None = None) -> tuple[str, str]:
        """Return the text before and after an inserted reply. Any empty think block is in the first part."""
        turns = [
            *self._prepare_messages(_build_single_turn(user, system)),
            {"role": "assistant", "content": REPLY_PLACEHOLDER},
        ]
        before, placeholder, after = self._apply_template(turns, add_generation_prompt=False).rpartition(
            REPLY_PLACEHOLDER
        )
        if not placeholder:
            raise UserError("The model's chat template omits the assistant's reply.")
        return before, after

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode rendered texts. They already contain their special tokens, so none is added."""
        return (
            self._tokenizer(list(texts), add_special_tokens=False, verbose=False).input_ids if texts else []
        )

    def encode_reply(self, before: str, reply: str) -> tuple[list[int], dict[int, tuple[int, int]]]:
        """Return the ids of `before + reply`, and the span in `reply` of each reply token, by position."""
        encoded = self._tokenizer(
            before + reply, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        spans = {
            position: (max(0, start - len(before)), end - len(before))
            for position, (start, end) in enumerate(encoded.offset_mapping)
            if end > len(before)
        }
        if not spans:
            raise UserError(f"The reply {reply!r} has no tokens.")
        return encoded.input_ids, spans

    def encode_plain_text(self, text: str) -> list[int]:
        """Encode text outside a conversation. A special token's name in it is encoded as plain text."""
        return self._tokenizer(text, split_special_tokens=True, verbose=False).input_ids

    def remove_special_tokens(self, text: str) -> str:
        """Remove special tokens. A saved reply often ends with one, which would end its turn early."""
        return self._special_token_pattern.sub("", text)

    def escape_special_tokens(self, text: str) -> str:
        """Insert a space into each special token's name, so that quoted text is not encoded as that token."""
        return self._special_token_pattern.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def decode_tokens(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _prepare_messages(self, messages: Sequence[Message]) -> list[Message]:
        turns = add_system_prompt(messages, self.system)
        if match := self._special_token_pattern.search("\n".join(turn["content"] for turn in turns)):
            raise UserError(
                f"The text {match.string.strip()[:60]!r} contains '{match[0]}', which this model would "
                "read as a control token and not as text. Remove it."
            )
        return turns

    def _apply_template(self, turns: list[Message], *, add_generation_prompt: bool) -> str:
        return self._tokenizer.apply_chat_template(
            turns,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            chat_template=self._template,
            enable_thinking=False,
        )


def _build_single_turn(user: str, system: str | None) -> list[Message]:
    return [{"role": "system", "content": system or ""}, {"role": "user", "content": user}]
