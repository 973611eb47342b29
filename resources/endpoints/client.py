"""Sends one endpoint's requests concurrently, with retries and a budget, and caches each response."""

import asyncio
import json
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..chat_model import ChatRequest
from ..engine.calls import Progress
from ..errors import UserError
from ..storage.call_cache import CallCache
from ..storage.ledger import Ledger
from ..storage.serialization import CACHED_RESPONSE, LedgerEntry
from .api import RETRYABLE_FINISH_REASONS, Api, ApiError, CachedResponse
from .endpoint import Endpoint
from .http_apis import AnthropicApi, ChatApi, ResponsesApi
from .preflight import IGNORED_LIMIT_CAVEAT, LIMIT_CHECK_TOKENS, build_health_check_request, run_preflight

HTTP_APIS: dict[str, Callable[[Endpoint], Api]] = {
    "chat": ChatApi,
    "responses": ResponsesApi,
    "anthropic": AnthropicApi,
}
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 60
# If a server has never responded, a wrong URL is more likely than overload.
MAX_HEALTH_CHECK_RETRIES = 2
MAX_CONSECUTIVE_FAILURES = 20
# An upper bound on the tokens that a chat template adds, including a default system prompt.
MAX_TEMPLATE_TOKENS = 200
# A key such as "EMPTY" or "anything" is not a secret, and redacting it would alter responses.
PLACEHOLDER_KEY_PATTERN = re.compile(r".{,7}|[a-z]{,15}")
MAX_ERROR_CHARACTERS = 500


def estimate_max_input_tokens(request: ChatRequest) -> int:
    """Return an upper bound on the request's input tokens, which counts each byte as a token."""
    text = json.dumps([request.messages, request.schema], ensure_ascii=False)
    return len(text.encode(errors="replace")) + MAX_TEMPLATE_TOKENS


