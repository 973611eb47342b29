"""An endpoint as a chat model for one cell. It connects only for the requests that are not cached."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from ..chat_model import ChatRequest, ChatResponse, add_system_prompt
from ..progress import show_progress
from ..storage.call_cache import CallCache
from ..storage.files import hash_json
from ..storage.ledger import Ledger
from ..storage.serialization import DROPPABLE_PARAMETERS, hash_chat_request
from .api import CachedResponse
from .client import Client
from .endpoint import Endpoint

# Cells with fewer calls run concurrently, and share their asset's progress bar.
MIN_PROGRESS_BAR_CALLS = 1000


def get_cache_directory(endpoint: Endpoint, calls_directory: Path) -> Path:
    return calls_directory / hash_json(endpoint.identity)


def prepare_request(request: ChatRequest, endpoint: Endpoint, system: str | None) -> tuple[str, ChatRequest]:
    """Apply the endpoint's settings to `request`, and return its cache key and the request to send."""
    dropped: dict[str, Any] = dict.fromkeys(map(DROPPABLE_PARAMETERS.get_attribute_name, endpoint.drop))
    messages = add_system_prompt(request.messages, system)
    request = replace(
        request, messages=messages, max_tokens=endpoint.max_tokens or request.max_tokens, **dropped
    )
    return hash_chat_request(request), request


class ClientPool:
    """Holds one `Client` per endpoint.

    Cells that use the same endpoint share its connection limit and preflight, and all fail once it stops.
    """

    def __init__(self, calls_directory: Path, ledger: Ledger) -> None:
        self._calls_directory = calls_directory
        self._ledger = ledger
        self._lock = Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._clients: dict[str, Client] = {}
        self._caches: dict[Path, CallCache] = {}

    def get_client(self, endpoint: Endpoint) -> Client:
        settings_json = endpoint.model_dump_json(include=set(Endpoint.model_fields))
        with self._lock:
            if settings_json not in self._clients:
                directory = get_cache_directory(endpoint, self._calls_directory)
                cache = self._caches.setdefault(directory, CallCache(directory))
                self._clients[settings_json] = Client(endpoint, cache, self._ledger)
            return self._clients[settings_json]

    def run_coroutine[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` on the clients' event loop, which has its own thread, and wait for its result."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                Thread(target=_run_until_stopped, args=(self._loop,), daemon=True).start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def stop(self) -> None:
        async def stop_clients() -> None:
            for client in list(self._clients.values()):
                client.stop("The run was stopped.")

        if self._clients:
            self.run_coroutine(stop_clients())

    def close(self) -> None:
        for client in self._clients.values():
            self.run_coroutine(client.close())
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._ledger.flush()


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        loop.run_forever()


class EndpointModel:
    def __init__(self, endpoint: Endpoint, system: str | None, clients: ClientPool) -> None:
        self._endpoint = endpoint
        self._system = system
        self._clients = clients
        self._client = clients.get_client(endpoint)
        self._counts: Counter[str] = Counter()
        self.caveats: list[str] = []

    @property
    def metadata(self) -> dict[str, Any]:
        """The call counts. Tokens and dollars cover only the calls that this cell made."""
        price, counts = self._endpoint.price, self._counts
        if price is None or counts["calls_without_usage"]:
            return {**counts, "dollars": None}
        return {**counts, "dollars": price.compute_cost(counts["input_tokens"], counts["output_tokens"])}

    def generate_responses(self, requests: Sequence[ChatRequest]) -> list[ChatResponse]:
        prepared = [prepare_request(request, self._endpoint, self._system) for request in requests]
        requests_by_key, cache = dict(prepared), self._client.cache
        uncached = {key: requests_by_key[key] for key in cache.list_missing_keys(requests_by_key)}
        with show_progress(self._endpoint.id) as update_bar:
            progress = (
                update_bar if len(uncached) >= MIN_PROGRESS_BAR_CALLS else lambda completed, total: None
            )
            try:
                fetched_keys = self._clients.run_coroutine(self._client.fetch_responses(uncached, progress))
            finally:
                cache.flush()
        for key in fetched_keys:
            self._record_usage(CachedResponse.from_stored(cache.responses[key]))
        self._counts["cached_calls"] += len(requests) - len(fetched_keys)
        responses = [CachedResponse.from_stored(cache.responses[key]) for key, _ in prepared]
        caveats = {caveat for response in responses for caveat in response.caveats}
        if len(served_models := {response.served_by for response in responses if response.served_by}) > 1:
            caveats.add(f"was served as {' and as '.join(sorted(served_models))}.")
        self.caveats += [f"The endpoint of {self._endpoint.id} {caveat}" for caveat in sorted(caveats)]
        return [response.to_chat_response() for response in responses]

    def _record_usage(self, response: CachedResponse) -> None:
        self._counts["calls"] += 1
        self._counts["input_tokens"] += response.input_tokens or 0
        self._counts["output_tokens"] += response.output_tokens or 0
        self._counts["calls_without_usage"] += response.input_tokens is None and response.error is None
