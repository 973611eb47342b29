"""Extracts JSON objects from a model's text, whether bare, fenced or in prose. It repairs no invalid JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

# The sentinel value of a key that has two different values in one object.
CONFLICT = object()
OBJECT_START = re.compile(r'\{\s*"')
# Each failed attempt scans the text, so an unlimited number would take quadratic time.
MAX_PARSE_ATTEMPTS = 200


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    json_object: dict[str, Any] = {}
    for raw_key, value in pairs:
        key = raw_key.strip().lower()
        json_object[key] = CONFLICT if key in json_object and json_object[key] != value else value
    return json_object


# `strict=False` accepts a line break inside a string, which is unambiguous.
DECODER = json.JSONDecoder(object_pairs_hook=_build_object, strict=False)


def iter_json_objects(text: str, *, skip_invalid: bool = True) -> Iterator[dict[str, Any]]:
    """Yield the outermost valid objects, with lower-case keys.

    With `skip_invalid`, the search continues inside an invalid object. Without it, the search stops there.
    """
    position = 0
    for _ in range(MAX_PARSE_ATTEMPTS):
        if not (match := OBJECT_START.search(text, position)):
            return
        try:
            json_object, position = DECODER.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            if not skip_invalid:
                return
            position = match.start() + 1
        else:
            yield json_object
