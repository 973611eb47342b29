"""The interface that all APIs implement: a call returns a `CachedResponse` or raises an `ApiError`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Protocol

from ..chat_model import ChatRequest, ChatResponse, Status, Token, split_thinking
from ..storage.serialization import CACHED_RESPONSE

# The finish reasons of all APIs. Any other reason is a failure, because the text may be incomplete.
STATUS_BY_FINISH_REASON: dict[str | None, Status] = {
    **dict.fromkeys(["stop", "eos", "end_turn", "stop_sequence", "completed"], "ok"),
    **dict.fromkeys(
        ["length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"], "truncated"
    ),
    **dict.fromkeys(["refusal", "content_filter", "content_filtered", "guardrail_intervened"], "refused"),
}
# These report a transient server error, so the call is retried.
RETRYABLE_FINISH_REASONS = ("error", "abort")
QUOTA_ERROR_MARKERS = (
    "insufficient_quota",
    "credit balance is too low",
    "servicequotaexceeded",
    "tokens per day",
)
# A longer `Retry-After` is treated as an exhausted quota: the run ends, and can be resumed.
MAX_RETRY_AFTER_SECONDS = 300


@dataclass
class CachedResponse:
    """An endpoint's response, as stored in the call cache. `error` is set if the client found it unusable."""

    text: str
    finish_reason: str | None
    thinking: str | None = None
    refusal: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    served_by: str | None = None
    native_finish_reason: str | None = None
    tokens: list[Token] | None = None
    error: str | None = None
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "CachedResponse":
        return cls(**CACHED_RESPONSE.deserialize(stored))

    def to_chat_response(self) -> ChatResponse:
        inline_thinking, text = split_thinking(self.text)
        status = "refused" if self.refusal else STATUS_BY_FINISH_REASON.get(self.finish_reason, "failed")
        reason = None if status == "ok" else self.refusal or f"it ended with '{self.finish_reason}'"
        if self.error:
            status, reason = "failed", self.error
        return ChatResponse(
            text, status, self.thinking or inline_thinking, reason, self.served_by, self.tokens
        )


class ApiError(Exception):
    """A failed call, with its HTTP error `status` if it has one. A `billable` call may still be charged."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        billable: bool = False,
    ) -> None:
        super().__init__(f"HTTP {status}: {message}" if status else message)
        self.status = status
        self.billable = billable
        self.retry_after = _parse_retry_after(headers or {})

    @property
    def is_quota_exhausted(self) -> bool:
        if self.retry_after is not None and self.retry_after > MAX_RETRY_AFTER_SECONDS:
            return True
        has_marker = any(marker in str(self).lower() for marker in QUOTA_ERROR_MARKERS)
        return has_marker or (self.status == 402 and self.retry_after is None)

    @property
    def is_transient(self) -> bool:
        return self.status in (None, 402, 408, 409, 424, 429) or self.status >= 500


class Api(Protocol):
    """A client for one API. Its `secrets` are redacted from responses and error messages."""

    secrets: list[str]

    async def send_request(self, request: ChatRequest) -> CachedResponse: ...

    async def close(self) -> None: ...


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
