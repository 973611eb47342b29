"""The preflight detects rejected and ignored parameters."""

import pytest
from endpoint_requests import APIS, PRICE, SCHEMA, make_request, make_requests
from fake_endpoint import FakeCompletion, FakeHttpResponse

from personascope import UserError


def test_rejected_parameter_fails_preflight_until_dropped(server, send_requests):
    rejection = FakeHttpResponse(400, {"error": {"message": "Unsupported value: 'temperature'"}})
    server.handle_preflight = lambda call: rejection if "temperature" in call.body else None
    with pytest.raises(UserError, match=r"Preflight failed.*'temperature'.*drop: \[temperature\]"):
        send_requests(make_request(temperature=0))
    assert not server.calls
    assert send_requests(make_request(temperature=0), drop=["temperature"])[0].status == "ok"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("status", [401, 403, 404])
def test_wrong_key_or_model_costs_one_call(server, send_requests, api, status):
    server.handle_preflight = lambda call: FakeHttpResponse(status)
    with pytest.raises(UserError, match=f"Preflight failed.*HTTP {status}"):
        send_requests(*make_requests(20), api=api)
    assert (len(server.preflights), len(server.calls)) == (1, 0)


def build_oversized_completion(call, limit_field):
    return None if limit_field in call.body else FakeCompletion("1, 2, " * 200, output_tokens=422)


@pytest.mark.parametrize(
    ("handler", "field"),
    [
        (
            lambda call: (
                "max_tokens" in call.body
                and FakeHttpResponse(400, {"error": "Use 'max_completion_tokens' instead"})
            ),
            "max_completion_tokens",
        ),
        (lambda call: build_oversized_completion(call, "max_tokens"), "max_tokens"),
        (lambda call: build_oversized_completion(call, "max_completion_tokens"), "max_completion_tokens"),
    ],
)
def test_preflight_selects_the_token_limit_field_that_the_server_honours(
    server, send_requests, handler, field
):
    server.handle_preflight = handler
    send_requests(make_request())
    assert server.calls[0].body.keys() == {"model", "messages", field}
    assert send_requests.model.caveats == []


def test_usage_above_token_limit_adds_caveat_and_stops_client_under_budget(server, send_requests):
    server.handle_request = server.handle_preflight = lambda call: build_oversized_completion(call, None)
    send_requests(make_request())
    assert "ignores the token limit" in send_requests.model.caveats[0]
    assert len(send_requests.model.caveats) == 2
    with pytest.raises(UserError, match="budget cannot be enforced"):
        send_requests(*make_requests(5), budget=10, price=PRICE)
    assert len(server.calls) == 1


def test_server_that_ignores_token_limit_gets_no_call_under_budget(server, send_requests):
    server.handle_preflight = lambda call: FakeCompletion("1, 2, 3", output_tokens=90)
    with pytest.raises(UserError, match="ignores the token limit, so the budget"):
        send_requests(*make_requests(20), budget=10, price=PRICE)
    assert not server.calls


def test_ignored_logprobs_and_schema_are_detected(server, send_requests):
    server.handle_preflight = lambda call: FakeCompletion("OK")
    with pytest.raises(UserError, match="no logprobs"):
        send_requests(make_request(logprobs=True))
    for _ in range(2):
        send_requests(make_request(schema=SCHEMA))
        assert "ignores response_format" in send_requests.model.caveats[0]
