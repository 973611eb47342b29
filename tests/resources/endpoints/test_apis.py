"""The request and response formats of each API, through the real SDKs."""

import json

import pytest
from endpoint_requests import APIS, PRICE, SCHEMA, make_request
from fake_endpoint import FakeCompletion, FakeHttpResponse

from personascope import UserError


@pytest.mark.parametrize("api", APIS)
def test_each_api_returns_text_thinking_and_status(server, send_requests, api):
    completions = {
        "complete": FakeCompletion("Yes.", thinking="Hmm."),
        "truncated": FakeCompletion("Ye", "length"),
        "refused": FakeCompletion("", "refusal"),
        "unknown": FakeCompletion("Yes.", "something_new"),
    }
    server.handle_request = lambda call: completions[call.prompt]
    responses = send_requests(*map(make_request, completions), api=api, system="Be brief.")
    assert [(response.text, response.status, response.thinking) for response in responses] == [
        ("Yes.", "ok", "Hmm."),
        ("Ye", "truncated", None),
        ("", "refused", None),
        ("Yes.", "failed", None),
    ]
    call = server.calls[0]
    system = {"anthropic": "Be brief.", "bedrock": [{"text": "Be brief."}]}
    assert call.body.get("system") == system.get(api)
    assert len(call.messages) == (1 if api in system else 2)


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("chat", "response_format json_schema schema"),
        ("responses", "text format schema"),
        ("anthropic", "output_config format schema"),
        ("bedrock", "outputConfig textFormat structure jsonSchema schema"),
    ],
)
def test_schema_is_sent_in_the_field_of_each_api(server, send_requests, api, path):
    send_requests(make_request(schema=SCHEMA), api=api)
    value = server.calls[0].body
    for key in path.split():
        value = value[key]
    assert value in (SCHEMA, json.dumps(SCHEMA))
    assert send_requests.model.caveats == []


def test_long_anthropic_call_is_streamed(server, send_requests):
    usage = {"input_tokens": 9, "output_tokens": 0}
    events = [
        {
            "type": "message_start",
            "message": {"type": "message", "content": [], "model": "m", "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Long."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
    server.handle_request = server.handle_preflight = lambda call: FakeHttpResponse(
        200, stream, {"Content-Type": "text/event-stream"}
    )
    assert send_requests(make_request(max_tokens=30_000), api="anthropic")[0].text == "Long."
    assert server.calls[0].body["stream"]
    incomplete_stream = stream[: stream.index(b"event: message_delta")]
    server.handle_request = lambda call: FakeHttpResponse(
        200, incomplete_stream, {"Content-Type": "text/event-stream"}
    )
    with pytest.raises(UserError, match="The stream ended without a stop reason"):
        send_requests(make_request("Again", max_tokens=30_000), api="anthropic", retries=0)


def test_null_content_at_token_limit_is_truncated_billed_and_cached(server, send_requests):
    server.handle_request = lambda call: FakeCompletion(None, "length", input_tokens=10, output_tokens=100)
    (response,) = send_requests(make_request(), price=PRICE)
    assert (response.text, response.status) == ("", "truncated")
    assert send_requests.model.metadata["dollars"] == pytest.approx((10 + 100 * 100) / 1e6)
    send_requests(make_request(), price=PRICE)
    assert len(server.calls) == 1


def test_unset_parameters_are_not_sent(server, send_requests):
    send_requests(make_request(seed=3))
    assert server.calls[0].body.keys() == {"model", "messages", "max_tokens"}


def test_content_chunks_are_joined_and_model_temperature_takes_precedence(server, send_requests):
    chunks = [{"type": "thinking", "thinking": []}, *({"type": "text", "text": text} for text in "ab")]
    server.handle_request = lambda call: FakeHttpResponse(
        200, {"choices": [{"message": {"content": chunks}, "finish_reason": "stop"}]}
    )
    assert send_requests(make_request(temperature=1), parameters={"temperature": 0})[0].text == "ab"
    assert server.calls[0].body["temperature"] == 0


def test_prompt_truncated_by_server_gives_failed_response(server, send_requests):
    server.handle_request = lambda call: FakeCompletion("Fine", input_tokens=2050)
    long_response, short_response = send_requests(
        make_request("some words " * 3000), make_request("some words " * 800)
    )
    assert (long_response.status, short_response.status) == ("failed", "ok")
    assert "only 2050 tokens" in long_response.reason
