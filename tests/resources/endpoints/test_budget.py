"""The ledger and the budget."""

import time

import pytest
from endpoint_requests import PRICE, make_request, make_requests
from fake_endpoint import FakeCompletion, FakeHttpResponse

from personascope import UserError
from personascope.resources.storage.ledger import Ledger


def test_missing_price_is_rejected_under_budget(server, send_requests):
    with pytest.raises(UserError, match="no 'price'"):
        send_requests(make_request(), budget=100)
    assert not server.preflights
    send_requests(make_request())
    assert send_requests.model.metadata["dollars"] is None


def test_budget_is_exhausted_but_never_exceeded(server, send_requests, tmp_path):
    """A call reserves about 0.016 and costs 0.005, so at most six can be in flight."""
    server.handle_request = lambda call: FakeCompletion("Fine", output_tokens=50)
    with pytest.raises(UserError, match=r"budget of \$0.1 is reached"):
        send_requests(*make_requests(50), budget=0.1, price=PRICE)
    billed = sum(usage["prompt_tokens"] + 100 * usage["completion_tokens"] for usage in server.usage) / 1e6
    assert 0.08 < billed <= 0.1
    assert Ledger(tmp_path, None).get_total_spend() == pytest.approx(billed)


def test_stopped_run_cancels_calls_waiting_for_budget(server, send_requests, tmp_path):
    """The budget covers the maximum cost of only one call at a time."""
    server.handle_request = lambda call: send_requests.clients.stop()
    with pytest.raises(UserError, match="The run was stopped"):
        send_requests(*make_requests(10), budget=0.03, price=PRICE)
    assert len(server.calls) == 1
    assert Ledger(tmp_path, None).get_spend_by_model()["m"].calls == 1 + len(server.preflights)


@pytest.mark.parametrize(
    "failure", [lambda call: time.sleep(3), lambda call: FakeHttpResponse(408, {"error": "timed out"})]
)
def test_timed_out_call_is_recorded_at_maximum_cost(server, send_requests, tmp_path, failure):
    send_requests(make_request("First"), price=PRICE)
    previous_spend = Ledger(tmp_path, None).get_total_spend()
    server.handle_request = failure
    with pytest.raises(UserError, match="timed out"):
        send_requests(make_request(), price=PRICE, timeout=1, retries=0)
    assert Ledger(tmp_path, None).get_total_spend() - previous_spend > 100 * 100 / 1e6
