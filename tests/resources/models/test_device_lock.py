"""GPU locks, tested on the CPU with a mocked GPU id."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_studies import write_endpoint_study
from faults import wait_until
from servers import start_process

from personascope.assets.core.executor import CellExecutor
from personascope.assets.core.resolver import CellResolver
from personascope.pipeline import open_pipeline
from personascope.resources.models import device_lock
from personascope.resources.models.pins import PinnedSource
from personascope.resources.models.resource import ModelResource, release_weights
from personascope.resources.storage.locks import is_lock_held

MOCK_GPU_SCRIPT = """
import pathlib, sys
from personascope.cli import main
from personascope.resources.models import device_lock
device_lock.LOCK_DIRECTORY, device_lock.list_gpu_ids = pathlib.Path(sys.argv.pop()), lambda device: ["one"]
main()
"""


@pytest.fixture
def held_lock_file(tmp_path, monkeypatch, save_tiny):
    monkeypatch.setattr(device_lock, "LOCK_DIRECTORY", tmp_path)
    monkeypatch.setattr(device_lock, "list_gpu_ids", lambda device: ["one"])
    weights = PinnedSource(save_tiny(tmp_path / "tiny"), "tiny")
    ModelResource().load_engine(weights, dtype="float32", blocks=None)
    yield tmp_path / "personascope-gpu-one.lock"
    release_weights()


def test_run_waits_for_gpu_lock_while_endpoint_cells_continue(held_lock_file, study_directory, server):
    write_endpoint_study(study_directory, server.url, subject_count=1, judge_count=1)
    study_directory.edit("study.yaml", "  j0:", "  local: {id: tiny}\n  j0:")
    study_directory.edit("study.yaml", "profiling:\n", "profiling:\n  max_tokens: 40\n")
    command = [sys.executable, "-c", MOCK_GPU_SCRIPT, "run", "--select", "responses", study_directory.file]
    with start_process([*command, held_lock_file.parent], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Waiting for another run" in line)
        wait_until(lambda: len(list(study_directory.path.glob("results/cells/responses/*"))) == 2)
        assert process.poll() is None
        release_weights()
        process.stderr.read()
        assert process.wait() == 0
    assert study_directory.load("responses")["model"].unique().sort().to_list() == ["local", "s0"]
    assert not is_lock_held(held_lock_file)


def test_run_releases_gpu_while_waiting_for_cell_lock(held_lock_file, study_directory):
    """The run that holds the cell's lock may be waiting for that GPU."""
    pipeline = open_pipeline(study_directory.write("models: {local: {id: tiny}}\nprobe: {layer: 1}").file)
    executor = CellExecutor(pipeline.graph, CellResolver(pipeline.store), ModelResource())
    list(executor.execute_cells(pipeline.graph.get_cells(pipeline.graph.get_asset("facts"))))
    (cell,) = pipeline.graph.get_cells(pipeline.graph.get_asset("activations"))
    executor = CellExecutor(pipeline.graph, CellResolver(pipeline.store), ModelResource())
    with ThreadPoolExecutor() as pool:
        with pipeline.store.get_attempts("activations", cell.key).try_lock_cell():
            assert is_lock_held(held_lock_file)
            outcomes = pool.submit(list, executor.execute_cells([cell]))
            wait_until(lambda: not is_lock_held(held_lock_file), timeout_seconds=30)
        assert [outcome.status for outcome in outcomes.result()] == ["computed"]


def test_cpu_is_not_locked():
    assert device_lock.list_gpu_ids("cpu") == []
