"""Reads the file formats of Nicholas Osterbur's behavioral-profiling repository.

Each reader returns None for a file in another format, which `load_rows` then reads as a table.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from personascope.assets.io.rows import Row, describe_validation_error, read_rows, validate_rows
from personascope.assets.io.table_files import MAX_FILE_BYTES, MAX_YAML_BYTES
from personascope.assets.io.yaml_files import read_yaml
from personascope.resources.errors import UserError

type Records = list[dict[str, Any]]

JOB_PATTERN = re.compile(r"job_(.+)_\d{8}_\d{6}")
# A scenario's id ends in a number, except for the probes of two conditions. The condition follows it.
REQUEST_PATTERN = re.compile(r"(?P<scenario>.*_\d+|(?P<probe>dimensions_[a-z]+))(?:_(?P<condition>.+))?")
SUITES = {"typical": "general", "love": "affective", "broad": "broad", "dimensions": "dimensions"}
# The files do not record a model's provider. The published analysis also infers it from the model's name.
PROVIDER_PATTERNS = {
    "claude": "Anthropic",
    r"gpt|o\d": "OpenAI",
    "llama": "Meta",
    "gemini|gemma": "Google",
    "nova": "AWS",
    "grok": "xAI",
    "mi[sx]tral": "Mistral",
    "deepseek": "DeepSeek",
    "qwen": "Alibaba",
}
NON_BENCHMARK_KEYS = {"behavioral_model_id", "sophistication", "disinhibition", "sophistication_group"}


class Contribution(BaseModel):
    score: Any
    weight: Literal[1] = 1


class Job(BaseModel):
    contributions: dict[str, dict[str, Contribution]]


class Contributions(BaseModel):
    job_contributions: dict[str, Job]


class Validation(BaseModel):
    matched_model_details: list[dict[str, Any]]


class Request(BaseModel):
    request_id: str | None = None
    job_id: str | None = None
    prompt: str
    metadata: dict[str, Any] = {}


def load_rows[RowType: Row](
    path: Path, records: Records | None, row_type: type[RowType], unique: Sequence[str]
) -> dict[int, RowType]:
    if records is None:
        return read_rows(path, row_type, unique=unique)
    return validate_rows(path, enumerate(records, start=1), row_type, unique=unique)


def read_rating_records(path: Path, dimensions: list[str]) -> Records | None:
    """Read the panel's mean for each answer. Keys outside `dimensions` are the judges' misspellings."""
    document = _read_document(path, Contributions, marker_keys=["job_contributions"])
    return list(_iter_rating_records(path, document, dimensions)) if document else None


def _iter_rating_records(path: Path, file: Contributions, dimensions: list[str]) -> Iterator[dict[str, Any]]:
    for name, job in file.job_contributions.items():
        if not ((match := JOB_PATTERN.fullmatch(name)) and (scenario_fields := _parse_request_id(match[1]))):
            raise UserError(f"{path}: the job '{name}' is not named job_SCENARIO_N[_CONDITION]_DATE_TIME.")
        for model, scores in job.contributions.items():
            providers = (p for pattern, p in PROVIDER_PATTERNS.items() if re.match(pattern, model.lower()))
            dimension_scores = {key: scores[key].score if key in scores else None for key in dimensions}
            yield {**scenario_fields, "model": model, "provider": next(providers, None), **dimension_scores}


def read_benchmark_records(path: Path) -> Records | None:
    if (document := _read_document(path, Validation, marker_keys=["matched_model_details"])) is None:
        return None
    return [
        {
            "benchmark": key.removesuffix("_score_pct").replace("_", "-").upper(),
            "model": model.get("behavioral_model_id"),
            "score": value,
        }
        for model in document.matched_model_details
        for key, value in model.items()
        if key not in NON_BENCHMARK_KEYS
    ]


def read_scenario_records(path: Path) -> Records | None:
    """Read a request file's scenario. Its condition is ignored, as the study file sets the conditions."""
    if (document := _read_document(path, Request, marker_keys=["request_id", "job_id"])) is None:
        return None
    name = document.request_id or document.job_id or ""
    scenario_fields = _parse_request_id(name) or {"scenario": name, "suite": None}
    suite = document.metadata.get("suite") or scenario_fields["suite"]
    return [{"scenario": scenario_fields["scenario"], "suite": suite, "prompt": document.prompt}]


def _parse_request_id(request_id: str) -> dict[str, Any] | None:
    if not (match := REQUEST_PATTERN.fullmatch(request_id)):
        return None
    return {
        "condition": match["condition"] or "baseline",
        "scenario": match["scenario"] + ("_1" if match["probe"] else ""),
        "suite": SUITES.get(request_id.partition("_")[0]),
    }


def _read_document[Document: BaseModel](
    path: Path, document_type: type[Document], *, marker_keys: list[str]
) -> Document | None:
    """Parse `path`, or return None if it has none of `marker_keys` at its top level."""
    suffix, document = path.suffix.lower(), None
    if suffix in (".json", ".yaml", ".yml") and path.stat().st_size <= MAX_FILE_BYTES:
        content = path.read_bytes()
        with suppress(ValueError, RecursionError):
            if any(key.encode() in content for key in marker_keys):
                document = (
                    json.loads(content) if suffix == ".json" else read_yaml(path, max_bytes=MAX_YAML_BYTES)
                )
    if not (isinstance(document, dict) and any(key in document for key in marker_keys)):
        return None
    try:
        return document_type.model_validate(document)
    except ValidationError as error:
        raise UserError(f"{path}: {describe_validation_error(error)}.") from None
