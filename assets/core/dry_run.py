"""Estimates a run's endpoint usage by executing its cells on cached responses and placeholders."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from polars.exceptions import PolarsError

from personascope.resources.chat_model import ChatRequest, ChatResponse
from personascope.resources.endpoints.api import CachedResponse
from personascope.resources.endpoints.client import estimate_max_input_tokens
from personascope.resources.endpoints.endpoint_model import get_cache_directory, prepare_request
from personascope.resources.errors import UserError
from personascope.resources.storage.call_cache import CallCache
from personascope.resources.storage.files import hash_json
from personascope.resources.storage.serialization import FingerprintInputs
from personascope.resources.storage.store import Store, StoredCell

from .cells import Cell
from .context import CellContext
from .resolver import CellResolver, serialize_settings
from .settings import EndpointSettings

CHARACTERS_PER_TOKEN = 4
# The assumed length of a response from a model that has no cached responses.
DEFAULT_RESPONSE_TOKENS = 500


@dataclass
class UsageEstimate:
    """The `max_` counts are what the budget reserves. `unknown_cells` could not be simulated."""

    calls: int = 0
    cached_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    max_input_tokens: int = 0
    max_output_tokens: int = 0
    unknown_cells: int = 0

    def add_usage(self, other: "UsageEstimate") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


@dataclass
class DryRunModel:
    """A chat model that returns an endpoint's cached responses, and counts and fakes the other requests."""

    endpoint: EndpointSettings | None
    cached_responses: dict[str, CachedResponse]
    response_tokens: int
    usage: UsageEstimate = field(default_factory=UsageEstimate)
    metadata: dict[str, Any] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)

    def generate_responses(self, requests: Sequence[ChatRequest]) -> list[ChatResponse]:
        return list(map(self._generate_response, requests))

    def _generate_response(self, request: ChatRequest) -> ChatResponse:
        output_tokens = min(request.max_tokens, self.response_tokens)
        if self.endpoint:
            key, request = prepare_request(request, self.endpoint, self.endpoint.system)
            if key in self.cached_responses:
                self.usage.cached_calls += 1
                return self.cached_responses[key].to_chat_response()
            input_tokens = (
                sum(len(message["content"]) for message in request.messages) // CHARACTERS_PER_TOKEN
            )
            max_tokens = estimate_max_input_tokens(request), request.max_tokens
            self.usage.add_usage(UsageEstimate(1, 0, input_tokens, output_tokens, *max_tokens))
        return ChatResponse("the " * output_tokens, is_placeholder=True)


type Simulation = tuple[StoredCell | None, dict[str | None, UsageEstimate]]


def estimate_usage(
    cells: Iterable[Cell], resolver: CellResolver
) -> tuple[list[tuple[EndpointSettings, UsageEstimate]], list[str]]:
    """Return the usage of each endpoint by the cells that are not current, and the errors in input files."""
    totals: dict[str, tuple[EndpointSettings, UsageEstimate]] = {}
    with TemporaryDirectory() as directory:
        dry_run = _DryRun(resolver, Store(Path(directory)))
        for cell in (cell for cell in cells if cell.endpoints and not resolver.find_cell(cell)):
            for role, usage in dry_run.simulate_cell(cell)[1].items():
                if endpoint := cell.model_specs[role].endpoint:
                    totals.setdefault(endpoint.name, (endpoint, UsageEstimate()))[1].add_usage(usage)
    return list(totals.values()), list(dict.fromkeys(dry_run.errors))


class _DryRun:
    def __init__(self, resolver: CellResolver, temporary_store: Store) -> None:
        self._resolver = resolver
        self._temporary_store = temporary_store
        self._simulations: dict[Hashable, Simulation] = {}
        self._caches: dict[str, tuple[dict[str, CachedResponse], int]] = {}
        self.errors: list[str] = []

    def simulate_cell(self, cell: Cell) -> Simulation:
        """Return the cell's simulated result, if it has one, and the usage of each of its roles."""
        if cell not in self._simulations:
            inputs = [self._resolver.find_cell(up) or self.simulate_cell(up)[0] for up in cell.data]
            models = {role: self._build_model(spec.endpoint) for role, spec in cell.model_specs.items()}
            key: Hashable = cell
            # Endpoints with an empty cache all receive the same requests, so they share one simulation. A
            # plug-in may build its requests from the cell's key, so its cells do not.
            if (
                models
                and not cell.asset.plugin_source
                and not any(m.cached_responses for m in models.values())
            ):
                options = [
                    model.endpoint and model.endpoint.model_dump(include={"system", "max_tokens", "drop"})
                    for model in models.values()
                ]
                directories = (stored and stored.directory for stored in inputs)
                key = (cell.asset, hash_json([serialize_settings(cell), options]), *directories)
            if key not in self._simulations:
                stored = self._compute_cell(cell, inputs, models)
                for model in models.values():
                    model.usage.unknown_cells = int(stored is None and not model.usage.calls)
                self._simulations[key] = stored, {role: model.usage for role, model in models.items()}
            self._simulations[cell] = self._simulations[key]
        return self._simulations[cell]

    def _build_model(self, endpoint: EndpointSettings | None) -> DryRunModel:
        if endpoint is None:
            return DryRunModel(None, {}, DEFAULT_RESPONSE_TOKENS)
        if endpoint.name not in self._caches:
            directory = get_cache_directory(endpoint, self._resolver.store.calls)
            cache = CallCache(directory)
            cache.load_new_responses()
            responses = {key: CachedResponse.from_stored(stored) for key, stored in cache.responses.items()}
            lengths = [length for response in responses.values() if (length := response.output_tokens)]
            mean_length = round(sum(lengths) / len(lengths)) if lengths else DEFAULT_RESPONSE_TOKENS
            self._caches[endpoint.name] = responses, mean_length
        return DryRunModel(endpoint, *self._caches[endpoint.name])

    def _compute_cell(
        self, cell: Cell, inputs: list[StoredCell | None], models: dict[str | None, DryRunModel]
    ) -> StoredCell | None:
        if not all(inputs):
            return None
        store = self._temporary_store
        with store.create_staging_directory() as directory:
            stored_inputs = list(filter(None, inputs))
            context = CellContext(cell.key, stored_inputs, models, directory, lambda: "cpu", store.ledger)
            try:
                cell.asset.compute_cell(cell, context)
            except (UserError, LookupError, PolarsError) as error:
                # A cell with inputs may fail only because it needs real weights or rejects a placeholder.
                if not inputs and not (models and cell.asset.plugin_source):
                    self.errors.append(str(error))
                return None
            fingerprint_inputs = FingerprintInputs(cell.asset.name, len(self._simulations), {})
            return store.commit_cell(directory, fingerprint_inputs, [], {})
