"""The format of everything that is stored or hashed.

Each stored key is a string in this module, so renaming a Python identifier cannot change a stored result. The
keys and their order are part of the stored format: changing either needs a migration.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from ..chat_model import ChatRequest
from ..engine.calls import Generate, Read, Training
from .files import hash_json


class RecordFormat:
    """Maps the attributes of a record to the keys under which they are stored, in stored order."""

    def __init__(self, **stored_keys: str) -> None:
        self._stored_keys = stored_keys

    def serialize(self, record: object) -> dict[str, Any]:
        return {key: getattr(record, attribute) for attribute, key in self._stored_keys.items()}

    def deserialize(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of the record's constructor. A missing key raises `KeyError`."""
        return {attribute: stored[key] for attribute, key in self._stored_keys.items()}

    def get_attribute_name(self, stored_key: str) -> str:
        return {key: attribute for attribute, key in self._stored_keys.items()}[stored_key]


FINGERPRINT_INPUTS = RecordFormat(
    asset_name="asset", version="version", key="key", settings="settings", model="model", inputs="inputs"
)
STORED_CELL = RecordFormat(
    fingerprint_inputs="recipe", content_hash="content", files="files", caveats="caveats", metadata="notes"
)
CACHED_RESPONSE = RecordFormat(
    text="text",
    finish_reason="ending",
    thinking="thinking",
    refusal="refusal",
    input_tokens="input_tokens",
    output_tokens="output_tokens",
    served_by="served_by",
    native_finish_reason="native_ending",
    tokens="tokens",
    error="fault",
    caveats="caveats",
)
LEDGER_ENTRY = RecordFormat(call_id="call", model_id="model", dollars="dollars", is_settled="settled")
ENDPOINT = RecordFormat(api="api", url="url", id="id", revision="revision")
# The attributes of `ChatRequest` that the values of an endpoint's `drop` setting refer to.
DROPPABLE_PARAMETERS = RecordFormat(temperature="temperature", schema="schema")
# The sections of `models.json`.
PINNED_REVISIONS, PINNED_DTYPES = "revisions", "dtypes"
TRAINING = RecordFormat(
    rank="rank",
    alpha="alpha",
    rslora="rslora",
    learning_rate="learning_rate",
    batch_size="batch_size",
    epochs="epochs",
    warmup="warmup",
    seed="seed",
)
DEPTH = RecordFormat(fraction="share", layer="layer")
HEAD_TENSORS = RecordFormat(weights="weights", intercept="intercept")
PROBE_TENSORS = RecordFormat(mean="mean", scale="scale", weights="weights", null_weights="null_weights")
SAVED_PROBE = RecordFormat(
    layer="layer", model="model", model_identity="checkpoint", transfers="transfers", caveats="caveats"
)


@dataclass(frozen=True)
class FingerprintInputs:
    """Everything that determines a cell's result.

    `model` and `models` hold model identities, the latter by role. `inputs` maps the name of each upstream
    asset to the hash of its cells' content.
    """

    asset_name: str
    version: int | str
    key: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    models: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "FingerprintInputs":
        return cls(**FINGERPRINT_INPUTS.deserialize(stored), models=stored.get("models", {}))

    def to_stored(self) -> dict[str, Any]:
        return FINGERPRINT_INPUTS.serialize(self) | ({"models": self.models} if self.models else {})

    @property
    def fingerprint(self) -> str:
        return hash_json(self.to_stored())


@dataclass
class LedgerEntry:
    """The reservation or the settlement of one call. `dollars` is None if the model has no price."""

    call_id: str
    model_id: str
    dollars: float | None
    is_settled: bool = False
    # The input and output token counts, once a response has arrived.
    token_counts: tuple[int | None, ...] = ()

    def to_stored(self) -> dict[str, Any]:
        token_counts = zip(("input_tokens", "output_tokens"), self.token_counts, strict=False)
        return LEDGER_ENTRY.serialize(self) | dict(token_counts)


