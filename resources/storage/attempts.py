"""The lock of a cell that is being computed, and the record of its failures."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .files import read_json
from .locks import is_lock_held, try_lock
from .serialization import deserialize_failures, serialize_failures

INTERRUPTED_CAUSE = "its run was stopped or crashed"


@dataclass(frozen=True)
class Failures:
    count: int = 0
    cause: str = ""

    @property
    def max_attempts_message(self) -> str:
        return f"The cell failed {self.count} times, so only `personascope run` retries it. {self.cause}"


class Attempts:
    """The lock and failure count of one cell. The count resets when `retry_key` changes.

    `retry_key` hashes the cell's fingerprint inputs, its model settings and the budget.
    """

    def __init__(self, results_directory: Path, name: str) -> None:
        self._lock_file = results_directory / "locks" / name
        self._failures_file = results_directory / "failures" / name

    def try_lock_cell(self) -> AbstractContextManager[bool]:
        return try_lock(self._lock_file)

    def is_running(self) -> bool:
        return is_lock_held(self._lock_file)

    def get_failures(self, retry_key: str) -> Failures:
        return Failures(*deserialize_failures(read_json(self._failures_file), retry_key))

    def record_failures(self, retry_key: str, failures: Failures) -> None:
        self._failures_file.parent.mkdir(exist_ok=True)
        self._failures_file.write_text(
            json.dumps(serialize_failures(retry_key, failures.count, failures.cause))
        )

    def clear_failures(self) -> None:
        self._failures_file.unlink(missing_ok=True)
