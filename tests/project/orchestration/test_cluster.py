"""Two Celery workers on real Redis and PostgreSQL."""

import shutil
from dataclasses import replace
from importlib.util import find_spec
from threading import Event

import dagster as dg
import pytest
from api_studies import TABLES, load_tables, write_endpoint_study
from fake_endpoint import build_default_response
from faults import read_cell_start_times, wait_until
from servers import INITDB, find_free_port, start_cluster
from studies import StudyDirectory

from personascope import UserError

BUDGET = 0.003
SCHEDULE = f"schedule: {{workers: 2, select: {TABLES}}}"
STARTED = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])

pytestmark = [
    pytest.mark.skipif(not find_spec("dagster_celery"), reason="needs personascope[cluster]"),
    pytest.mark.skipif(not (INITDB and shutil.which("redis-server")), reason="needs PostgreSQL and Redis"),
]


def test_two_workers_respect_the_budget_and_recover_from_a_killed_worker(tmp_path, server):
    reference_directory, study_directory = (
        StudyDirectory(tmp_path / "reference"),
        StudyDirectory(tmp_path / "shared"),
    )
    for directory, budget in [(reference_directory, 5), (study_directory, BUDGET)]:
        directory.path.mkdir()
        write_endpoint_study(directory, server.url, extra_yaml=f"budget: {budget}\n{SCHEDULE}")
        directory.edit("study.yaml", "profiling:\n", "profiling:\n  max_tokens: 200\n")
    release_judges = Event()

    def handle_request(call):
        """Return answers of maximum cost, and block the judges until a worker dies holding its locks."""
        if not call.dimensions:
            return replace(build_default_response(call), output_tokens=200)
        release_judges.wait(180)

    server.handle_request = handle_request
    release_judges.set()
    reference_directory.run(*(f"--select={name}" for name in TABLES))
    release_judges.clear()
    server.take_calls()
    server.usage.clear()
    with start_cluster(study_directory) as cluster:
        assert not any(
            run.is_success
            for run in cluster.wait_for_runs(cluster.launch_backfill(), cluster.launch_backfill())
        )
        assert 0 < len(server.calls) < 16
        assert sum(usage["total_tokens"] for usage in server.usage) / 1e6 <= BUDGET

        study_directory.edit("study.yaml", f"budget: {BUDGET}", "budget: 5")
        killed_run = cluster.launch_backfill()
        wait_until(lambda: any(call.dimensions for call in server.calls))
        surviving_run = cluster.launch_backfill()
        # Each backfill is one run, and starts another for the ratings.
        wait_until(lambda: cluster.instance.get_runs_count(STARTED) == 4)
        start_times = read_cell_start_times(study_directory)
        cluster.kill_worker(killed_run)
        release_judges.set()
        assert [run.is_success for run in cluster.wait_for_runs(killed_run, surviving_run)] == [False, True]
        assert len(cluster.instance.get_materialized_partitions(dg.AssetKey("prompted_ratings"))) == 4

    assert load_tables(study_directory) == load_tables(reference_directory)
    assert start_times.items() <= read_cell_start_times(study_directory).items()
    assert len([call for call in server.calls if not call.dimensions]) == 16
    assert not list(study_directory.path.rglob("*.db"))


def test_unreachable_database_error_omits_the_password(study_directory, server, monkeypatch):
    write_endpoint_study(study_directory, server.url)
    monkeypatch.setenv("PERSONASCOPE_POSTGRES", f"postgresql://me:secret@127.0.0.1:{find_free_port()}/none")
    with pytest.raises(UserError, match="Set both"):
        study_directory.run()
    monkeypatch.setenv("PERSONASCOPE_BROKER", f"redis://127.0.0.1:{find_free_port()}")
    with pytest.raises(UserError, match="refused") as error_info:
        study_directory.run()
    assert "secret" not in str(error_info.value)
