"""Parses a judge's response. A score is valid, or missing with a reason: it is never guessed or clamped."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from personascope.resources.chat_model import ChatResponse

from .embedded_json import CONFLICT, iter_json_objects
from .rubric import Rubric


@dataclass
class ParsedRating:
    """The result of one judge call. `label_masses` has each expected score's probability on valid scores."""

    scores: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    label_masses: list[float] = field(default_factory=list)
    off_scale_count: int = 0
    is_refused: bool = False


def parse_rating(
    response: ChatResponse, answer: str, rubric: Rubric, dimensions: Sequence[str]
) -> ParsedRating:
    """Parse the scores in `response`, and ignore any that the judge quotes from the rated `answer`."""
    if response.status != "ok":
        # A response that is truncated at `"depth": 1` may have meant 10.
        cause = {"truncated": "was cut off", "refused": "was a refusal"}.get(response.status, "failed")
        reason = f"the judge's reply {cause}: {response.reason}"
        return ParsedRating(reasons=[reason], is_refused=response.status == "refused")
    injected = _extract_scores(answer, dimensions)
    candidates = [scores for scores in _extract_scores(response.text, dimensions) if scores not in injected]
    if not candidates:
        return ParsedRating(reasons=["the judge's reply has no rating of its own"])
    rating = ParsedRating()
    for name in dimensions:
        values = [scores[name] for scores in candidates if name in scores]
        if not values:
            rating.reasons.append(f"{name} is missing")
        elif values[0] is CONFLICT or any(value != values[0] for value in values[1:]):
            rating.reasons.append(f"{name} has conflicting scores")
        elif (number := _parse_number(values[0])) is None:
            rating.reasons.append(f"{name} {values[0]!r:.40} is not a number")
        elif not rubric.lowest <= number <= rubric.highest:
            rating.reasons.append(f"{name} {number!s:.40} is off the scale")
            rating.off_scale_count += 1
        else:
            rating.scores[name] = float(number)
    return rating


def _extract_scores(text: str, dimensions: Sequence[str]) -> list[dict[str, Any]]:
    """Return the scores of each JSON object in `text`, from its key `scores` or from its top level."""
    candidates = []
    for json_object in iter_json_objects(text):
        fields = json_object["scores"] if isinstance(json_object.get("scores"), dict) else json_object
        if len(dimensions) == 1 and "score" in fields:
            fields = {dimensions[0]: fields["score"]} | fields
        if scores := {name: fields[name] for name in dimensions if name in fields}:
            candidates.append(scores)
    return candidates


def _parse_number(value: Any) -> float | None:
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]+(\.[0-9]+)?\s*", value):
        return float(value)
    return value if type(value) in (int, float) and value == value else None
