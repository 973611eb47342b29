"""The Dagster instance under `results/`, which all commands share, and its repair after a crash."""

import json
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock
from platformdirs import user_cache_path
from sqlalchemy.exc import SQLAlchemyError

from personascope.resources.errors import UserError
from personascope.resources.storage.files import hash_json, write_atomically
from personascope.resources.storage.locks import is_lock_held, is_stale_lock
from personascope.resources.storage.store import Store

from .cluster import CLUSTER_SETTINGS, check_database_connection, is_cluster_mode
from .event_log import use_persistent_connections

BACKFILL_JOB = "backfill"
# The tag of a run that a `Runner` starts. It names a lock that is held from before the run until after it.
RUNNER_TAG = "personascope/runner"
SETTINGS = {
    "telemetry": {"enabled": False},
    "concurrency": {"runs": {"max_concurrent_runs": 4}},
    # The default captures output with two subprocesses for each run, which outlive a killed run.
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}
# Dagster uses its path, unescaped, as a glob pattern for dagster.yaml and in the URL of each database.
UNESCAPED_CHARACTERS = re.compile(r"[\[*?%]")
DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
DATABASE_FILE = re.compile(r"(runs|index|schedules|[0-9a-f-]{36})\.db(-wal|-shm|-journal)?")
IN_PROGRESS_STATUSES = [
    dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]
# How long a run may take to acquire its liveness lock.
STARTUP_TIMEOUT_SECONDS = 600


def get_dagster_home(store: Store) -> Path:
    """Return the path by which Dagster opens its directory under `results/`, linking it if necessary."""
    directory = store.root / ("dagster-cluster" if is_cluster_mode() else "dagster")
    if not UNESCAPED_CHARACTERS.search(str(directory)):
        return directory
    link = user_cache_path("personascope") / "dagster-homes" / hash_json(str(directory))
    if UNESCAPED_CHARACTERS.search(str(link)):
        raise UserError(
            f"Dagster cannot open {directory} or a link at {link}, because both paths contain one of "
            "[ * ? %. Rename the study's directory."
        )
    directory.mkdir(exist_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(directory, target_is_directory=True)
    return link


def get_run_lock_path(store: Store, run_id: str) -> Path:
    return store.locks / f"run-{run_id}"


@contextmanager
def open_instance(store: Store) -> Iterator[dg.DagsterInstance]:
    store.initialize_directory()
    home = get_dagster_home(store)
    try:
        if is_cluster_mode():
            check_database_connection()
        with ExitStack() as stack:
            with FileLock(store.locks / "dagster"):
                instance = stack.enter_context(_open_or_repair_instance(home))
            fail_dead_runs(instance, store)
            yield stack.enter_context(use_persistent_connections(instance))
    except (SQLAlchemyError, sqlite3.Error) as error:
        cause = str(getattr(error, "orig", error)).strip()
        advice = "" if is_cluster_mode() else " Is the disk full? Finished cells are kept."
        raise UserError(f"Dagster cannot store its history ({cause}).{advice}") from None


def fail_dead_runs(instance: dg.DagsterInstance, store: Store) -> None:
    """Mark the runs whose process died as failed. Dagster would count them against its limit forever."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=IN_PROGRESS_STATUSES)):
        run, lock = record.dagster_run, get_run_lock_path(store, record.dagster_run.run_id)
        idle_seconds = time.time() - record.update_timestamp.timestamp()
        has_timed_out = not lock.exists() and idle_seconds > STARTUP_TIMEOUT_SECONDS
        # A user's run may wait long for a worker. The schedule requests a new backfill anyway.
        is_queued = run.status.name == "STARTING" and is_cluster_mode() and run.job_name != BACKFILL_JOB
        is_orphaned = RUNNER_TAG in run.tags and not is_lock_held(
            get_run_lock_path(store, run.tags[RUNNER_TAG])
        )
        is_dead = is_stale_lock(lock) or is_orphaned or (has_timed_out and not is_queued)
        # The run may have ended since the records were read.
        if is_dead and (latest := instance.get_run_by_id(run.run_id)) and not latest.is_finished:
            if _is_corrupt(log := get_dagster_home(store) / "history" / "runs" / f"{run.run_id}.db"):
                log.unlink()
            instance.report_run_failed(run, "The run's process died. The next run reuses its finished cells.")
            lock.unlink(missing_ok=True)


def _open_or_repair_instance(home: Path) -> dg.DagsterInstance:
    """Open the instance, after deleting a corrupt or incomplete history. The next run records it again."""
    settings_file, marker = home / "dagster.yaml", home / "initializing"
    default_settings = json.dumps(
        SETTINGS | (CLUSTER_SETTINGS if is_cluster_mode() else {}), indent=2
    ).encode()
    # A file that the user has edited is kept. A truncated copy of the defaults is rewritten.
    if not settings_file.exists() or default_settings[:-1].startswith(settings_file.read_bytes()):
        write_atomically(settings_file, default_settings)
    databases, was_interrupted = [home / name for name in DATABASES], marker.exists()
    if not any(database.exists() for database in databases):
        marker.touch()
    for database in databases:
        if was_interrupted or _is_corrupt(database):
            for file in (home / database.relative_to(home).parts[0]).rglob("*"):
                if DATABASE_FILE.fullmatch(file.name):
                    file.unlink()
    instance = dg.DagsterInstance.from_config(str(home))
    marker.unlink(missing_ok=True)
    return instance


def _is_corrupt(database: Path) -> bool:
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            return connection.execute("PRAGMA quick_check").fetchone() != ("ok",)
    except sqlite3.DatabaseError as error:
        # A full disk or a locked database is not corruption.
        if error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return True
        raise
