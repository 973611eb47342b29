"""After any fault, one more run gives the same tables as a run without faults."""

import shutil
import subprocess
import time

import dagster as dg
import pytest
from api_studies import load_tables, write_endpoint_study
from fake_endpoint import FakeEndpoint
from faults import (
    count_duplicate_calls,
    count_ledger_calls,
    kill_run_after,
    read_cell_start_times,
    start_command,
)
from studies import StudyDirectory

from personascope.orchestration.instance import open_instance
from personascope.resources.storage.store import Store


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    with FakeEndpoint() as server:
        directory = write_endpoint_study(StudyDirectory(tmp_path_factory.mktemp("reference")), server.url)
        directory.run()
        yield directory, server


@pytest.fixture
def study_copy(reference_run, tmp_path):
    reference_run[1].take_calls()
    return StudyDirectory(shutil.copytree(reference_run[0].path, tmp_path / "copy"))


def test_assets_share_dagster_runs(reference_run):
    with open_instance(Store(reference_run[0].path / "results")) as instance:
        assert instance.get_runs_count() == 3 < len(instance.get_asset_keys())


def test_killed_runs_lose_no_finished_cell(reference_run, study_directory, server):
    write_endpoint_study(study_directory, server.url)
    start_times = {}
    for cell_count in (1, 4, 8):
        assert kill_run_after(study_directory, cell_count)
        start_times = read_cell_start_times(study_directory) | start_times
    time.sleep(1)
    assert study_directory.run().counts[1] == len(start_times)
    assert start_times.items() <= read_cell_start_times(study_directory).items()
    assert load_tables(study_directory) == load_tables(reference_run[0])
    assert not list(study_directory.path.glob("results/drafts/*"))
    with open_instance(Store(study_directory.path / "results")) as instance:
        assert {process.status for process in instance.get_runs()} == {
            dg.DagsterRunStatus[s] for s in ("SUCCESS", "FAILURE")
        }


def test_concurrent_runs_compute_and_pay_for_each_cell_once(reference_run, study_directory, server):
    server.latency = 0.2
    write_endpoint_study(study_directory, server.url)
    outputs = [
        process.communicate()[0]
        for process in [start_command(study_directory, "run"), start_command(study_directory, "run")]
    ]
    counts = [[int(part.split()[1]) for part in output.splitlines()[-1].split(", ")] for output in outputs]
    total = len(read_cell_start_times(study_directory))
    assert [sum(column) for column in zip(*counts, strict=True)] == [total, total, 0]
    assert count_duplicate_calls(server) == 0
    assert count_ledger_calls(study_directory) == len(server.calls) + len(server.preflights)
    assert load_tables(study_directory) == load_tables(reference_run[0])


def test_full_disk_prints_a_message_and_the_next_run_resumes(reference_run, study_directory, server):
    results = write_endpoint_study(study_directory, server.url).path / "results"
    results.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500k", "tmpfs", results]).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    try:
        process = start_command(study_directory, "run")
        output = process.communicate()[0]
        assert process.returncode, output
        assert "Traceback" not in output
        assert "disk full" in output or "No space" in output
        start_times = read_cell_start_times(study_directory)
        subprocess.run(["mount", "-o", "remount,size=200m", results], check=True)
        study_directory.run()
        assert start_times.items() <= read_cell_start_times(study_directory).items()
        assert load_tables(study_directory) == load_tables(reference_run[0])
    finally:
        subprocess.run(["umount", "--lazy", results], check=True)


def test_corrupt_cells_are_recomputed_without_api_calls(reference_run, study_copy):
    results = study_copy.path / "results"
    first, second, third, *_ = results.glob("cells/responses/*")
    truncated_files = [first / "cell.json", results / "format.json", *results.glob("current/icc_table/*")]
    for file in [
        *truncated_files,
        results / "dagster/history/runs/index.db",
        results / "dagster/dagster.yaml",
    ]:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    table = bytearray((second / "table.parquet").read_bytes())
    table[100] ^= 1
    (second / "table.parquet").write_bytes(table)
    (third / "table.parquet").unlink()
    assert "damaged or removed" in study_copy.run_command("plan").output
    assert study_copy.run().computed == {"responses": 3}
    assert reference_run[1].calls == []
    assert load_tables(study_copy) == load_tables(reference_run[0])
    with open_instance(Store(results)) as instance:
        assert len(instance.get_materialized_partitions(dg.AssetKey("responses"))) == 8


def test_clean_deletes_only_unused_cells_and_only_with_remove(reference_run, study_copy):
    before = read_cell_start_times(study_copy)
    study_copy.edit("study.yaml", "  s3:", "  # s3:")
    assert "responses: 2 unused" in study_copy.run_command("clean").output
    assert read_cell_start_times(study_copy) == before
    study_copy.edit("conditions.csv", "Mind c1.", '"Mind c1."')
    assert "removed 6 unused cells" in study_copy.run_command("clean", "--remove").output
    study_copy.edit("study.yaml", "  # s3:", "  s3:")
    assert study_copy.run().computed == {"conditions": 2, "responses": 2, "prompted_ratings": 4}
    assert reference_run[1].calls == []
    assert load_tables(study_copy) == load_tables(reference_run[0])


def test_clean_keeps_the_cells_of_another_study_file_in_the_directory(study_copy):
    other_file = study_copy.path / "other.yaml"
    other_file.write_text(study_copy.file.read_text().replace("id: s3", "id: another"))
    assert start_command(study_copy, "run", "other.yaml", "--select", "responses", stdout=None).wait() == 0
    assert "removed 0 unused cells" in study_copy.run_command("clean", "--remove").output
    other_file.unlink()
    assert "removed 2 unused cells" in study_copy.run_command("clean", "--remove").output
