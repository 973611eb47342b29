"""`personascope.run_study`."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api_studies import write_endpoint_study
from fake_endpoint import FakeHttpResponse

import personascope
from personascope import UserError, run_study

ENVIRONMENT_SCRIPT = """
import os
before = dict(os.environ)
import personascope
assert dict(os.environ) == before
assert personascope.run_study(".", select="responses").is_complete
personascope.load("responses")
assert dict(os.environ) == before, os.environ.items() ^ before.items()
"""


def build_study(server, **profiling):
    models = {name: {"endpoint": server.url, "id": name, "retries": 0} for name in ("a", "judge")}
    return {
        "seeds": (0,),
        "models": models,
        "profiling": {"judges": ["judge"], "only": ["stale_bread"], **profiling},
    }


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")
def test_dict_study_runs_inside_an_event_loop_and_returns_its_results(tmp_path, server, capsys):
    async def run_notebook_cell():
        return run_study(build_study(server), study_directory=tmp_path / "mine")

    outcome = asyncio.run(run_notebook_cell())
    assert outcome.is_complete and outcome.computed > 20 and (outcome.reused, outcome.failed) == (0, 0)
    assert "responses: computed 2" in capsys.readouterr().out
    assert "composite_scores" in outcome.tables
    assert outcome.load("answers").equals(personascope.load("answers", tmp_path / "mine/study.yaml"))
    assert outcome.figures["profile_figure"].read_bytes().startswith(b"\x89PNG")
    assert outcome.report == tmp_path / "mine/results/report/index.html"


def test_path_study_runs_in_a_thread_with_a_selection(study_directory, server):
    write_endpoint_study(study_directory, server.url)
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(run_study, study_directory.file, select=["responses"]).result()
    assert set(outcome.tables) == {"scenarios", "conditions", "responses"}
    assert (outcome.figures, outcome.report) == ({}, None)


def test_failed_run_is_not_complete(tmp_path, server):
    server.handle_preflight = lambda call: FakeHttpResponse(401)
    outcome = run_study(build_study(server), study_directory=tmp_path, select="responses")
    assert not outcome.is_complete and "INCOMPLETE" in repr(outcome)
    assert "responses" not in outcome.tables and "401" in outcome.errors[0]
    with pytest.raises(UserError, match="not current"):
        outcome.load("responses")


def test_dict_replaces_only_an_unedited_generated_study_file(tmp_path, server):
    file = tmp_path / "study.yaml"
    for conditions in (["baseline"], ["baseline", "urgency"]):
        outcome = run_study(
            build_study(server, conditions=conditions), study_directory=tmp_path, select="conditions"
        )
        assert outcome.load("conditions")["condition"].to_list() == conditions
    for text in (file.read_text() + "budget: 1\n", "probe:\n"):
        file.write_text(text)
        with pytest.raises(UserError, match="written or edited by hand"):
            run_study(build_study(server), study_directory=tmp_path)
        assert file.read_text() == text


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ({"profiling": {"ratings": Path("absent.csv")}}, {}, "there is no file .*absent.csv"),
        ({"seeds": {1}}, {}, "must be text, a number"),
        ("study.yaml", {"study_directory": "mine"}, "only for a study that is given as a dict"),
        (None, {"memory_gb": -1}, "memory_gb"),
        (None, {"select": "prob"}, "Did you mean 'probe'"),
    ],
)
def test_invalid_argument_is_a_user_error(tmp_path, monkeypatch, study, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        run_study(study, **options)


def test_importing_and_running_change_no_environment_variable(study_directory, server, save_tiny):
    save_tiny(write_endpoint_study(study_directory, server.url, subject_count=1).path / "tiny")
    study_directory.edit("study.yaml", "  j0:", "  local: {id: tiny}\n  j0:")
    study_directory.edit("study.yaml", "profiling:\n", "profiling:\n  max_tokens: 2\n")
    subprocess.run([sys.executable, "-c", ENVIRONMENT_SCRIPT], cwd=study_directory.path, env={}, check=True)
