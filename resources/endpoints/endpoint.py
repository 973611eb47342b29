"""The settings of an endpoint: its URL, API, request options and price."""

import re
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator, model_validator

from ..storage.serialization import serialize_endpoint

OPENAI_URL, ANTHROPIC_URL = "https://api.openai.com/v1", "https://api.anthropic.com"
DEFAULT_URLS = {"chat": OPENAI_URL, "responses": OPENAI_URL, "anthropic": ANTHROPIC_URL}
# A provider's default key variable is used only for that provider's URL.
DEFAULT_KEY_VARIABLES = {OPENAI_URL: "OPENAI_API_KEY", ANTHROPIC_URL: "ANTHROPIC_API_KEY"}
# Setting these through `parameters` would bypass the budget or change the format of a response.
RESERVED_PARAMETERS = {
    "model",
    "messages",
    "input",
    "system",
    "stream",
    "n",
    "response_format",
    "logprobs",
} | {f"max_{kind}tokens" for kind in ("", "completion_", "output_")}


class Price(BaseModel, extra="forbid", allow_inf_nan=False):
    """The price in dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)

    def compute_cost(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class Endpoint(BaseModel):
    """A model behind an API. The field names are keys of the study file."""

    id: str = Field(min_length=1)
    api: Literal["chat", "responses", "anthropic", "bedrock"] = "chat"
    endpoint: str | None = None
    key_env: str | None = None
    region: str | None = None
    revision: str | int | None = None
    max_tokens: int | None = Field(default=None, gt=0, strict=True)
    parameters: dict[str, Any] = Field(default={})
    drop: list[Literal["temperature", "schema"]] = Field(default=[])
    price: Price | None = None
    connections: int = Field(default=16, gt=0, le=1000, strict=True)
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=8, ge=0, le=100, strict=True)

    @field_validator("endpoint")
    @classmethod
    def validate_url(cls, url: str | None) -> str:
        # The default is not validated. A blank value must not select the provider's URL and send it the key.
        if url is None or not url.strip():
            raise ValueError(
                "'endpoint' is blank. Give the server's URL, or remove it and set 'api' to call that API's "
                "own provider"
            )
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("this must be a URL, such as http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("the URL is stored, so it cannot contain credentials or a query. Use 'key_env'")
        return url.rstrip("/")

    @field_validator("key_env")
    @classmethod
    def validate_key_env(cls, name: str | None) -> str | None:
        # The message must not repeat the value, which may be a key.
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            raise ValueError("this must be the name of the environment variable that holds the key")
        return name

    @model_validator(mode="after")
    def validate_combination(self) -> Self:
        if reserved := RESERVED_PARAMETERS & self.parameters.keys():
            raise ValueError(f"'parameters' cannot set '{min(reserved)}', which the study sets")
        if self.api == "bedrock" and self.key_env:
            raise ValueError("Bedrock uses the AWS credential chain, so 'key_env' cannot be set")
        if self.api != "bedrock" and self.region:
            raise ValueError("'region' applies only to `api: bedrock`")
        return self

    @property
    def url(self) -> str | None:
        return self.endpoint or DEFAULT_URLS.get(self.api)

    @property
    def key_variable(self) -> str | None:
        return self.key_env or DEFAULT_KEY_VARIABLES.get(self.url or "")

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that determine the response to a request. `max_tokens` is part of the request."""
        return serialize_endpoint(self, self.parameters, self.drop)
