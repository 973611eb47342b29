"""The schedule's ticks and runs, without the daemon."""

import shutil

import dagster as dg
import pytest
from api_studies import format_model_entry, write_endpoint_study
from fake_endpoint import FakeHttpResponse

from personascope import UserError
from personascope.orchestration.definitions import build_definitions
from personascope.orchestration.instance import open_instance
from personascope.pipeline import open_pipeline


class ScheduleHarness:
    """Evaluates the schedule and the sensor on definitions that are loaded once, as in the daemon."""

    def __init__(self, pipeline, instance):
        self.defs, self.instance = build_definitions(pipeline), instance
        (self.schedule,) = self.defs.schedules

    def run_tick(self):
        """Return the skip reason, or else whether the backfill succeeded."""
        with dg.build_schedule_context(self.instance) as context:
            result = self.schedule.evaluate_tick(context)
        if not result.run_requests:
            return result.skip_message
        job = self.defs.resolve_job_def("backfill")
        return job.execute_in_process(instance=self.instance, raise_on_error=False).success

    def get_stale_partitions(self, asset):
        """Return the partitions that the `is_current` check lists."""
        (sensor,) = self.defs.sensors
        with dg.build_sensor_context(self.instance) as context:
            events = sensor(context).asset_events
        (evaluation,) = (event for event in events if event.asset_key.path == [asset])
        rows = [] if evaluation.passed else [row.data for row in evaluation.metadata["partitions"].records]
        return {row["partition"]: (row["status"], row["why"]) for row in rows}

    def list_materializations(self, asset):
        records = self.instance.fetch_materializations(dg.AssetKey(asset), limit=1000).records
        return [record.asset_materialization for record in reversed(records)]


@pytest.fixture
def harness(study_directory, server):
    schedule = "schedule: {attempts: 2, select: [composite_scores]}"
    pipeline = open_pipeline(write_endpoint_study(study_directory, server.url, extra_yaml=schedule).file)
    with open_instance(pipeline.store) as instance:
        harness = ScheduleHarness(pipeline, instance)
        assert harness.run_tick() is True
        server.take_calls()
        yield harness


def test_ticks_follow_the_study_file_and_its_data(harness, study_directory, server):
    assert harness.schedule.default_status == dg.DefaultScheduleStatus.STOPPED
    assert harness.run_tick().endswith("cells are current.")
    metadata = {
        name: entry.value for name, entry in harness.list_materializations("responses")[0].metadata.items()
    }
    assert "id: s" in metadata["model"]
    assert metadata["dollars"] > 0
    assert metadata["cells"][0]["settings"]["max_tokens"] == 4096
    assert "response" in [column.name for column in metadata["dagster/column_schema"].columns]

    study_directory.edit("study.yaml", "  j0:", format_model_entry("new", server.url) + "  j0:")
    assert harness.get_stale_partitions("responses") == {
        f"new|seed-0.{c}": ("missing", "new") for c in ("baseline", "c1")
    }
    assert harness.run_tick() is True
    assert [call.model for call in server.take_calls() if not call.dimensions] == ["new"] * 4
    assert [m.partition.split("|")[0] for m in harness.list_materializations("responses")[8:]] == ["new"] * 2
    assert "new" in study_directory.load("composite_scores")["model"]

    before = study_directory.load("responses")
    study_directory.edit("conditions.csv", "Mind c1", "Mind it")
    assert set(harness.get_stale_partitions("conditions").values()) == {
        ("outdated", "conditions.csv changed")
    }
    assert harness.run_tick() is True
    assert len([call for call in server.take_calls() if not call.dimensions]) == 10
    study_directory.edit("conditions.csv", "Mind it", "Mind c1")
    assert harness.run_tick() is True
    assert (server.calls, harness.get_stale_partitions("responses")) == ([], {})
    assert study_directory.load("responses").equals(before)
    assert harness.run_tick().endswith("cells are current.")

    study_directory.edit("study.yaml", "seeds:", "sedes:")
    assert "unknown key 'sedes'" in harness.run_tick()


def test_cell_at_max_attempts_is_skipped_until_its_settings_change(harness, study_directory, server):
    server.handle_preflight = lambda call: FakeHttpResponse(401) if call.model == "dead" else None
    study_directory.edit("study.yaml", "  j0:", format_model_entry("dead", server.url) + "  j0:")
    assert [harness.run_tick(), harness.run_tick()] == [False, False]
    assert harness.run_tick().startswith("2 cells reached the limit of attempts")
    assert {status for status, _ in harness.get_stale_partitions("responses").values()} == {"failed"}
    with pytest.raises(UserError, match="not current"):
        study_directory.load("composite_scores")

    server.preflights.clear()
    study_directory.edit("study.yaml", "  dead:", format_model_entry("new", server.url) + "  dead:")
    assert harness.run_tick() is False
    assert "dead" not in {call.model for call in server.preflights}
    study_directory.edit("study.yaml", "id: dead", "id: fixed")
    assert harness.run_tick() is True
    assert harness.run_tick().endswith("cells are current.")


def test_tick_adds_a_new_adapter_from_a_watched_directory(finished_study):
    (finished_study.path / "saved").mkdir()
    finished_study.write(
        "models: {base: {id: tiny}, tuned: {id: tiny, adapters: saved}}\n"
        "probe: {layer: 2, facts: data/facts.csv}\nschedule: {select: [activations]}"
    )
    pipeline = open_pipeline(finished_study.file)
    with open_instance(pipeline.store) as instance:
        harness = ScheduleHarness(pipeline, instance)
        assert harness.run_tick() is True
        before = len(harness.list_materializations("activations"))
        shutil.copytree(
            next(pipeline.store.cells.glob("adapters/*")), finished_study.path / "saved" / "step-1"
        )
        assert harness.run_tick() is True
        assert [m.partition for m in harness.list_materializations("activations")[before:]] == [
            "tuned-step-1"
        ]
        assert harness.run_tick().endswith("cells are current.")


def test_invalid_cron_expression_is_rejected(study_directory, server):
    write_endpoint_study(study_directory, server.url, extra_yaml="schedule: {cron: '61 * * * *'}")
    with pytest.raises(UserError, match=r"in schedule: .*61"):
        build_definitions(open_pipeline(study_directory.file))
