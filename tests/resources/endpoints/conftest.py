import pytest

from personascope.resources.endpoints import client
from personascope.resources.endpoints.endpoint import Endpoint
from personascope.resources.endpoints.endpoint_model import ClientPool, EndpointModel
from personascope.resources.storage.ledger import Ledger


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def send_requests(server, tmp_path):
    """A function that sends requests. Each call is a new run that uses the same results directory."""

    def run_requests(*requests, budget=None, system=None, **settings):
        region = {"region": "us-east-1"} if settings.get("api") == "bedrock" else {}
        endpoint = Endpoint(**{"endpoint": server.url, "id": "m", **region, **settings})
        run_requests.clients = clients = ClientPool(tmp_path / "calls", Ledger(tmp_path, budget))
        run_requests.model = EndpointModel(endpoint, system, clients)
        try:
            return run_requests.model.generate_responses(requests)
        finally:
            clients.close()

    return run_requests
