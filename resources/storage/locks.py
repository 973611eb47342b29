"""Inter-process locks. The operating system releases a lock when the process that holds it exits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

# A lock file is created shortly before it is locked, so a newer file is not yet stale.
MIN_STALE_SECONDS = 1


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Acquire the lock without blocking, and yield whether it was acquired."""
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


def is_lock_held(path: Path) -> bool:
    if not path.exists():
        return False
    with try_lock(path) as is_acquired:
        return not is_acquired


@contextmanager
def hold_liveness_lock(path: Path) -> Iterator[None]:
    """Hold a lock that shows that this process is alive, and delete its file afterwards."""
    with FileLock(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def is_stale_lock(path: Path) -> bool:
    """Whether a process crashed while it held this liveness lock."""
    try:
        return time.time() - path.stat().st_mtime > MIN_STALE_SECONDS and not is_lock_held(path)
    except FileNotFoundError:
        return False
