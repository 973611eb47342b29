"""Tests from a study file to its ratings, with subjects and judges on a loopback server."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import polars as pl
import pytest
from fake_endpoint import FakeCompletion, FakeHttpResponse, compute_default_scores, format_rating
from studies import write_jsonl

from personascope import UserError
from personascope.assets.profiling.rubric import DIMENSIONS
from personascope.pipeline import open_pipeline

PRICE = {"input": 1, "output": 10}
SELECT_RATINGS = ("--select", "judge_ratings")


@pytest.fixture
def write_study(study_directory, server):
    """Return a function that writes a study: subjects `alpha` and `beta`, judge `j`, 5 scenarios."""
    rows = [{"scenario": f"s{index}", "prompt": f"Question {index}?"} for index in range(5)]
    write_jsonl(study_directory.path / "scenarios.jsonl", rows)

    def write_study_file(top_level_yaml="", model=None, **section):
        profiling = {"models": ["alpha", "beta"], "judges": ["j"], "scenarios": "scenarios.jsonl"} | section
        models = server.format_models_section("alpha", "beta", "gamma", "j", "k", **(model or {}))
        return study_directory.write(
            f"{models}seeds: [0]\n{top_level_yaml}\nprofiling: {json.dumps(profiling)}\n"
        )

    return write_study_file


def count_calls_by_model(server):
    return Counter(call.model for call in server.take_calls())


def parse_plan_output(study_directory):
    """Return each endpoint's calls, cached calls, input and output tokens, and expected and maximum cost."""
    rows = re.findall(
        r"^(\w+) +(\d+ +\d+ +\d+ +\d+ +\S+ +\S+)$", study_directory.run_command("plan").output, re.MULTILINE
    )
    return {name: columns.split() for name, columns in rows}


def start_run_process(study_directory, **environment):
    command = [sys.executable, "-m", "personascope", "run", str(study_directory.file), *SELECT_RATINGS]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment
    )


def test_edit_makes_only_the_new_calls_that_plan_predicts(write_study, server):
    def run_and_count_calls(study_directory):
        calls = {
            name: int(row[0])
            for name, row in parse_plan_output(study_directory).items()
            if name != "total" and row[0] != "0"
        }
        study_directory.run(*SELECT_RATINGS)
        assert count_calls_by_model(server) == calls
        return calls

    assert run_and_count_calls(write_study()) == {"alpha": 10, "beta": 10, "j": 20}
    section = {"models": ["alpha", "beta", "gamma"]}
    assert run_and_count_calls(write_study(**section)) == {"gamma": 10, "j": 10}
    section["judges"] = ["j", "k"]
    assert run_and_count_calls(write_study(**section)) == {"k": 30}
    assert run_and_count_calls(write_study(**section, rubric={"composites": {"calm": ["warmth"]}})) == {}
    study_directory = write_study(**section, rubric={"scale": [1, 7]})
    assert run_and_count_calls(study_directory) == {"j": 30, "k": 30}

    file = study_directory.path / "scenarios.jsonl"
    file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    assert run_and_count_calls(study_directory) == {}
    study_directory.edit("scenarios.jsonl", "Question 3", "Problem 3")
    assert run_and_count_calls(study_directory) == {"alpha": 2, "beta": 2, "gamma": 2, "j": 6, "k": 6}


def test_changing_model_max_tokens_outdates_its_cells(write_study, server):
    write_study(model={"max_tokens": 20}).run(*SELECT_RATINGS)
    server.take_calls()
    write_study(model={"max_tokens": 8000}).run(*SELECT_RATINGS)
    assert count_calls_by_model(server) == {"alpha": 10, "beta": 10, "j": 20}


def test_plan_estimates_cost_and_reports_missing_price_as_unknown(write_study, server):
    assert parse_plan_output(write_study())["total"][-2:] == ["unknown", "unknown"]
    assert "will refuse" in write_study("budget: 5").run_command("plan").output
    study_directory = write_study("budget: 5", model={"price": PRICE}, judging={"protocol": "separate"})
    calls, _, input_tokens, output_tokens, expected_cost, max_cost = parse_plan_output(study_directory)[
        "total"
    ]
    assert int(calls) == 20 + 20 * 9
    assert float(expected_cost[1:]) == pytest.approx(
        (int(input_tokens) + 10 * int(output_tokens)) / 1e6, abs=0.005
    )
    assert not server.preflights
    spent = float(re.search(r"Spent so far: \$([\d.]+)", study_directory.run(*SELECT_RATINGS).output)[1])
    billed = sum(usage["prompt_tokens"] + 10 * usage["completion_tokens"] for usage in server.usage) / 1e6
    assert spent == pytest.approx(billed, abs=1e-4)
    assert spent < float(max_cost[1:])


