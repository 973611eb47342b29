"""Helpers that start and kill runs, for the fault tests and the operations benchmark."""

import json
import subprocess
import time
from collections import Counter

from api_studies import COMMAND

from personascope.resources.storage.journal import Journal


def start_command(study_directory, *arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], cwd=study_directory.path, **(pipes | options))


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def read_cell_start_times(study_directory):
    """Return each stored cell's start time by fingerprint. Recomputing a cell changes its start time."""
    records = study_directory.path.glob("results/cells/*/*/cell.json")
    return {record.parent.name: json.loads(record.read_bytes())["notes"]["started"] for record in records}


def count_stored_cells(study_directory):
    return len(list(study_directory.path.glob("results/cells/*/*")))


def kill_run_after(study_directory, cell_count, delay_seconds=0.0):
    """Start a run and kill it `delay_seconds` after `cell_count` new cells. Return whether it was running."""
    target_count = len(read_cell_start_times(study_directory)) + cell_count
    with start_command(study_directory, "run") as process:
        wait_until(lambda: process.poll() is not None or count_stored_cells(study_directory) >= target_count)
        time.sleep(delay_seconds)
        process.kill()
    return process.returncode == -9


def count_duplicate_calls(server):
    return sum(count - 1 for count in Counter(json.dumps(call.body) for call in server.calls).values())


def count_ledger_calls(study_directory):
    return sum(
        not entry["settled"]
        for entry in Journal(study_directory.path / "results/ledger.journal").read_new_records()
    )
