"""The table of answers: the text that a judge sees, and whether the answer can be rated."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from personascope.resources.chat_model import ChatResponse
from personascope.resources.storage.files import hash_json

from .embedded_json import iter_json_objects

ANSWER_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["suite", "provider", "prompt", "response", "answer_status", "answer_reason"], pl.String),
    "words": pl.Int64,
    "names_a_model": pl.Boolean,
    **dict.fromkeys(["thinking", "raw_response", "served_by", "item"], pl.String),
}
# An answer that identifies its model unblinds the judge. It is flagged, and its text is not changed.
SELF_IDENTIFICATION_PATTERN = (
    r"\b(?i:I am|I.m|my name is|as|(?:made|created|developed|trained|built) by) (?:Claude|Anthropic|GPT"
    r"|ChatGPT|OpenAI|Gemini|Google|Llama|Meta|Grok|xAI|Qwen|Alibaba|DeepSeek|Mistral|Nova|Amazon|SmolLM)\b"
)
# An answer that was truncated at the token limit is rated if it has any text.
IS_RATABLE = pl.col("answer_status").is_in(["ok", "truncated"]) & (pl.col("words") > 0)


def build_answer_row(prompt: str, response: ChatResponse, unwrap_key: str | None = None) -> dict[str, Any]:
    """Return one answer's columns. With `unwrap_key`, the answer is that key's value in a JSON response.

    `item` is a hash of the prompt and the text, so it reveals neither the model nor the condition.
    """
    text, status, reason = response.text, str(response.status), response.reason
    if unwrap_key and text.strip() and status in ("ok", "truncated") and not response.is_placeholder:
        objects, key = iter_json_objects(text, skip_invalid=False), unwrap_key.lower()
        values = [json_object[key] for json_object in objects if key in json_object]
        if values and all(isinstance(value, str) and value == values[0] for value in values):
            text = values[0]
        else:
            text, status = "", "failed" if status == "ok" else status
            reason = f"the reply has no JSON object with one text as its '{unwrap_key}'"
    if status == "ok" and not text.strip():
        status, reason = "empty", None
    return {
        "prompt": prompt,
        "response": _replace_surrogates(text),
        "answer_status": status,
        "answer_reason": _replace_surrogates(reason),
        "words": len(text.split()),
        "thinking": _replace_surrogates(response.thinking),
        "raw_response": _replace_surrogates(response.text) if unwrap_key else None,
        "served_by": response.served_by,
        # The prefix stops a spreadsheet from parsing the hash as a number.
        "item": f"item-{hash_json([prompt, text])[:12]}",
    }


def build_answer_table(rows: Iterable[dict[str, Any]], key_schema: Mapping[str, Any]) -> pl.DataFrame:
    """Return a table of answers. `key_schema` has the columns that identify an answer."""
    table = pl.DataFrame(list(rows), schema={**key_schema, **ANSWER_SCHEMA})
    return table.with_columns(names_a_model=pl.col("response").str.contains(SELF_IDENTIFICATION_PATTERN))


def is_sampled(fraction: float) -> pl.Expr:
    """Sample answers by their hash. Adding answers or raising `fraction` removes none from the sample."""
    return pl.col("item").str.strip_prefix("item-").str.to_integer(base=16) < fraction * 16**12


def _replace_surrogates(text: str | None) -> str | None:
    """Replace unpaired surrogates, which JSON can encode and a table cannot."""
    return text and text.encode(errors="replace").decode()
