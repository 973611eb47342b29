"""Amazon Bedrock's Converse API, through boto3."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from ..chat_model import ChatRequest
from ..errors import UserError
from .api import ApiError, CachedResponse
from .endpoint import Endpoint


class BedrockApi:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        # boto3 has no asynchronous client.
        self._thread_pool = ThreadPoolExecutor(endpoint.connections)
        self.secrets = [os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "")]
        config = Config(
            read_timeout=endpoint.timeout,
            max_pool_connections=endpoint.connections,
            retries={"total_max_attempts": 1},
        )
        try:
            self.client = boto3.Session().client(
                "bedrock-runtime", region_name=endpoint.region, endpoint_url=endpoint.url, config=config
            )
        except exceptions.BotoCoreError as error:
            raise UserError(f"Bedrock cannot be called: {error}") from None
        self.client.meta.events.register("before-send", self._record_session_token)

    def _record_session_token(self, request: Any, **_: Any) -> None:
        """Record each session token as it is sent, because tokens have many sources and are renewed."""
        token = request.headers.get("X-Amz-Security-Token", b"").decode()
        if token not in self.secrets:
            self.secrets.append(token)

    async def close(self) -> None:
        self._thread_pool.shutdown()
        self.client.close()

    async def send_request(self, request: ChatRequest) -> CachedResponse:
        return await asyncio.wrap_future(self._thread_pool.submit(self._call_converse, request))

    def _call_converse(self, request: ChatRequest) -> CachedResponse:
        try:
            response = self.client.converse(**self._build_body(request))
        except exceptions.ClientError as error:
            metadata = error.response["ResponseMetadata"]
            status = metadata["HTTPStatusCode"]
            raise ApiError(
                str(error), status=status, headers=metadata["HTTPHeaders"], billable=status in (408, 424)
            ) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise ApiError(str(error), billable=isinstance(error, exceptions.HTTPClientError)) from None
        except exceptions.BotoCoreError as error:
            raise ApiError(str(error), status=400) from None
        blocks, usage = response["output"]["message"]["content"], response["usage"]
        reasoning_blocks = (block.get("reasoningContent", {}).get("reasoningText", {}) for block in blocks)
        input_fields = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
        return CachedResponse(
            text="".join(block.get("text", "") for block in blocks),
            finish_reason=response["stopReason"],
            thinking="".join(block.get("text", "") for block in reasoning_blocks) or None,
            input_tokens=sum(usage.get(field, 0) for field in input_fields),
            output_tokens=usage["outputTokens"],
            served_by=self.endpoint.id,
        )

    def _build_body(self, request: ChatRequest) -> dict[str, Any]:
        sampling = {} if request.temperature is None else {"temperature": request.temperature}
        structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(request.schema)}}
        text_format = {"type": "json_schema", "structure": structure}
        body = {
            "modelId": self.endpoint.id,
            "system": [{"text": turn["content"]} for turn in request.messages if turn["role"] == "system"],
            "messages": [
                {"role": turn["role"], "content": [{"text": turn["content"]}]}
                for turn in request.messages
                if turn["role"] != "system"
            ],
            "inferenceConfig": {"maxTokens": request.max_tokens, **sampling},
            "additionalModelRequestFields": self.endpoint.parameters,
            "outputConfig": request.schema and {"textFormat": text_format},
        }
        return {name: value for name, value in body.items() if value}
