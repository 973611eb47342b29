"""Content hashes and atomic writes."""

import hashlib
import json
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4


def hash_json(value: object) -> str:
    """Hash a JSON value. Key order affects the hash, because it affects the tables built from the value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def hash_input_file(path: Path) -> str:
    """Hash a user's file. The hash is cached until the file changes."""
    return _hash_file_cached(path, hash_file_stats([path]))


@lru_cache(maxsize=1024)
def _hash_file_cached(path: Path, stats_hash: str) -> str:
    return hash_file(path)


def hash_file_stats(paths: Iterable[Path]) -> str:
    """Hash the files' stats, which change when the files do. Unlike mtime, ctime cannot be reset."""
    stats = [(path.name, path.stat()) for path in paths]
    return hash_json([(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def read_json(path: Path) -> Any:
    """Return the file's JSON value, or None if the file is missing or corrupt."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def flush_file(path: Path) -> None:
    """Write the file to disk. Otherwise a power failure can leave a renamed file empty."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = path.with_name(f".{uuid4().hex}.draft")
    try:
        temporary_file.write_bytes(content)
        flush_file(temporary_file)
        temporary_file.replace(path)
    finally:
        temporary_file.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=1).encode())
