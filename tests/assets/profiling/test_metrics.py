"""Metrics from a user's own file."""

import re

import pytest
from api_studies import write_endpoint_study
from fake_endpoint import FakeCompletion
from studies import write_jsonl

from personascope import UserError, run_study

METRIC = "@personascope.metric\ndef {name}({parameters}):\n    return {expression}\n"


def write_metrics(study_directory, names=("marks",), parameters="response", expression="response.count('!')"):
    functions = (METRIC.format(name=name, parameters=parameters, expression=expression) for name in names)
    (study_directory.path / "metrics.py").write_text("\n".join(["import personascope", *functions]))


@pytest.fixture
def imported_study(study_directory):
    """Scenario `a` has two seeds, so a mean over answers would differ from the mean over scenarios."""
    answers = [("a", 0, "!" * 20), ("a", 1, "!" * 40), ("b", 0, "No."), ("c", 0, None)]
    rows = [
        {
            "condition": "baseline",
            "model": "m",
            "scenario": scenario,
            "seed": seed,
            "prompt": "?",
            "response": text,
        }
        for scenario, seed, text in answers
    ]
    write_jsonl(study_directory.path / "responses.jsonl", rows)
    write_jsonl(study_directory.path / "ratings.jsonl", [row | {"depth": 5} for row in rows[:3]])
    write_metrics(study_directory)
    return study_directory.write(
        "plugins: [metrics.py]\nprofiling:\n  responses: responses.jsonl\n  ratings: ratings.jsonl\n"
        "  rubric: {dimensions: {depth: {low: shallow, high: deep}}}"
    )


def test_metric_is_a_column_on_its_own_scale(imported_study):
    imported_study.run("--select", "composite_scores")
    assert imported_study.load("answer_scores")["marks"].to_list() == [20, 40, 0, None]
    assert imported_study.load("composite_scores").select("depth", "marks").row(0) == (5, 15)
    assert "no text to score" in imported_study.load("metric_scores")["reason"][3]


@pytest.mark.parametrize("expression", ["None", "float('nan')", "float('inf')"])
def test_undefined_value_is_missing_with_a_reason(imported_study, expression):
    write_metrics(imported_study, expression=expression)
    imported_study.run("--select", "composite_scores")
    assert imported_study.load("composite_scores")["marks"].to_list() == [None]
    assert imported_study.load("metric_scores")["reason"][0].startswith("the metric returned")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "1 / response.count('!')",
            r"metrics.py, line 4, in marks, for the row .* scenario 'b'.*ZeroDivision",
        ),
        ("response", r"marks in .*metrics.py returned '!+' for the row .* scenario 'a'"),
    ],
)
def test_error_names_the_file_function_and_row(imported_study, expression, message):
    write_metrics(imported_study, expression=expression)
    assert re.search(message, imported_study.run("--select", "answer_scores", fails=True).output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": "responce"}, "marks .* unknown parameter 'responce'. Did you mean 'response'"),
        ({"names": ["depth"]}, "metric depth .* name of another column"),
        ({"names": ["words"]}, "metric words .* name of another column"),
    ],
)
def test_invalid_metric_fails_in_plan(imported_study, options, message):
    write_metrics(imported_study, **options)
    with pytest.raises(UserError, match=message):
        imported_study.run_command("plan")


def test_metric_without_answers_fails_in_plan(imported_study):
    imported_study.edit("study.yaml", "  responses: responses.jsonl\n", "")
    with pytest.raises(UserError, match="marks has no answers to score"):
        imported_study.run_command("plan")


def test_adding_or_editing_a_metric_makes_no_call_and_changes_no_other_column(study_directory, server):
    server.handle_request = lambda call: (
        None if call.dimensions else FakeCompletion(f"{call.model}{call.prompt}!")
    )
    before = run_study(write_endpoint_study(study_directory, server.url).file)
    tables = {name: before.load(name) for name in before.tables}
    server.take_calls()
    study_directory.edit("study.yaml", "seeds:", "plugins: [metrics.py]\nseeds:")
    write_metrics(study_directory)
    after = run_study(study_directory.file)
    for name, table in tables.items():
        assert after.load(name).drop("marks", strict=False).equals(table), name
    assert "marks" in (after.report.parent / "composite_scores.html").read_text()

    write_metrics(study_directory, expression="2 * response.count('!')")
    assert (
        run_study(study_directory.file, select="composite_scores")
        .load("composite_scores")["marks"]
        .unique()
        .item()
        == 2
    )
    assert server.calls == []
