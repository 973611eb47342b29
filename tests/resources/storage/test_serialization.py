"""A field that is added to a stored record must also be added to its format."""

from dataclasses import fields

import pytest

from personascope.resources.endpoints.api import CachedResponse
from personascope.resources.engine.calls import Training
from personascope.resources.storage.serialization import CACHED_RESPONSE, TRAINING, LedgerEntry


@pytest.mark.parametrize(
    ("record_type", "record_format"), [(CachedResponse, CACHED_RESPONSE), (Training, TRAINING)]
)
def test_format_covers_every_field(record_type, record_format):
    record = record_type(*(field.name for field in fields(record_type)))
    assert record_format.deserialize(record_format.serialize(record)) == vars(record)


def test_ledger_entry_has_token_counts_only_after_a_response():
    expected = {"call": "id", "model": "m", "dollars": 0.5, "settled": True}
    assert LedgerEntry("id", "m", 0.5, True).to_stored() == expected
    token_counts = {"input_tokens": 3, "output_tokens": None}
    assert LedgerEntry("id", "m", 0.5, True, (3, None)).to_stored() == expected | token_counts
