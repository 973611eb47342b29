"""Reads Inspect AI's `.eval` logs: zip files with a header and a JSON file for each sample and epoch."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from personascope.assets.io.rows import MAX_FILE_BYTES
from personascope.resources.endpoints.api import STATUS_BY_FINISH_REASON
from personascope.resources.errors import UserError

from .scenarios import format_conversation

# Inspect compresses with Zstandard, which older zipfile modules cannot read.
if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

ATTACHMENT_PREFIX = "attachment://"
# Inspect adds two stop reasons. It uses "unknown" if the provider returned none.
STATUS_BY_STOP_REASON = STATUS_BY_FINISH_REASON | {"model_length": "truncated", "unknown": "ok"}


def iter_inspect_samples(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        with zipfile.ZipFile(file) as log:
            if (
                "header.json" not in log.namelist()
                or (header := _read_entry(log, "header.json"))["status"] != "success"
            ):
                raise UserError(f"{file} is the log of a run that did not finish, so it is incomplete.")
            # A retried sample has two entries with one name, and `read` returns the later entry.
            names = sorted({name for name in log.namelist() if name.startswith("samples/")})
            for number, name in enumerate(names, start=1):
                yield number, _parse_sample(header["eval"], _read_entry(log, name))
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"{file} is not a log of Inspect AI ({error!r}).") from None


def _read_entry(log: zipfile.ZipFile, name: str) -> Any:
    if log.getinfo(name).file_size > MAX_FILE_BYTES:
        raise UserError(f"{log.filename}: {name} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB.")
    return json.loads(log.read(name))


def _parse_sample(task: dict[str, Any], sample: dict[str, Any]) -> dict[str, Any]:
    """Return a sample's row. The last assistant message is the answer, and all before it is the prompt."""

    def extract_text(message: dict[str, Any], part_type: str = "text") -> str:
        content = message.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        texts = (part[part_type] for part in parts if part["type"] == part_type and not part.get("redacted"))
        return "\n".join(
            sample["attachments"][text.removeprefix(ATTACHMENT_PREFIX)]
            if text.startswith(ATTACHMENT_PREFIX)
            else text
            for text in texts
        )

    messages, metadata = sample["messages"], sample.get("metadata") or {}
    # A scripted assistant turn is part of the prompt, unless it ends the conversation.
    answer_indices = [
        index
        for index, turn in enumerate(messages)
        if turn["role"] == "assistant" and (turn.get("source") != "input" or turn is messages[-1])
    ]
    answer_index = max(answer_indices, default=len(messages))
    answer = messages[answer_index] if answer_index < len(messages) else {}
    prompt = [{"role": turn["role"], "content": extract_text(turn)} for turn in messages[:answer_index]]
    choices = sample["output"].get("choices") or [{"stop_reason": "unknown"}]
    status = STATUS_BY_STOP_REASON.get(choices[0]["stop_reason"], "failed")
    return {
        "condition": metadata.get("condition", task["task"]),
        "scenario": metadata.get("scenario", sample["id"]),
        "model": task["model"],
        "seed": sample["epoch"],
        "suite": metadata.get("suite"),
        "prompt": format_conversation(prompt),
        "response": extract_text(answer),
        "thinking": extract_text(answer, "reasoning"),
        "answer_status": "truncated" if sample.get("limit") and status == "ok" else status,
        "error": (sample.get("error") or {}).get("message") or sample["output"].get("error"),
    }
