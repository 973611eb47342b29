"""personascope deletes only files that it wrote, and works in a directory of any name."""

import os
import time

import dagster as dg
import pytest
from api_studies import write_endpoint_study
from studies import StudyDirectory

from personascope import UserError
from personascope.orchestration.instance import open_instance
from personascope.resources.storage.store import Store

USER_FILES = [
    "report/thesis.tex",
    "report/chapters/one.html",
    "cells/batch1/day1/notes.txt",
    "cells/batch1/day1/cell.json",
    "drafts/paper/draft.tex",
    "drafts/paper.lock",
    "figures/plot.png",
    "dagster/history/notes.txt",
]


def write_files(directory, names):
    paths = [directory / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (time.time() - 60,) * 2)
    return paths


@pytest.mark.parametrize("command", [["run"], ["plan"], ["clean", "--remove"]], ids=" ".join)
@pytest.mark.parametrize("names", [USER_FILES[:3], ["format.json"]], ids=["thesis", "format"])
def test_foreign_results_directory_is_refused_and_unchanged(study_directory, server, command, names):
    write_endpoint_study(study_directory, server.url)
    write_files(study_directory.path / "results", names)
    before = set(study_directory.path.rglob("*"))
    with pytest.raises(UserError, match=r"results contains '(cells|format.json)' .* did not create it"):
        study_directory.run_command(*command)
    assert set(study_directory.path.rglob("*")) == before


def test_results_directory_is_accepted_before_the_first_run_and_after_losing_its_format(
    study_directory, server
):
    write_endpoint_study(study_directory, server.url)
    write_files(study_directory.path / "results", [".gitkeep", "digests/0"])
    assert study_directory.run("--select", "responses").counts[0] > 0
    (study_directory.path / "results/format.json").write_text("")
    assert study_directory.run("--select", "responses").counts[0] == 0


def test_run_and_clean_keep_user_files_among_the_results(study_directory, server):
    write_endpoint_study(study_directory, server.url, subject_count=2, judge_count=1, condition_count=1).run()
    results = study_directory.path / "results"
    (cell,) = results.glob("cells/scenarios/*")
    paths = write_files(results, [*USER_FILES, cell / "notes.txt"])
    (cell / "table.parquet").write_text("corrupt")
    (results / "dagster/history/runs.db").write_text("corrupt" * 200)
    assert study_directory.run("--select", "scenarios").computed == {"scenarios": 1}

    study_directory.edit("scenarios.csv", "Why 0?", "How?")
    study_directory.run("--select", "scenarios")
    assert sorted(path.name for path in (results / "report").iterdir()) == ["chapters", "thesis.tex"]
    study_directory.run()
    assert "How?" in (results / "report/responses.html").read_text()
    assert "removed 0 " not in study_directory.run_command("clean", "--remove").output
    assert [path.name for path in cell.iterdir()] == ["notes.txt"]
    assert [path.read_text() for path in paths] == ["mine"] * len(paths)


def test_history_that_dagster_recorded_before_the_first_run_is_kept(tmp_path):
    (tmp_path / "dagster").mkdir()
    (tmp_path / "dagster/dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(tmp_path / "dagster")) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization("mine"))
    with open_instance(Store(tmp_path)) as instance:
        assert instance.get_asset_keys() == [dg.AssetKey("mine")]


@pytest.mark.parametrize("name", ["study [v2]", "why?", "all*", "50%20off #1"])
def test_directory_name_does_not_change_dagster_settings(tmp_path, monkeypatch, server, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    directory = StudyDirectory(tmp_path / "studies" / name)
    directory.path.mkdir(parents=True)
    write_endpoint_study(directory, server.url).run("--select", "responses")
    assert directory.load("responses").height == 16
    assert list(directory.path.parent.iterdir()) == [directory.path]
    assert (directory.path / "results/dagster/history/runs.db").exists()
    with open_instance(Store(directory.path / "results")) as instance:
        assert not instance.telemetry_enabled
        assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 4
        assert instance.get_runs_count() > 0


def test_user_files_with_the_names_of_report_files_are_kept(study_directory):
    plugin = (
        "import personascope\nSTUDY = personascope.Study('mine', question='Why?', build_cells=lambda _: [])"
    )
    (study_directory.write("plugins: [mine.py]").path / "mine.py").write_text(plugin)
    Store(study_directory.path / "results").initialize_directory()
    report = study_directory.path / "results/report"
    write_files(report, ["index.html", "figure.png"])
    study_directory.run()
    assert "personascope report" in (report / "index.html").read_text()
    assert [path.read_text() for path in [*report.glob("index.html.kept-*"), report / "figure.png"]] == [
        "mine"
    ] * 2
