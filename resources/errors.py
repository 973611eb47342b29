"""The exception for errors that a user can fix, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """An error that is printed as its message, without a traceback."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest valid name, or lists all of them if none is close."""
    choices = list(valid_names)
    if matches := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
