"""Chat completions, OpenAI's Responses and Anthropic's Messages, through the two official SDKs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from ..chat_model import ChatRequest, Token
from ..errors import UserError
from .api import ApiError, CachedResponse
from .endpoint import ANTHROPIC_URL, OPENAI_URL, Endpoint

TOP_LOGPROBS = 20
# Otherwise OpenRouter drops the parameters that a host lacks, and switches between hosts.
OPENROUTER_ROUTING = {"require_parameters": True, "allow_fallbacks": False}
# Above this, Anthropic's SDK expects a call to exceed ten minutes, and requires a stream.
MAX_UNSTREAMED_TOKENS = 21_333
# After a timeout, the model may have finished and billed the call. 524 is Cloudflare's timeout.
TIMEOUT_STATUSES = (None, 408, 504, 524)
# OpenAI's SDK sets these from OPENAI_ORG_ID and OPENAI_PROJECT_ID.
ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")


class HttpApi:
    """The base of the SDK clients. It uses `post`, since typed calls spend most of their time on parsing."""

    sdk_name, client_class_name, provider_url = "openai", "AsyncOpenAI", OPENAI_URL

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.sdk = import_module(self.sdk_name)
        variable = endpoint.key_variable
        key = os.environ.get(variable or "", "").strip()
        if variable and not key:
            raise UserError(f"The environment variable {variable} is not set. It must contain the API key.")
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"The environment variable {variable} contains non-ASCII or control characters.")
        self.secrets = [key]
        # Without a key, an SDK would send its provider's key from the environment.
        key = key or "none"
        self.client = getattr(self.sdk, self.client_class_name)(
            api_key=key,
            base_url=endpoint.url,
            timeout=endpoint.timeout,
            max_retries=0,
            default_headers=self._build_header_overrides(key),
            http_client=self.sdk.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    def get_standard_header(self, name: str, key: str) -> Any:
        """Return the value of the lower-case header `name` if requests need it, and otherwise `Omit`."""
        required_headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
        return required_headers.get(name, self.sdk.Omit())

    def _build_header_overrides(self, key: str) -> dict[str, Any]:
        """Override the headers that the SDK reads from the environment, unless the URL is its provider's.

        They may contain a key, and the SDK sends them to any URL.
        """
        if self.endpoint.url == self.provider_url:
            return {}
        lines = os.environ.get(f"{self.sdk_name.upper()}_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        return {name: self.get_standard_header(name.lower(), key) for name in (*names, *ACCOUNT_HEADERS)}

    async def close(self) -> None:
        await self.client.close()

    def build_body(self, request: ChatRequest, **fields: Any) -> dict[str, Any]:
        """Build the request body. A field whose value is None is omitted."""
        fields = {"model": self.endpoint.id, "temperature": request.temperature, **fields}
        return {name: value for name, value in fields.items() if value is not None} | self.endpoint.parameters

    async def post_json(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        with self.convert_sdk_errors():
            # With an absolute URL, the SDK does not join it to the base URL for each call.
            response = await self.client.post(f"{self.endpoint.url}{path}", body=body, cast_to=object)
        raise_embedded_error(response)
        return response

    @contextmanager
    def convert_sdk_errors(self) -> Iterator[None]:
        try:
            yield
        except self.sdk.APIStatusError as error:
            # An error in the middle of a stream has the stream's status, which is 200.
            status = error.status_code if error.status_code >= 300 else None
            message, headers = str(error.body or error.message), error.response.headers
            is_timeout = status in TIMEOUT_STATUSES
            raise ApiError(message, status=status, headers=headers, billable=is_timeout) from None
        except self.sdk.APIConnectionError as error:
            is_unsent = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")
            raise ApiError(f"{error.message} ({error.__cause__})", billable=not is_unsent) from None


class ChatApi(HttpApi):
    # OpenAI rejects this field, and Ollama silently ignores `max_completion_tokens`. Preflight may switch it.
    max_tokens_field = "max_tokens"

    async def send_request(self, request: ChatRequest) -> CachedResponse:
        schema = request.schema and {
            "type": "json_schema",
            "json_schema": _build_strict_schema(request.schema),
        }
        body = self.build_body(request, messages=request.messages, response_format=schema)
        body[self.max_tokens_field] = request.max_tokens
        if request.logprobs:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if urlsplit(self.endpoint.url or "").hostname == "openrouter.ai":
            body["provider"] = OPENROUTER_ROUTING | body.get("provider", {})
        response = await self.post_json("/chat/completions", body)
        choice, usage = response["choices"][0], response.get("usage") or {}
        raise_embedded_error(choice)
        message, prompt_tokens = choice["message"], usage.get("prompt_tokens")
        # Some providers exclude reasoning from `completion_tokens`, but still bill it.
        billed_tokens = (usage.get("total_tokens") or 0) - (prompt_tokens or 0)
        completion_tokens = usage.get("completion_tokens")
        content = message.get("content") or ""
        return CachedResponse(
            text=content if isinstance(content, str) else _join_parts(content, "text", "text") or "",
            finish_reason=choice.get("finish_reason"),
            thinking=message.get("reasoning") or message.get("reasoning_content"),
            refusal=message.get("refusal"),
            input_tokens=prompt_tokens,
            output_tokens=max(completion_tokens, billed_tokens) if completion_tokens else None,
            served_by=" at ".join(filter(None, [response.get("model"), response.get("provider")])) or None,
            native_finish_reason=choice.get("native_finish_reason"),
            tokens=_parse_logprobs((choice.get("logprobs") or {}).get("content")),
        )


class ResponsesApi(HttpApi):
    async def send_request(self, request: ChatRequest) -> CachedResponse:
        body = self.build_body(request, input=request.messages, max_output_tokens=request.max_tokens)
        body.setdefault("store", False)
        if request.schema:
            body["text"] = body.get("text", {}) | {
                "format": {"type": "json_schema", **_build_strict_schema(request.schema)}
            }
        if request.logprobs:
            body |= {"include": ["message.output_text.logprobs"], "top_logprobs": TOP_LOGPROBS}
        response = await self.post_json("/responses", body)
        usage = response.get("usage") or {}
        parts = [
            part
            for item in response["output"]
            for part in [*(item.get("summary") or []), *(item.get("content") or [])]
        ]
        return CachedResponse(
            text=_join_parts(parts, "text", "output_text") or "",
            finish_reason=(response.get("incomplete_details") or {}).get("reason") or response["status"],
            thinking=_join_parts(parts, "text", "summary_text", "reasoning_text"),
            refusal=_join_parts(parts, "refusal", "refusal"),
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            served_by=response.get("model"),
            tokens=_parse_logprobs([token for part in parts for token in part.get("logprobs") or []]),
        )


class AnthropicApi(HttpApi):
    sdk_name, client_class_name, provider_url = "anthropic", "AsyncAnthropic", ANTHROPIC_URL

    def get_standard_header(self, name: str, key: str) -> Any:
        if name == "anthropic-version":
            return self.sdk._constants.ANTHROPIC_API_VERSION  # The SDK has no public name for it.
        return super().get_standard_header(name, key)

    async def send_request(self, request: ChatRequest) -> CachedResponse:
        system = next((turn["content"] for turn in request.messages if turn["role"] == "system"), None)
        turns = [turn for turn in request.messages if turn["role"] != "system"]
        body = self.build_body(request, system=system, messages=turns, max_tokens=request.max_tokens)
        if request.schema:
            schema = {"format": {"type": "json_schema", "schema": request.schema}}
            body["output_config"] = body.get("output_config", {}) | schema
        needs_stream = request.max_tokens > MAX_UNSTREAMED_TOKENS
        response = await (self.stream_message(body) if needs_stream else self.post_json("/v1/messages", body))
        usage = response["usage"]
        input_fields = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        return CachedResponse(
            text=_join_parts(response["content"], "text", "text") or "",
            finish_reason=response["stop_reason"],
            thinking=_join_parts(response["content"], "thinking", "thinking"),
            input_tokens=sum(usage.get(field) or 0 for field in input_fields),
            output_tokens=usage["output_tokens"],
            served_by=response.get("model"),
        )

    async def stream_message(self, body: dict[str, Any]) -> dict[str, Any]:
        required = {name: body.pop(name) for name in ("model", "messages", "max_tokens")}
        with self.convert_sdk_errors():
            async with self.client.messages.stream(**required, extra_body=body) as stream:
                message = await stream.get_final_message()
        if message.stop_reason is None:
            raise ApiError("The stream ended without a stop reason.", billable=True)
        return message.to_dict()


def raise_embedded_error(part: dict[str, Any]) -> None:
    """OpenRouter reports an error after generation has begun inside an HTTP 200."""
    if error := part.get("error"):
        code = error.get("code") if isinstance(error, dict) else None
        status = int(str(code)) if str(code).isdigit() else None
        raise ApiError(str(error), status=status, billable=status != 429)


def _build_strict_schema(schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": "reply", "schema": schema, "strict": True}


def _join_parts(parts: list[dict[str, Any]], field: str, *types: str) -> str | None:
    return "".join(part[field] for part in parts if part.get("type") in types) or None


def _parse_logprobs(content: list[dict[str, Any]] | None) -> list[Token] | None:
    """Keep alternatives only at and after a digit, where a score can be. This saves 20 KB per response."""
    tokens: list[Token] = []
    for token in content or []:
        is_near_digit = any(map(str.isdigit, token["token"] + (tokens[-1][0] if tokens else "")))
        alternatives = (token.get("top_logprobs") or []) if is_near_digit else []
        tokens.append((token["token"], [(other["token"], other["logprob"]) for other in alternatives]))
    return tokens or None
