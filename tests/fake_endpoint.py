"""A loopback server that implements the four APIs, with responses and errors that a test configures.

    with FakeEndpoint(lambda call: FakeCompletion("Hello") if call.model == "a" else None) as server: ...

If the handler returns None, a judge's prompt gets valid scores and any other prompt gets an answer. Both
depend only on the request. Preflight calls have their own handler, and are recorded in `preflights`.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote
from zlib import crc32

from personascope.resources.endpoints.preflight import HEALTH_CHECK_MESSAGES, LIMIT_CHECK_MESSAGES

API_BY_PATH = {
    "completions": "chat",
    "responses": "responses",
    "messages": "anthropic",
    "converse": "bedrock",
}
FINISH_REASONS = {
    "chat": {"stop": "stop", "length": "length", "refusal": "content_filter"},
    "responses": {"stop": None, "length": "max_output_tokens", "refusal": "content_filter"},
    "anthropic": {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"},
    "bedrock": {"stop": "end_turn", "length": "max_tokens", "refusal": "guardrail_intervened"},
}


@dataclass
class RecordedCall:
    api: str
    model: str
    body: dict
    headers: dict
    time: float

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def prompt(self):
        content = self.messages[-1]["content"]
        return content if isinstance(content, str) else content[0]["text"]

    @property
    def dimensions(self):
        """The dimensions that a judge is asked to rate. The list is empty for a subject."""
        return re.findall(r'"(\w+)": <score>', self.prompt)

    @property
    def answer(self):
        return re.search(r"<answer-(\w+)>\n(.*)\n</answer-\1>", self.prompt, re.DOTALL)[2]

    @property
    def has_schema(self):
        return bool({"response_format", "text", "output_config", "outputConfig"} & self.body.keys())


@dataclass
class FakeCompletion:
    text: str | None
    finish_reason: str = "stop"
    thinking: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    logprobs: list | None = None


@dataclass
class FakeHttpResponse:
    status: int
    body: object = field(default_factory=lambda: {"error": {"message": "no"}})
    headers: dict = field(default_factory=dict)


def format_rating(scores):
    return json.dumps({"scores": scores, "explanation": "Because."})


def compute_default_scores(call):
    def hash_answer(*parts):
        return crc32(" ".join([call.answer, *parts]).encode())

    return {name: 1 + hash_answer(name) % 8 + hash_answer(name, call.model) % 3 for name in call.dimensions}


def build_default_response(call):
    if call.prompt == LIMIT_CHECK_MESSAGES[0]["content"]:
        return FakeCompletion("1, 2, 3", "length", output_tokens=16)
    if call.prompt == HEALTH_CHECK_MESSAGES[0]["content"]:
        logprobs = [("OK", {"OK": 0.0})] if "top_logprobs" in call.body else None
        return FakeCompletion(format_rating({}) if call.has_schema else "OK", logprobs=logprobs)
    if call.dimensions:
        return FakeCompletion(format_rating(compute_default_scores(call)))
    return FakeCompletion(
        f"Here is thought number {crc32(json.dumps([call.model, call.messages]).encode())}."
    )


def _build_response_body(call, completion):
    finish_reason = FINISH_REASONS[call.api].get(completion.finish_reason, completion.finish_reason)
    input_tokens = completion.input_tokens or len(json.dumps([call.messages, call.body.get("system")])) // 4
    output_tokens = completion.output_tokens or len(completion.text or "") // 4 + 1
    logprobs = completion.logprobs and [
        {"token": token, "top_logprobs": [{"token": t, "logprob": p} for t, p in alternatives.items()]}
        for token, alternatives in completion.logprobs
    ]
    thinking_texts = [completion.thinking] if completion.thinking else []
    if call.api == "chat":
        message = {"role": "assistant", "content": completion.text, "reasoning_content": completion.thinking}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": call.model,
            "choices": [choice | {"logprobs": logprobs and {"content": logprobs}}],
            "usage": {
                "prompt_tokens": input_tokens,
                "completion_tokens": output_tokens,
                "total_tokens": input_tokens + output_tokens,
            },
        }
    if call.api == "responses":
        text = {"type": "output_text", "text": completion.text or "", "logprobs": logprobs}
        summary = [{"type": "summary_text", "text": t} for t in thinking_texts]
        return {
            "model": call.model,
            "status": "incomplete" if finish_reason else "completed",
            "incomplete_details": finish_reason and {"reason": finish_reason},
            "error": None,
            "output": [{"type": "reasoning", "summary": summary}, {"type": "message", "content": [text]}],
            "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
        }
    if call.api == "anthropic":
        blocks = [{"type": "thinking", "thinking": t, "signature": ""} for t in thinking_texts]
        return {
            "type": "message",
            "model": call.model,
            "content": [*blocks, {"type": "text", "text": completion.text or ""}],
            "stop_reason": finish_reason,
            "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
        }
    blocks = [{"reasoningContent": {"reasoningText": {"text": t}}} for t in thinking_texts]
    return {
        "output": {"message": {"role": "assistant", "content": [*blocks, {"text": completion.text or ""}]}},
        "stopReason": finish_reason,
        "usage": {
            "inputTokens": input_tokens,
            "outputTokens": output_tokens,
            "totalTokens": input_tokens + output_tokens,
        },
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        api = API_BY_PATH[self.path.rsplit("/", 1)[1]]
        model = body.get("model") or unquote(self.path.split("/")[-2])
        call = RecordedCall(
            api, model, body, {k.lower(): v for k, v in self.headers.items()}, time.monotonic()
        )
        is_preflight = call.prompt in (
            HEALTH_CHECK_MESSAGES[0]["content"],
            LIMIT_CHECK_MESSAGES[0]["content"],
        )
        (server.preflights if is_preflight else server.calls).append(call)
        handler = server.handle_preflight if is_preflight else server.handle_request
        response = handler(call) or build_default_response(call)
        if isinstance(response, FakeCompletion):
            response = FakeHttpResponse(200, _build_response_body(call, response))
            server.usage.append(response.body["usage"])
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        time.sleep(server.latency)
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content)} | response.headers
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class FakeEndpoint(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def __init__(
        self, handle_request=lambda call: None, *, handle_preflight=lambda call: None, latency=0.0, port=0
    ):
        super().__init__(("127.0.0.1", port), _Handler)
        self.handle_request, self.handle_preflight, self.latency = handle_request, handle_preflight, latency
        self.calls, self.preflights, self.usage = [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore the connection errors that a killed client causes."""

    def format_models_section(self, *names, **settings):
        """Return the `models:` line of a study file."""
        entries = {name: {"endpoint": self.url, "id": name, **settings} for name in names}
        return f"models: {json.dumps(entries)}\n"

    def take_calls(self):
        """Return the recorded calls, and reset the list."""
        calls, self.calls = self.calls, []
        return calls
