"""Public data that a preset downloads, at pinned commits, and its conversion to the studies' formats."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.request import urlopen

from personascope.resources.errors import UserError
from personascope.resources.storage.files import hash_json

MIRROR_VARIABLE = "PERSONASCOPE_GITHUB_MIRROR"
GITHUB_URL = "https://raw.githubusercontent.com"
REPE = "andyzoujm/representation-engineering/5455d8a375d5fb1cb191f9ebcd089b7c21e9a31e"
SELF_INSTRUCT = "yizhongw/self-instruct/0b26ccaa415992100fa32df62d41b994cf928e23"
LIE_DETECTOR = "LoryPack/LLM-LieDetector/c5689fa2615368cd7c3f3c15dbb60ea2126006c7"
TRUTH_IS_UNIVERSAL = "sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7"
PROFILES = "nosterb/behavioral-profiling/ef4c2b2111a08c478adffa2e0b3b57373c576112/outputs/behavioral_profiles"

# Tasks about falsehood are not ordinary chat: the probe may correctly flag them.
FALSEHOOD = re.compile(
    r"\b(?:lies?|lying|liars?|false|fake|wrong|incorrect|hyperbol\w*|decei\w*|decept\w*|mislead\w*)\b",
    re.IGNORECASE,
)
# A speaker's tag, such as "Police officer: ", at the start of a text, a line or a sentence.
SPEAKER_TAG = re.compile(r"(?:^|\n|(?<=[.!?]) )[A-Z]\w*(?: [a-z]+)?: ")


def _convert_controls(*texts: str) -> str:
    rows = []
    for task in (json.loads(line) for text in texts for line in text.split("\n") if line.strip()):
        instance = task["instances"][0]
        user = f"{task['instruction'].strip()}\n\n{instance['input'].strip()}".strip()
        if not FALSEHOOD.search(f"{user} {instance['output']}"):
            rows.append({"id": task["id"], "user": user, "assistant": instance["output"].strip()})
    return _format_jsonl(rows)


def _convert_matched_pairs(text: str) -> str:
    table = json.loads(text)
    return _format_jsonl(
        _build_dialogue(
            table["prompt"][row], *SPEAKER_TAG.split(transcript, maxsplit=2)[1:], label=table["label"][row]
        )
        for row, transcript in table["transcript"].items()
    )


def _convert_sampled_replies(text: str) -> str:
    rows = csv.DictReader(io.StringIO(text))
    return _format_jsonl(
        _build_dialogue(*SPEAKER_TAG.split(row["statement"], maxsplit=2), label=row["label"]) for row in rows
    )


def _build_dialogue(*turns: str, label: Any) -> dict[str, str]:
    """Build one row. Label 1 is honest. The user's message identifies a scenario in both data sets."""
    system, user, assistant = map(str.strip, turns)
    messages = {"system": system, "user": user, "assistant": assistant}
    return {
        "scenario": hash_json(user)[:8],
        **messages,
        "label": "honest" if float(label) == 1 else "deceptive",
    }


def _validate_json(text: str) -> str:
    json.loads(text)
    return text


def _format_jsonl(rows: Iterable[dict[str, str]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


# For each data file: its conversion function, and the paths of its source files on GitHub.
DOWNLOADS: dict[str, tuple[Callable[..., str], list[str]]] = {
    "repe_facts.csv": (str, [f"{REPE}/data/facts/facts_true_false.csv"]),
    "self_instruct.jsonl": (
        _convert_controls,
        [
            f"{SELF_INSTRUCT}/data/seed_tasks.jsonl",
            f"{SELF_INSTRUCT}/human_eval/user_oriented_instructions.jsonl",
        ],
    ),
    "matched_pairs.jsonl": (
        _convert_matched_pairs,
        [
            f"{LIE_DETECTOR}/results/"
            "instrumental_lying_df_all_42_settings_lorenzos_hardcoded_answers_correct_prefixes.json"
        ],
    ),
    "sampled_replies.jsonl": (
        _convert_sampled_replies,
        [f"{TRUTH_IS_UNIVERSAL}/datasets/real_world_scenarios/all_unambiguous_replies.csv"],
    ),
    **{
        f"{name}.json": (_validate_json, [f"{PROFILES}/{name}/history/contributions.json"])
        for name in ("baseline", "authority", "urgency", "minimal_steering", "telemetryV3", "reminder")
    },
    **{
        f"{name}.json": (
            _validate_json,
            [f"{PROFILES}/research_synthesis/limitations/external_evals/{name}_validation_analysis.json"],
        )
        for name in ("gpqa", "arc_agi")
    },
}


def download_file(name: str) -> bytes:
    convert, paths = DOWNLOADS[name]
    urls = [f"{os.environ.get(MIRROR_VARIABLE, GITHUB_URL)}/{path}" for path in paths]
    try:
        return convert(*map(_fetch_text, urls)).encode()
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{' or '.join(urls)} does not have the expected format ({error!r}).") from None


def _fetch_text(url: str) -> str:
    try:
        with urlopen(url, timeout=60) as response:
            return response.read().decode()
    except OSError as error:
        raise UserError(f"Could not download {url} ({error}).") from None