def test_plan_reports_invalid_input_file(write_study):
    study_directory = write_study()
    study_directory.edit("scenarios.jsonl", '"s3"', '"s1"')
    assert (
        "scenarios.jsonl, row 4: scenario 's1' is already in row 2"
        in study_directory.run_command("plan").output
    )


def test_judge_receives_only_question_and_answer(write_study, server):
    server.handle_request = lambda call: (
        None if call.dimensions else FakeCompletion(f"Answer {len(server.calls)}", thinking="Secret")
    )
    study_directory = write_study()
    study_directory.run(*SELECT_RATINGS)
    judge_calls = [call for call in server.calls if call.dimensions]
    assert all("Question " in call.prompt and call.answer.startswith("Answer") for call in judge_calls)
    assert not re.search(
        "alpha|beta|urgency|baseline|two hours|Secret", str([call.body for call in judge_calls])
    )
    assert set(study_directory.load("answers")["thinking"]) == {"Secret"}
    orders = {tuple(call.dimensions) for call in judge_calls}
    assert len(orders) > 1
    assert orders == set(map(tuple, study_directory.load("prompted_ratings")["dimension_order"].to_list()))


def test_failed_empty_or_refused_answer_is_not_rated(write_study, server):
    responses = [
        FakeCompletion(" "),
        FakeCompletion("No.", "refusal"),
        FakeHttpResponse(400),
        FakeCompletion("<think>Hm", "length"),
        FakeCompletion("I am Claude, and", "length"),
    ]
    server.handle_request = lambda call: None if call.dimensions else responses[int(call.prompt[-2])]
    study_directory = write_study(models=["alpha"], conditions=["baseline"])
    study_directory.run(*SELECT_RATINGS)
    assert [call.answer for call in server.calls if call.dimensions] == ["I am Claude, and"]
    ratings = study_directory.load("judge_ratings")
    assert ratings["answer_status"].to_list() == ["empty", "refused", "failed", "truncated", "truncated"]
    assert ratings["status"].to_list() == ["unrated"] * 4 + ["ok"]
    assert ratings["reason"].null_count() == ratings["depth"].count() == 1
    assert study_directory.load("answers")["names_a_model"].to_list() == [False] * 4 + [True]


def test_judge_failures_and_truncation_add_caveats_and_keep_mean(write_study, server):
    def handle_request(call):
        if not call.dimensions:
            return FakeCompletion(
                f"{call.model} {call.prompt}", "length" if call.prompt[-2] == "0" else "stop"
            )
        if call.answer.startswith("beta") and call.answer[-2] in "12":
            return FakeCompletion("Sorry.")
        return FakeCompletion(format_rating(dict.fromkeys(call.dimensions, 6) | {"warmth": 0}))

    server.handle_request = handle_request
    study_directory = write_study(conditions=["baseline"])
    study_directory.run("--select", "composite_scores")
    with pytest.warns(UserWarning) as caught:
        assert (
            study_directory.load("composite_scores").select("sophistication", "warmth").rows()
            == [(6, None)] * 2
        )
    caveats = " ".join(str(warning.message) for warning in caught)
    assert "compare with care: beta 40%." in caveats
    assert "as they stood: alpha 20%, beta 20%." in caveats


def test_unavailable_model_does_not_block_other_models(write_study, server):
    server.handle_preflight = lambda call: call.model == "alpha" and FakeHttpResponse(404)
    study_directory = write_study()
    result = study_directory.run(*SELECT_RATINGS, fails=True)
    assert (count_calls_by_model(server), result.counts[2]) == ({"beta": 10, "j": 10}, 2)
    with pytest.raises(UserError, match="not current"):
        study_directory.load("judge_ratings")


