import csv
import io
import json
import signal
import subprocess
import sys
from functools import partial

import polars as pl
import pytest

from personascope.assets.io.table_formats import format_csv
from personascope.cli.commands import expand_select_option


def run_subprocess(*arguments, cwd, flags=()):
    command = [sys.executable, *flags, "-m", "personascope", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "icc_tabel"], "Did you mean 'icc_table'?"),
        (["show", "icc_table"], "icc_table is not current"),
        (["run", "--select", "probe", "entorpy"], "Did you mean 'entropy'?"),
        (["run", "--device", "gpu"], "The device 'gpu' is not"),
        (["plan", "gone.yaml"], "There is no study file"),
        (["init", "--preset", "quik", "new"], "Did you mean 'quick'?"),
    ],
)
def test_user_error_prints_a_message_and_writes_no_file(tmp_path, arguments, message):
    result = run_subprocess(*arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_init_does_not_overwrite_a_study_file(tmp_path):
    assert run_subprocess("init", "mine", cwd=tmp_path).returncode == 0
    assert "responses" in run_subprocess("plan", "mine/study.yaml", cwd=tmp_path).stdout
    (tmp_path / "mine" / "study.yaml").write_text("edited")
    assert "already exists" in run_subprocess("init", "mine", cwd=tmp_path).stderr
    assert (tmp_path / "mine" / "study.yaml").read_text() == "edited"


@pytest.mark.parametrize("arguments", [["plan"], ["show", "entropy_grid"], ["run"]])
def test_finished_study_needs_no_torch_and_only_run_needs_dagster(finished_study, arguments):
    result = run_subprocess(*arguments, cwd=finished_study.path, flags=["-X", "importtime"])
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "polars" in imported
    assert not {"torch", "transformers", "huggingface_hub"} & imported
    assert ("dagster" in imported) == (arguments == ["run"])


def test_show_prints_the_table_that_load_returns(first_run):
    directory = first_run[0]
    table = directory.load("label_probabilities")
    assert (
        json.loads(directory.run_command("show", "--format", "json", "label_probabilities").output)
        == table.to_dicts()
    )
    rows = list(
        csv.DictReader(
            io.StringIO(directory.run_command("show", "--format", "csv", "label_probabilities").output)
        )
    )
    assert [json.loads(row["probabilities"]) for row in rows] == table["probabilities"].to_list()
    assert directory.run_command("show", "label_probabilities").output.endswith(f"{table.height} rows\n")


def test_csv_escapes_formulas():
    table = pl.DataFrame({"text": ["=1+1", " @x", "a=b"], "=score": [-1.5, 0.0, 2.0]})
    assert format_csv(table).splitlines() == ["text,'=score", "'=1+1,-1.5", "' @x,0.0", "a=b,2.0"]


def test_select_accepts_several_names_before_the_study_file():
    arguments = ["run", "--select", "probe", "icc_table", "study.yaml"]
    assert expand_select_option(arguments) == [
        "run",
        "--select",
        "probe",
        "--select",
        "icc_table",
        "study.yaml",
    ]


def test_sigint_stops_a_run_and_the_next_run_resumes(finished_study):
    finished_study.edit("study.yaml", "seeds: [0, 1]", "seeds: [5]")
    command = [sys.executable, "-m", "personascope", "run", "--select", "identity_scores"]
    # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=finished_study.path, text=True, preexec_fn=restore_sigint, **pipes
    ) as run:
        next(line for line in run.stdout if line.startswith("probe: computed 1"))
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stdout.read()
    assert run.returncode == 130
    computed = finished_study.run("--select", "identity_scores").computed
    assert "identity_scores" in computed
    assert "probe" not in computed
