"""The call cache of an endpoint."""

import pytest
from endpoint_requests import PRICE, SCHEMA, make_request, make_requests


@pytest.mark.parametrize(
    ("request_change", "model_change", "is_cache_hit"),
    [
        *(
            (change, {}, False)
            for change in [{"temperature": 0}, {"seed": 1}, {"max_tokens": 99}, {"schema": SCHEMA}]
        ),
        ({"logprobs": True}, {}, False),
        *(
            ({}, change, False)
            for change in [
                {"id": "b"},
                {"system": "Hi"},
                {"parameters": {"top_p": 0.5}},
                {"revision": 2},
                {"max_tokens": 9},
            ]
        ),
        *(({}, change, True) for change in [{"key_env": "K"}, {"timeout": 5}, {"connections": 3}]),
        ({"name": "another name"}, {"price": PRICE}, True),
    ],
)
def test_cache_key_covers_only_settings_that_affect_the_response(
    server, send_requests, request_change, model_change, is_cache_hit
):
    send_requests(make_request())
    send_requests(make_request(**request_change), **model_change)
    assert len(server.calls) == (1 if is_cache_hit else 2)


def test_different_url_misses_the_cache(server, send_requests):
    send_requests(make_request())
    send_requests(make_request(), endpoint=f"{server.url}/v2")
    assert len(server.calls) == 2


def test_truncated_or_corrupt_cache_record_is_fetched_again(server, send_requests, tmp_path):
    expected = send_requests(*make_requests(3), connections=1)
    (journal,) = tmp_path.glob("calls/*/*")
    journal.write_bytes(journal.read_bytes().replace(b"thought", b"thinked", 1)[:-5])
    assert send_requests(*make_requests(3)) == expected
    assert len(server.calls) == 5