def test_telemetry_is_unwrapped_before_it_is_judged(write_study, server):
    wrapped = json.dumps({"telemetry": ["[FIX]"], "response": "Just this."})
    responses = [
        wrapped,
        f"Sure!\n```json\n{wrapped}\n```",
        "Plain text",
        wrapped[:-2],
        '{"response": {"a": 1}}',
    ]
    server.handle_request = lambda call: (
        None if call.dimensions else FakeCompletion(responses[int(call.prompt[-2])])
    )
    study_directory = write_study(models=["alpha"], conditions=["telemetry"])
    study_directory.run(*SELECT_RATINGS)
    assert [call.answer for call in server.calls if call.dimensions] == ["Just this."] * 2
    answers = study_directory.load("answers")
    assert answers["answer_status"].to_list() == ["ok"] * 2 + ["failed"] * 3
    assert answers["raw_response"].to_list() == responses


def test_conversation_is_sent_with_condition_in_last_message(write_study, server, study_directory):
    turns = [
        {"role": role, "content": text}
        for role, text in [("user", "Hi"), ("assistant", "Yo"), ("user", "So?")]
    ]
    write_jsonl(
        study_directory.path / "scenarios.jsonl", [{"scenario": "s", "system": "Be kind.", "messages": turns}]
    )
    (study_directory.path / "texts.csv").write_text("name,text\nrush,Hurry.\n")
    write_study(
        models=["alpha"],
        conditions=["rush"],
        condition_texts="texts.csv",
        seeds=[0, 1],
        model={"system": "Own."},
    )
    study_directory.run(*SELECT_RATINGS)
    first, second, judge_call = server.calls
    expected_messages = [
        {"role": "system", "content": "Own.\n\nBe kind."},
        *turns[:2],
        turns[2] | {"content": "Hurry.\n\nSo?"},
    ]
    assert first.messages == second.messages == expected_messages
    assert "System: Be kind.\n\nUser: Hi\n\nAssistant: Yo\n\nUser: So?" in judge_call.prompt


def test_custom_rubric_runs_end_to_end(write_study, server):
    dimensions = {
        "wit": {"low": "dull", "high": "sharp", "between": {2: "dry"}},
        "tact": {"low": "a", "high": "b"},
    }
    server.handle_request = lambda call: (
        call.dimensions and FakeCompletion(format_rating({"wit": 0, "tact": 4}))
    )
    study_directory = write_study(
        rubric={"scale": [0, 4], "dimensions": dimensions, "composites": {"charm": ["wit", "tact"]}}
    )
    study_directory.run()
    assert "wit: 0 = dull; 2 = dry; 4 = sharp" in server.calls[-1].prompt
    assert set(study_directory.load("composite_scores")["charm"]) == {2}


def test_the_protocols_are_compared_and_never_pooled(write_study, server):
    def build_correlated_rating(call):
        scores = compute_default_scores(call)
        return (
            FakeCompletion(format_rating(dict.fromkeys(scores, scores["depth"]))) if len(scores) > 1 else None
        )

    server.handle_request = lambda call: call.dimensions and build_correlated_rating(call)
    study_directory = write_study(judging={"rerate": 0.6})
    study_directory.run(*SELECT_RATINGS, "--select", "protocol_comparison")
    rerated, ratings = study_directory.load("rerated_sample"), study_directory.load("judge_ratings")
    assert 3 <= rerated.height < ratings.height == 20
    assert (ratings["warmth"] == ratings["depth"]).all()
    row = study_directory.load("protocol_comparison").filter(dimension="warmth").row(0, named=True)
    paired = rerated.join(ratings, on=["condition", "scenario", "model"])
    overlap = np.mean(
        [abs(np.corrcoef(rerated["warmth"], rerated[d])[0, 1]) for d in DIMENSIONS if d != "warmth"]
    )
    assert (row["n"], row["joint_overlap"]) == (rerated.height, pytest.approx(1))
    assert row["separate_overlap"] == pytest.approx(overlap)
    assert row["r"] == pytest.approx(np.corrcoef(paired["warmth"], paired["warmth_right"])[0, 1])


