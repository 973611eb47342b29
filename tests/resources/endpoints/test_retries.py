"""Retries, rate limits and the errors that stop a client."""

import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import count
from unittest.mock import Mock

import pytest
from endpoint_requests import APIS, make_request, make_requests
from fake_endpoint import FakeCompletion, FakeEndpoint, FakeHttpResponse

from personascope import UserError
from personascope.resources.endpoints import client


def test_cache_write_error_stops_further_calls(server, send_requests, monkeypatch):
    monkeypatch.setattr(
        client.CallCache, "add_responses", Mock(side_effect=OSError("No space left on device"))
    )
    with pytest.raises(OSError, match="No space"):
        send_requests(*make_requests(50), connections=2)
    assert len(server.calls) <= 2


@pytest.mark.parametrize(
    "failure",
    [
        FakeHttpResponse(200, {"error": {"code": 429, "message": "Slow down"}}),
        FakeHttpResponse(200, {"choices": [{"error": {"code": 502}, "message": {"content": "Half"}}]}),
        FakeHttpResponse(200, {"choices": []}),
        FakeHttpResponse(200, b"<html>Gateway</html>", {"Content-Type": "text/html"}),
        FakeHttpResponse(200, b"{"),
        FakeHttpResponse(402, headers={"Retry-After": 0}),
        FakeHttpResponse(529),
        FakeCompletion("Half", "error"),
        FakeCompletion("Half", "abort"),
    ],
)
def test_transient_error_is_retried_and_not_cached(server, send_requests, failure):
    server.handle_request = lambda call: failure
    with pytest.raises(UserError, match="a question failed on each attempt"):
        send_requests(make_request(), retries=2)
    attempts = count()
    server.handle_request = lambda call: failure if next(attempts) < 2 else FakeCompletion("Fine")
    assert send_requests(make_request(), retries=2)[0].text == "Fine"
    assert len(server.calls) == 6


def test_consecutive_failures_stop_the_client(server, send_requests):
    server.handle_request = lambda call: FakeHttpResponse(500)
    with pytest.raises(UserError, match="failed on each attempt"):
        send_requests(*make_requests(100), retries=0, connections=1)
    assert len(server.calls) == 20


@pytest.mark.parametrize("api", APIS)
def test_sdk_retries_are_disabled(server, send_requests, api):
    server.handle_request = lambda call: FakeHttpResponse(503)
    with pytest.raises(UserError, match="HTTP 503"):
        send_requests(make_request(), api=api, retries=1)
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    "build_headers",
    [
        lambda: {"Retry-After": 1},
        lambda: {"retry-after-ms": 1000},
        lambda: {"Retry-After": formatdate(time.time() + 2, usegmt=True)},
    ],
)
def test_retry_after_delays_only_that_endpoint(server, send_requests, build_headers):
    attempts = count()
    server.handle_request = lambda call: (
        FakeHttpResponse(429, headers=build_headers()) if not next(attempts) else time.sleep(0.2)
    )
    with ThreadPoolExecutor() as pool, FakeEndpoint() as other:
        future = pool.submit(send_requests, *make_requests(4), connections=2)
        while not server.calls:
            time.sleep(0.01)
        send_requests(make_request(), endpoint=other.url)
        future.result()
    assert len(server.calls) == 5
    assert min(call.time for call in server.calls[2:]) >= server.calls[0].time + 1


def test_rate_limited_call_is_retried_while_other_calls_succeed(server, send_requests):
    def handle_request(call):
        other_call_count = sum(other.prompt != "Question 0" for other in server.calls)
        if call.prompt == "Question 0" and other_call_count < 20:
            return FakeHttpResponse(429, headers={"Retry-After": 0.1})

    server.handle_request, server.latency = handle_request, 0.02
    assert {response.status for response in send_requests(*make_requests(21), connections=2, retries=3)} == {
        "ok"
    }
    assert sum(call.prompt == "Question 0" for call in server.calls) > 5


@pytest.mark.parametrize(
    "quota_error",
    [
        FakeHttpResponse(429, {"error": {"code": "insufficient_quota"}}),
        FakeHttpResponse(429, headers={"Retry-After": 3 * 3600}),
        FakeHttpResponse(402),
    ],
)
def test_exhausted_quota_stops_immediately_and_run_can_resume(server, send_requests, quota_error):
    server.handle_request = lambda call: quota_error if len(server.calls) > 3 else None
    with pytest.raises(UserError, match="quota is exhausted"):
        send_requests(*make_requests(10), connections=1)
    assert len(server.take_calls()) == 4
    server.handle_request = lambda call: None
    send_requests(*make_requests(10))
    assert len(server.calls) == 7


def test_rejected_request_is_cached_unless_health_check_fails(server, send_requests):
    server.handle_request = lambda call: (
        FakeHttpResponse(403, {"error": "Flagged"}) if call.prompt == "Question 1" else None
    )
    responses = send_requests(*make_requests(3))
    assert [response.status for response in responses] == ["ok", "failed", "ok"]
    assert "Flagged" in responses[1].reason

    server.take_calls()
    server.handle_request, server.handle_preflight = (
        lambda call: FakeHttpResponse(403),
        lambda call: server.calls and FakeHttpResponse(403),
    )
    with pytest.raises(UserError, match="stopped responding"):
        send_requests(*make_requests(9), connections=1)
    server.handle_request = server.handle_preflight = lambda call: None
    assert [response.status for response in send_requests(*make_requests(9))].count("ok") == 8
