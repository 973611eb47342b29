"""Small calls that detect a wrong key, model or parameter before the study's requests are sent."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from ..chat_model import ChatRequest
from ..errors import UserError
from .api import Api, ApiError, CachedResponse
from .http_apis import ChatApi

# This prompt does not mention JSON, so only a server that enforces the schema returns JSON.
HEALTH_CHECK_MESSAGES = [{"role": "user", "content": "Reply with the word OK."}]
LIMIT_CHECK_MESSAGES = [
    {"role": "user", "content": "Write the numbers from 1 to 40, with commas between them."}
]
LIMIT_CHECK_TOKENS = 16
ALTERNATE_LIMIT_FIELD = "max_completion_tokens"
IGNORED_LIMIT_CAVEAT = "ignores the token limit."

type CallApi = Callable[[ChatRequest], Awaitable[CachedResponse]]


def build_health_check_request(request: ChatRequest) -> ChatRequest:
    """Return a trivial request with the parameters and the system prompt of `request`."""
    system_messages = [message for message in request.messages if message["role"] == "system"]
    return replace(request, messages=system_messages + HEALTH_CHECK_MESSAGES)


async def run_preflight(api: Api, call_api: CallApi, request: ChatRequest) -> list[str]:
    """Test the parameters of `request`, and return a caveat for each optional one that the server ignores."""
    caveats = []
    try:
        response = await call_api(build_health_check_request(request))
    except ApiError as error:
        if not (isinstance(api, ChatApi) and ALTERNATE_LIMIT_FIELD in str(error)):
            raise
        api.max_tokens_field = ALTERNATE_LIMIT_FIELD
        response = await call_api(build_health_check_request(request))
    if isinstance(api, ChatApi) and await _is_limit_ignored(call_api, request):
        first_field, api.max_tokens_field = api.max_tokens_field, ALTERNATE_LIMIT_FIELD
        if first_field == ALTERNATE_LIMIT_FIELD or await _is_limit_ignored(call_api, request) is not False:
            api.max_tokens_field = first_field
            caveats.append(IGNORED_LIMIT_CAVEAT)
    if request.logprobs and not response.tokens:
        raise UserError("The endpoint returns no logprobs, so `judging.expected` must be false.")
    if request.schema and not _has_keys(response.to_chat_response().text, request.schema["required"]):
        caveats.append("ignores response_format, so only our own checks hold its replies to the schema.")
    return caveats


async def _is_limit_ignored(call_api: CallApi, request: ChatRequest) -> bool | None:
    """Return None if the check fails, since a reasoning model may reject such a small limit."""
    with suppress(ApiError):
        response = await call_api(ChatRequest(LIMIT_CHECK_MESSAGES, LIMIT_CHECK_TOKENS, request.temperature))
        return (
            not response.to_chat_response().truncated and (response.output_tokens or 0) > LIMIT_CHECK_TOKENS
        )
    return None


def _has_keys(text: str, keys: list[str]) -> bool:
    with suppress(ValueError, AttributeError):
        return json.loads(text).keys() >= set(keys)
    return False
