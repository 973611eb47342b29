"""Model calls cached by request, so that a new scenario costs only its own calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

from .journal import Journal

# Local responses are stored after each batch, so a crash loses at most this many.
CALLS_PER_BATCH = 4096


class CallCache:
    """The responses of one model, as JSON values. Each process appends to its own file, without a lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._journal = Journal(directory / f"{uuid4().hex}.journal")
        self._other_journals: dict[Path, Journal] = {}
        self._read_lock = Lock()
        self._uncounted_keys: set[str] = set()
        self.responses: dict[str, Any] = {}

    def list_missing_keys(self, keys: Iterable[str]) -> list[str]:
        unknown_keys = [key for key in dict.fromkeys(keys) if key not in self.responses]
        if unknown_keys:
            self.load_new_responses()
        return [key for key in unknown_keys if key not in self.responses]

    def load_new_responses(self) -> None:
        with self._read_lock:
            for path in sorted(set(self._directory.glob("*.journal")) - {self._journal.path}):
                for key, response in self._other_journals.setdefault(path, Journal(path)).read_new_records():
                    self.responses.setdefault(key, response)

    def add_responses(self, responses: Mapping[str, Any]) -> None:
        self._journal.append_records(responses.items())
        self.responses.update(responses)

    def flush(self) -> None:
        self._journal.flush()

    def compute_missing_responses[Request](
        self,
        requests: Sequence[Request],
        hash_request: Callable[[Request], str],
        compute_batch: Callable[[list[Request]], list[Any]],
    ) -> list[str]:
        """Compute and store the responses that are not cached, and return the key of each request."""
        keys = list(map(hash_request, requests))
        requests_by_key, missing_keys = dict(zip(keys, requests, strict=True)), self.list_missing_keys(keys)
        for start in range(0, len(missing_keys), CALLS_PER_BATCH):
            batch_keys = missing_keys[start : start + CALLS_PER_BATCH]
            responses = compute_batch([requests_by_key[key] for key in batch_keys])
            self.add_responses(dict(zip(batch_keys, responses, strict=True)))
            self.flush()
            self._uncounted_keys.update(batch_keys)
        return keys

    def collect_responses(self, keys: list[str]) -> tuple[list[Any], int]:
        """Return the responses, and how many of them this process computed and has not collected before."""
        computed_keys = self._uncounted_keys.intersection(keys)
        self._uncounted_keys -= computed_keys
        return [self.responses[key] for key in keys], len(computed_keys)


@lru_cache(maxsize=4)
def open_call_cache(directory: Path) -> CallCache:
    """Return a shared cache, so that consecutive cells of one model do not each read its files again."""
    return CallCache(directory)