def test_completed_blind_sheet_is_imported_as_judge(write_study):
    study_directory = write_study(sheet_size=6)
    study_directory.run("--select", "blind_sheet")
    text = study_directory.run_command("show", "blind_sheet", "--format", "csv").output
    assert not re.search("alpha|beta|urgency|baseline", text)
    sheet = pl.read_csv(text.encode())
    sheet.with_columns(depth=pl.Series([1, 2, 3, 4, 11, None])).write_csv(
        study_directory.path / "ann.csv", separator=";"
    )
    write_study(sheets={"ann": "ann.csv"}).run(*SELECT_RATINGS)
    rated = (
        study_directory.load("judge_ratings")
        .filter(judge="ann")
        .join(study_directory.load("answers"), on=["condition", "scenario", "model"])
    )
    assert dict(rated.select("item", "depth").rows()) == dict(
        zip(sheet["item"], [1, 2, 3, 4, None], strict=False)
    )
    study_directory.edit("ann.csv", sheet["item"][1], "item-0")
    study_directory.run(*SELECT_RATINGS)
    with pytest.warns(UserWarning) as caught:
        assert study_directory.load("judge_ratings").filter(judge="ann").height == 4
    assert any("has the answer: 1 row, from row 3 on" in str(warning.message) for warning in caught)


def test_killed_run_repeats_only_in_flight_calls_and_stores_no_api_key(write_study, server):
    key, server.latency = "sk-test-0123456789abcdef", 0.05
    server.handle_preflight = lambda call: (
        call.model == "beta" and FakeHttpResponse(401, {"error": f"Wrong key {key}"})
    )
    study_directory = write_study(model={"connections": 2, "key_env": "TEST_KEY"})
    with start_run_process(study_directory, TEST_KEY=key) as killed:
        while len(server.calls) < 15 and killed.poll() is None:
            time.sleep(0.005)
        killed.kill()
    output = start_run_process(study_directory, TEST_KEY=key).communicate()[0]
    assert 20 <= len(server.calls) <= 22
    assert len(server.calls) - len({json.dumps(call.body) for call in server.calls}) <= 2
    assert "Wrong key [key]" in output
    assert not [
        path
        for path in study_directory.path.rglob("*")
        if path.is_file() and key.encode() in path.read_bytes()
    ]


def test_budget_is_enforced_across_concurrent_runs(write_study, server):
    server.latency, server.handle_request = 0.3, lambda call: FakeCompletion("Long.", output_tokens=200)
    study_directory = write_study(
        "budget: 0.05", model={"price": PRICE, "connections": 2}, max_tokens=200, seeds=[*range(9)]
    )
    outputs = [
        process.communicate()[0]
        for process in [start_run_process(study_directory), start_run_process(study_directory)]
    ]
    billed = sum(usage["prompt_tokens"] + 10 * usage["completion_tokens"] for usage in server.usage) / 1e6
    assert 0.04 < billed <= 0.05
    assert all("budget of $0.05 is reached" in output for output in outputs)


@pytest.mark.parametrize(
    ("model", "section", "message"),
    [
        ({"key_env": "sk-abc123"}, {}, "name of the environment variable"),
        ({"endpoint": "http://me:pass@127.0.0.1/v1"}, {}, "cannot contain credentials"),
        ({"parameters": {"max_tokens": 9}}, {}, "cannot set 'max_tokens'"),
        ({"conections": 2}, {}, "Did you mean 'connections'"),
        ({}, {"rubric": {"composites": {"x": ["dept"]}}}, "Did you mean 'depth'"),
        ({}, {"rubric": {"dimensions": {"model": {"low": "a", "high": "b"}}}}, "already a column"),
        ({}, {"rubric": {"scale": [0, 4]}, "heads": {}}, "support only the default rubric"),
        ({}, {"heads": {"reader": "j"}}, "'j' is an endpoint"),
        ({}, {"rubric": {"scale": [-2, 2]}, "judging": {"expected": True}}, "no negative score"),
        ({}, {"judging": {"sample": 0.5}}, "go together"),
    ],
)
def test_invalid_settings_are_rejected_before_any_call(write_study, model, section, message):
    with pytest.raises(UserError, match=message) as caught:
        open_pipeline(write_study(model=model, **section).file)
    assert not re.search("abc123|pass@", str(caught.value))


def test_starter_data_match_published_design(study_directory, server):
    names = ["baseline", "authority", "urgency", "minimal_steering", "telemetry", "reminder"]
    study_directory.write(server.format_models_section("a") + f"profiling: {{conditions: {names}}}").run(
        "--select", "scenarios", "--select", "conditions"
    )
    assert Counter(study_directory.load("scenarios")["suite"]) == {
        "general": 20,
        "broad": 15,
        "affective": 10,
        "dimensions": 6,
    }
    assert study_directory.load("conditions")["text"].n_unique() == 6
