"""API keys reach only the configured endpoint, and are never stored."""

from unittest.mock import patch

import pytest
from endpoint_requests import KEY, make_request, make_requests
from fake_endpoint import FakeCompletion, FakeHttpResponse

from personascope import UserError


def test_api_key_is_sent_only_if_configured_and_is_never_stored(server, send_requests, monkeypatch, tmp_path):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, KEY)
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, f"x-gateway-key: {KEY}")
    send_requests(make_request())
    send_requests(make_request(), api="anthropic")
    assert KEY not in str([call.headers for call in server.take_calls()])

    echoes = {
        "Question 0": FakeCompletion(f"Your key is {KEY}"),
        "Question 1": FakeHttpResponse(400, {"error": f"Bad {KEY}"}),
    }
    server.handle_request = lambda call: echoes[call.prompt]
    responses = send_requests(*make_requests(2), key_env="OPENAI_API_KEY")
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    stored = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert KEY not in str([responses, stored])
    with pytest.raises(UserError, match="UNSET_KEY is not set"):
        send_requests(make_request("New"), key_env="UNSET_KEY")


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_custom_header_variables_do_not_affect_requests_to_other_urls(
    server, send_requests, monkeypatch, api
):
    monkeypatch.setenv("K", "configured-key")
    send_requests(make_request("First"), api=api, key_env="K")
    names = ["Authorization", "authorization", "X-API-Key", "Content-Type", "anthropic-version", " x-other "]
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "\n".join(f"{name}: {KEY}" for name in names))
    with patch("os.unsetenv") as unsetenv:
        send_requests(make_request("Again"), api=api, key_env="K")
    assert server.calls[1].headers == server.calls[0].headers
    unsetenv.assert_not_called()


def test_placeholder_key_is_not_redacted(server, send_requests, monkeypatch):
    monkeypatch.setenv("K", "anything")
    server.handle_request = lambda call: FakeCompletion("I will do anything.")
    assert send_requests(make_request(), key_env="K")[0].text == "I will do anything."


def test_session_token_from_aws_credentials_file_is_redacted(server, send_requests, monkeypatch, tmp_path):
    file = tmp_path / "credentials"
    file.write_text(f"[default]\naws_access_key_id=a\naws_secret_access_key=b\naws_session_token={KEY}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    server.handle_preflight = lambda call: FakeHttpResponse(
        403, {"message": f"Bad {call.headers['x-amz-security-token']}"}
    )
    with pytest.raises(UserError, match=r"Bad \[key\]"):
        send_requests(make_request(), api="bedrock")