class Client:
    """The calls to one endpoint. After `stop`, every further call fails immediately with the same reason.

    It runs on an event loop, because one thread per call would spend most of its time waiting for the GIL.
    """

    def __init__(self, endpoint: Endpoint, cache: CallCache, ledger: Ledger) -> None:
        self.cache = cache
        self._endpoint = endpoint
        self._ledger = ledger
        self._api: Api | None = None
        self._semaphore = asyncio.Semaphore(endpoint.connections)
        self._preflight_lock = asyncio.Lock()
        self._preflight_caveats: dict[tuple[object, ...], list[str]] = {}
        self._health_check_retries = min(MAX_HEALTH_CHECK_RETRIES, endpoint.retries)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._resume_time = 0.0
        self._consecutive_failure_count = 0
        self._stop_event = asyncio.Event()
        self._stop_reason = ""

    async def fetch_responses(self, requests: dict[str, ChatRequest], progress: Progress) -> list[str]:
        """Cache a response for each key, and return the keys that no other caller was already fetching."""
        new_keys = [key for key in requests if key not in self._tasks]
        for key in new_keys:
            self._tasks[key] = asyncio.create_task(self._fetch_with_semaphore(key, requests[key]))
        errors: list[BaseException] = []
        for completed_count, key in enumerate(requests, start=1):
            errors += filter(None, await asyncio.gather(self._tasks[key], return_exceptions=True))
            progress(completed_count, len(requests))
        if errors:
            raise errors[0]
        return new_keys

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        self._stop_event.set()

    async def close(self) -> None:
        """Wait for the calls in flight, which are billed and must be cached, and close the connections."""
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        if self._api:
            await self._api.close()

    async def _fetch_with_semaphore(self, key: str, request: ChatRequest) -> None:
        async with self._semaphore:
            try:
                async with self._preflight_lock:
                    caveats = await self._ensure_preflight(request)
                await self._fetch_response(key, request, caveats)
            except Exception as error:
                # After an error such as a full disk, each further response would be billed and then lost.
                if not isinstance(error, UserError):
                    self.stop(f"Requests stopped after {type(error).__name__}: {self._format_error(error)}")
                raise

    async def _ensure_preflight(self, request: ChatRequest) -> list[str]:
        """Run the preflight once for each combination of request options, and return its caveats."""
        options = (request.max_tokens, request.temperature, request.schema is None, request.logprobs)
        if options not in self._preflight_caveats and not self._stop_event.is_set():
            try:
                self._api = self._api or _create_api(self._endpoint)
                call_api = partial(self._call_with_retries, retries=self._health_check_retries)
                caveats = self._preflight_caveats[options] = await run_preflight(self._api, call_api, request)
                price = self._endpoint.price
                if (
                    IGNORED_LIMIT_CAVEAT in caveats
                    and self._ledger.budget is not None
                    and price
                    and price.output
                ):
                    self.stop("The endpoint ignores the token limit, so the budget cannot be enforced.")
            except ApiError as error:
                cause = self._format_error(error) + _suggest_drop_setting(error)
                self.stop(f"Preflight failed, so no further request was sent. {cause}")
            except UserError as error:
                self.stop(str(error))
        await self._wait_until_ready()
        return self._preflight_caveats[options]

    async def _fetch_response(self, key: str, request: ChatRequest, caveats: list[str]) -> None:
        try:
            response = await self._call_with_retries(request, retries=self._endpoint.retries)
        except ApiError as error:
            message, is_transient = self._format_error(error), error.is_transient
        else:
            self._consecutive_failure_count = 0
            return self._cache_response(key, response, request, caveats)
        # A failure is cached only if the request itself is the cause. Any other is retried by the next run.
        self._consecutive_failure_count += is_transient
        if self._consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES:
            self.stop(f"{MAX_CONSECUTIVE_FAILURES} consecutive calls failed on each attempt. {message}")
        await self._check_health(request)
        if is_transient:
            raise UserError(f"The call for {request.name} failed on each attempt. {message}")
        rejection = CachedResponse("", None, error=f"the request was rejected ({message})")
        self._cache_response(key, rejection, request, caveats)

    async def _check_health(self, request: ChatRequest) -> None:
        try:
            await self._call_with_retries(build_health_check_request(request), self._health_check_retries)
        except ApiError as error:
            self.stop(f"The endpoint has stopped responding. {self._format_error(error)}")
        await self._wait_until_ready()

    def _cache_response(
        self, key: str, response: CachedResponse, request: ChatRequest, caveats: list[str]
    ) -> None:
        response.caveats = caveats.copy()
        word_count = sum(len(message["content"].split()) for message in request.messages)
        # A word is at least one token. Ollama truncates a prompt to its context length and reports success.
        if (token_count := response.input_tokens) and token_count < 0.75 * word_count - 50:
            response.error = f"the server read only {token_count} tokens of a prompt of {word_count} words"
        if (response.output_tokens or 0) > request.max_tokens:
            response.caveats.append(f"wrote more than the limit of {request.max_tokens} tokens.")
        stored_json = self._redact_secrets(json.dumps(CACHED_RESPONSE.serialize(response)))
        self.cache.add_responses({key: json.loads(stored_json)})

    async def _call_with_retries(self, request: ChatRequest, retries: int) -> CachedResponse:
        attempt, failed_attempt_count, cached_count = 0, 0, len(self.cache.responses)
        while True:
            await self._wait_until_ready()
            try:
                return await self._call_within_budget(request)
            except ApiError as error:
                max_retries = self._endpoint.retries if error.status == 429 else retries
                # Calls compete under a rate limit, so the count resets whenever another call has succeeded.
                if error.status == 429 and cached_count < (cached_count := len(self.cache.responses)):
                    failed_attempt_count = 0
                delay = min(INITIAL_BACKOFF_SECONDS * 2 ** min(attempt, 10), MAX_BACKOFF_SECONDS)
                if error.is_quota_exhausted:
                    self.stop(
                        f"The quota is exhausted. Run again when it is renewed. {self._format_error(error)}"
                    )
                elif not error.is_transient or failed_attempt_count >= max_retries:
                    raise
                elif error.retry_after is not None:
                    self._resume_time, delay = max(self._resume_time, time.monotonic() + error.retry_after), 0
            attempt, failed_attempt_count = attempt + 1, failed_attempt_count + 1
            await self._wait_until_ready(delay * random.uniform(0.75, 1))

    async def _call_within_budget(self, request: ChatRequest) -> CachedResponse:
        price, max_input_tokens = self._endpoint.price, estimate_max_input_tokens(request)
        # The reservation must cover the preflight's limit check even if the server ignores the limit.
        max_output_tokens = max(request.max_tokens, 10 * LIMIT_CHECK_TOKENS)
        max_cost = price.compute_cost(max_input_tokens, max_output_tokens) if price else None
        try:
            async with self._ledger.reserve_cost(
                self._endpoint.id, max_cost, self._raise_if_stopped
            ) as entry:
                response = await self._send_request(request, entry)
                entry.token_counts = response.input_tokens, response.output_tokens
                if price:
                    entry.dollars = price.compute_cost(
                        response.input_tokens or max_input_tokens,
                        response.output_tokens or request.max_tokens,
                    )
        except UserError as error:
            self.stop(str(error))
            raise
        if self._ledger.budget is not None and (entry.dollars or 0) > (max_cost or 0):
            self.stop("The endpoint billed more tokens than the limit, so the budget cannot be enforced.")
        return response

    async def _send_request(self, request: ChatRequest, entry: LedgerEntry) -> CachedResponse:
        assert self._api is not None
        try:
            response = await self._api.send_request(request)
        except ApiError as error:
            if not error.billable:
                entry.dollars = 0.0
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ApiError(f"The response is not in this API's format ({error!r}).", billable=True) from None
        if response.finish_reason in RETRYABLE_FINISH_REASONS:
            raise ApiError(f"The response has the finish reason '{response.finish_reason}'.", billable=True)
        return response

    async def _wait_until_ready(self, min_seconds: float = 0) -> None:
        """Wait for `min_seconds` and for the server's `Retry-After`. Raise if the client has stopped."""
        deadline = time.monotonic() + min_seconds
        while not self._stop_event.is_set():
            if (remaining_seconds := max(deadline, self._resume_time) - time.monotonic()) <= 0:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_event.wait(), remaining_seconds)
        self._raise_if_stopped()

    def _raise_if_stopped(self) -> None:
        if self._stop_event.is_set():
            raise UserError(self._stop_reason)

    def _format_error(self, error: Exception) -> str:
        return self._redact_secrets(str(error))[:MAX_ERROR_CHARACTERS]

    def _redact_secrets(self, text: str) -> str:
        for secret in self._api.secrets if self._api else ():
            if not PLACEHOLDER_KEY_PATTERN.fullmatch(secret):
                text = text.replace(secret, "[key]")
        return text


def _create_api(endpoint: Endpoint) -> Api:
    try:
        if endpoint.api == "bedrock":
            from .bedrock import BedrockApi

            return BedrockApi(endpoint)
        return HTTP_APIS[endpoint.api](endpoint)
    except ModuleNotFoundError as error:
        raise UserError(f"The endpoint needs {error.name}: install personascope[{endpoint.api}].") from None


def _suggest_drop_setting(error: ApiError) -> str:
    keywords = {"temperature": ("temperature",), "schema": ("schema", "response_format", "outputconfig")}
    for parameter, words in keywords.items():
        if any(word in str(error).lower() for word in words):
            return f" To omit this parameter, set `drop: [{parameter}]` for the model."
    return ""