def serialize_setting(value: Any) -> Any:
    """Return a setting as the JSON value that enters a fingerprint."""
    # The engine imports nothing from this package, so `Training` cannot define `to_stored`.
    if isinstance(value, Training):
        return TRAINING.serialize(value)
    return value.to_stored() if hasattr(type(value), "to_stored") else to_jsonable_python(value)


def hash_cell_content(file_hashes: Mapping[str, str], caveats: Sequence[str]) -> str:
    return hash_json([file_hashes, caveats])


def serialize_format_version(version: int) -> dict[str, int]:
    return {"version": version}


def deserialize_format_version(stored: Any) -> int | None:
    match stored:
        case {"version": int(version)}:
            return version
    return None


def deserialize_file_names(stored_cell: Any) -> list[str] | None:
    """Return the file names in a cell's record, even if its other fields are corrupt."""
    match stored_cell:
        case {"files": dict(file_hashes)}:
            return list(file_hashes)
    return None


def serialize_manifest_entry(fingerprint: str, version: str) -> list[str]:
    return [fingerprint, version]


def deserialize_manifest_entry(stored: Any) -> tuple[str, str] | None:
    match stored:
        case [str(fingerprint), str(version)] if fingerprint.isalnum():
            return fingerprint, version
    return None


def serialize_failures(retry_key: str, failure_count: int, cause: str) -> list[Any]:
    return [retry_key, failure_count, cause]


def deserialize_failures(stored: Any, retry_key: str) -> tuple[int, str]:
    """Return the failure count and the last cause. A corrupt record, or one of another key, has none."""
    match stored:
        case [stored_key, int(failure_count), str(cause)] if stored_key == retry_key:
            return failure_count, cause
    return 0, ""


def serialize_hub_source(repository: str, revision: str | None) -> str:
    return f"{repository}@{revision or 'main'}"


def serialize_pinned_model(weights: str, dtype: str, adapter: str | None) -> dict[str, str | None]:
    """Return the identity that selects a local model's call cache and its sampling seeds."""
    return {"weights": weights, "dtype": dtype, "adapter": adapter}


def serialize_endpoint(endpoint: object, parameters: dict[str, Any], drop: Sequence[str]) -> dict[str, Any]:
    """Return the identity that selects an endpoint's call cache."""
    options = {"parameters": dict(sorted(parameters.items())), "drop": sorted(drop)}
    return ENDPOINT.serialize(endpoint) | options


def serialize_local_identity(
    pinned_identity: dict[str, Any], system: str | None, engine: int
) -> dict[str, Any]:
    """Return the identity of a local model in a fingerprint."""
    return pinned_identity | {"system": system, "engine": engine}


def serialize_endpoint_identity(
    endpoint_identity: dict[str, Any], system: str | None, max_tokens: int | None
) -> dict[str, Any]:
    """Return the identity of an endpoint model in a fingerprint."""
    return endpoint_identity | {"max_tokens": max_tokens, "system": system}


def hash_chat_request(request: ChatRequest) -> str:
    """Return the key of a request in an endpoint's call cache."""
    sampling = request.max_tokens, request.temperature, request.seed
    return hash_json([request.messages, *sampling, request.schema, request.logprobs])


def hash_generation(request: Generate, stop: Sequence[str] = ()) -> str:
    """Return the key of a generation in a local model's call cache."""
    return hash_json(
        ["generate", request.tokens, request.max_tokens, request.temperature, request.seed, stop]
    )


def hash_log_probs_read(read: Read) -> str:
    return hash_json(["log_probs", *_serialize_read(read)])


def hash_mean_state_read(read: Read, layers: Sequence[int]) -> str:
    return hash_json(["mean", layers, *_serialize_read(read)])


def hash_top_tokens_read(read: Read, token_count: int) -> str:
    return hash_json(["top", token_count, list(read.tokens)])


def _serialize_read(read: Read) -> list[list[int]]:
    return [list(read.tokens), list(read.positions), list(read.targets)]
