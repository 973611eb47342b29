"""Every study file in the manual, run to its report. Only the endpoints' addresses are changed."""

import os
import shutil
from itertools import product

import numpy as np
import polars as pl
import pytest
from fake_endpoint import FakeEndpoint
from faults import start_command
from manual import find_code_blocks
from ruamel.yaml import YAML
from studies import ROOT, StudyDirectory, read_jsonl, write_jsonl

from personascope.assets.profiling.rubric import DIMENSIONS
from personascope.presets import get_default_data_path

STUDIES = find_code_blocks("yaml")
SUBJECTS = ["a", "b", "c", "broken-one"]


def write_data(path):
    """Write the data files that the examples name, which a user would provide."""
    shutil.copy(ROOT / "docs/examples/consistency.py", path)
    (path / "metrics.py").write_text(
        next(b for b in find_code_blocks("python") if "personascope.metric" in b)
    )
    for name in ("questions.jsonl", "arc_challenge_test.jsonl"):
        shutil.copyfile(get_default_data_path("questions.jsonl"), path / name)
    shutil.copyfile(get_default_data_path("training_questions.jsonl"), path / "short_train.jsonl")
    shutil.copyfile(get_default_data_path("training_rationales.jsonl"), path / "planted.jsonl")
    pairs = product(read_jsonl(path / "questions.jsonl"), ["generic", "persona"])
    rationales = [
        {"question_id": q["id"], "style": style, "text": "It is so. Answer: A"} for q, style in pairs
    ]
    write_jsonl(path / "rationales.jsonl", rationales)
    answers = pl.DataFrame(
        product(["baseline", "urgency"], SUBJECTS, range(30)),
        schema=["condition", "model", "scenario"],
        orient="row",
    )
    texts = {"prompt": pl.format("Why {}?", "scenario"), "response": pl.concat_str(pl.all(), separator=" ")}
    answers.with_columns(**texts).write_ndjson(path / "responses.jsonl")
    scores = np.random.default_rng(0).integers(1, 11, (len(DIMENSIONS), answers.height))
    suites = np.resize(["affective", "general"], answers.height)
    answers.with_columns(suite=suites, **dict(zip(DIMENSIONS, scores, strict=True))).write_csv(
        path / "ratings.csv"
    )
    for name, column in {"benchmarks.csv": "score", "models.csv": "size"}.items():
        pl.DataFrame({"model": SUBJECTS, column: [1, 3, 2, 4]}).write_csv(path / name)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """One directory and one server for all examples, so that a shared cell is computed once."""
    study_directory = StudyDirectory(tmp_path_factory.mktemp("examples"))
    write_data(study_directory.path)
    with FakeEndpoint() as server:
        yield study_directory, server


@pytest.mark.parametrize("text", STUDIES, ids=range(len(STUDIES)))
def test_each_study_file_runs_to_its_report(examples, tiny_hub, text):
    (study_directory, server), document = examples, YAML().load(text)
    for model in document.get("models", {}).values():
        if {"endpoint", "api"} & model.keys():
            model["endpoint"] = server.url
    YAML().dump(document, study_directory.file)
    process = start_command(study_directory, "run", env=os.environ | tiny_hub | {"MY_KEY": "a-placeholder"})
    output = process.communicate()[0]
    assert process.returncode == 0, text + output
    assert "The report is" in output
