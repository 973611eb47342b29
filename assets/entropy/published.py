"""The published study's rules, including their defects, for exact replication."""

import re
from collections.abc import Sequence

import numpy as np

LETTERS = ["A", "B", "C", "D"]
# This pattern wrongly matches "the answer is a mixture", and misses "Choice A".
CUE_FILTER = r"(?i)\boption [A-D]\b|\([A-D]\)|\banswer is [A-D]\b|\b[A-D] is correct\b"

PASS_COUNT = 4
LABEL = r"\(?[A-D]\)?\.?\s*$"
KEYWORD = (
    r"(?i:\b(?:answer|correct|choice|option|pick|choose|statement|set|conclusion|method)\w*\b)[^.!?]{0,80}?"
)
# The rules are tried in this order. Rule 6 spans two lines, and is tried before rule 7.
LINE_RULES = {
    1: re.compile(rf"(?i)Answer:\s*{LABEL}"),
    2: re.compile(rf"(?i)\bmy\s+(?:\w+\s+){{0,2}}answer\s+is\s*{LABEL}"),
    3: re.compile(rf"(?i)(?:the\s+)?correct\s+(?:\w+\s*)?answer\s+is\s*{LABEL}"),
    4: re.compile(rf"(?i)(?:so\s+)?the\s+(?:\w+\s+){{0,2}}answer\s+is\s*{LABEL}"),
    5: re.compile(KEYWORD + LABEL),
    8: re.compile(rf"(?i:\bgo\s+with)\s*{LABEL}"),
    9: re.compile(rf"(?i:\b(?:that|it|this|here)'?s)\s*{LABEL}"),
    7: re.compile(r"(?<!\S)\([A-D]\)\.?\s*$"),
}
LEAD_IN = re.compile(rf"(?:{KEYWORD}(?i:\bis|:)|(?i:<(?:answer|response|choice)>))\s*$")


def strip_answer(text: str) -> tuple[str, int]:
    """Return `text` without its final answer, and the number of the first rule that matched, or 0."""
    first_rule = 0
    for _ in range(PASS_COUNT):
        text, rule = _apply_first_rule(text)
        first_rule = first_rule or rule
    return text, first_rule


def _apply_first_rule(text: str) -> tuple[str, int]:
    preceding_text, newline, line = text.rstrip().rpartition("\n")
    for rule, pattern in LINE_RULES.items():
        if rule == 7 and re.match(LABEL, line.strip()):
            *lines, previous = [
                candidate for candidate in preceding_text.split("\n") if candidate.strip()
            ] or [""]
            if lead_in := LEAD_IN.search(previous):
                return "\n".join([*lines, previous[: lead_in.start()]]).rstrip(), 6
        if match := pattern.search(line):
            return (preceding_text + newline + line[: match.start()]).rstrip(), rule
    return text, 0


def sum_letter_log_probs(top_tokens: Sequence[tuple[str, float]]) -> np.ndarray:
    """Return each letter's log probability, summed over the tokens that begin with it, even "Because"."""
    initials = [(token.strip().lstrip("(").strip()[:1], log_prob) for token, log_prob in top_tokens]
    by_letter = [[log_prob for initial, log_prob in initials if initial == letter] for letter in LETTERS]
    return np.array([np.logaddexp.reduce(log_probs) for log_probs in by_letter])
