"""Reads YAML within limits on size, depth and aliases, which can expand exponentially."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from personascope.resources.errors import UserError

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 100_000


class TextConstructor(RoundTripConstructor):
    """Keeps `007`, `1.10`, `true` and `2024-01-02` as text, as a CSV file would."""


for kind in ("int", "float", "bool", "timestamp"):
    TextConstructor.add_constructor(f"tag:yaml.org,2002:{kind}", TextConstructor.construct_scalar)


def read_yaml(path: Path, *, max_bytes: int, as_written: bool = False) -> Any:
    """Return the document, whose lists and mappings record their line numbers."""
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes >> 20} MiB for such a file.")
    content, yaml = path.read_bytes(), YAML()
    if as_written:
        yaml.Constructor = TextConstructor
    try:
        _validate_limits(content)
        return yaml.load(content)
    except MarkedYAMLError as error:
        mark = error.problem_mark
        raise UserError(
            f"{path}:{mark.line + 1}:{mark.column + 1}: not valid YAML: {error.problem}"
        ) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{path}: not valid YAML: {error}") from None


def _validate_limits(content: bytes) -> None:
    sizes: dict[str | None, float] = {}
    open_collections: list[tuple[str | None, float]] = []
    value_count = aliased_count = 0.0
    for event in YAML().parse(content):
        if isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            # An alias to a collection that is still open is recursive.
            sizes[event.anchor], value_count = float("inf"), value_count + 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            sizes[anchor] = value_count - start_count
        elif isinstance(event, events.ScalarEvent):
            sizes[event.anchor], value_count = 1, value_count + 1
        elif isinstance(event, events.AliasEvent):
            size = sizes.get(event.anchor, 0)
            value_count, aliased_count = value_count + size, aliased_count + size
        if len(open_collections) > MAX_DEPTH or aliased_count > MAX_ALIASED_VALUES:
            problem = (
                f"it is nested more than {MAX_DEPTH} deep"
                if len(open_collections) > MAX_DEPTH
                else f"its aliases stand for more than {MAX_ALIASED_VALUES:,} values"
            )
            raise MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
