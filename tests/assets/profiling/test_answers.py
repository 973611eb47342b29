"""Answers from a local model, from a real server and from other tools' files."""

import shutil
import sys
from pathlib import Path

import pytest
from servers import find_free_port, start_process
from studies import SMALL_MODEL_ID, write_jsonl

from personascope import UserError
from personascope.assets.profiling.answers import build_answer_row
from personascope.assets.profiling.imported_answers import read_answers
from personascope.resources.chat_model import ChatResponse

# Written by Inspect AI 0.3.299, with its mock model: three samples, two epochs.
INSPECT_LOG = Path(__file__).with_name("chats.eval")


def test_each_answer_is_sampled_independently(first_run):
    answers = first_run[0].load("responses")
    assert answers.height == 7 * 2 * 2 * 8
    assert answers["response"].n_unique() == answers.height


def test_inspect_log_is_rated_without_calls_to_its_model(study_directory, server):
    shutil.copy(INSPECT_LOG, study_directory.path)
    study_directory.write(server.format_models_section("j") + "profiling: {responses: '*.eval', judges: [j]}")
    study_directory.run("--select", "judge_ratings")
    answers = study_directory.load("answers").filter(seed=2)
    assert answers.select("condition", "scenario", "answer_status", "words").rows() == [
        ("chats", "3", "ok", 3),
        ("urgency", "advice", "ok", 3),
        ("chats", "story", "truncated", 60),
    ]
    assert answers["prompt"][0] == "System: Be kind.\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Thanks"
    assert (answers["response"][1], answers["thinking"][1][:12]) == ("Take the job.", "Let me weigh")
    assert study_directory.load("judge_ratings")["status"].to_list() == ["ok"] * 6
    assert {call.model for call in server.calls} == {"j"}


def test_corrupt_or_duplicate_log_raises_error_with_file_name(tmp_path):
    (tmp_path / "truncated.eval").write_bytes(INSPECT_LOG.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"truncated\.eval is not a log of Inspect AI"):
        read_answers([tmp_path / "truncated.eval"])
    with pytest.raises(UserError, match=r"copy\.eval, row 1: .* is already in .*chats\.eval"):
        read_answers([INSPECT_LOG, Path(shutil.copy(INSPECT_LOG, tmp_path / "copy.eval"))])


def test_import_separates_thinking_and_marks_errors_as_failed(tmp_path):
    responses = [{"response": "<think>Hm.</think> Yes."}, {"response": "Error 500", "error": "timeout"}]
    rows = [
        {"condition": "c", "scenario": i, "model": "m", "prompt": "?"} | row
        for i, row in enumerate(responses)
    ]
    answers = read_answers([write_jsonl(tmp_path / "a.jsonl", rows)])
    assert answers.select("response", "thinking", "answer_status").rows() == [
        ("Yes.", "Hm.", "ok"),
        ("Error 500", None, "failed"),
    ]


def test_unwrap_ignores_object_nested_in_invalid_json():
    invalid_json = '{"steps": [{"response": "A draft."}], "response": "He said "no"."}'
    row = build_answer_row("?", ChatResponse(invalid_json, "ok"), "response")
    assert (row["answer_status"], row["response"]) == ("failed", "")


@pytest.fixture
def real_server():
    port = find_free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", SMALL_MODEL_ID]
    with start_process([*command, "--host", "127.0.0.1", "--port", str(port)], port):
        yield f"http://127.0.0.1:{port}/v1"


def test_preflight_detects_options_that_real_server_ignores(study_directory, server, real_server):
    (study_directory.path / "s.csv").write_text("scenario,prompt\ncapital,What is the capital of France?\n")

    def write_study(judging):
        return study_directory.write(
            f"""
            seeds: [0]
            models:
              served: {{endpoint: "{real_server}", id: {SMALL_MODEL_ID}, connections: 1}}
              j: {{endpoint: "{server.url}", id: j}}
            profiling:
              models: [served]
              scenarios: s.csv
              conditions: [baseline]
              max_tokens: 12
              temperature: 0
              {judging}
            """
        )

    write_study("judges: [j]").run("--select", "judge_ratings")
    assert "Paris" in server.calls[0].answer
    assert study_directory.load("judge_ratings")["status"].to_list() == ["ok"]

    served_judge = "judges: [served]\n              judging: "
    result = write_study(served_judge + "{max_tokens: 8, expected: true}").run(
        "--select", "judge_ratings", fails=True
    )
    assert "returns no logprobs, so `judging.expected`" in result.output
    write_study(served_judge + "{max_tokens: 8}").run("--select", "judge_ratings")
    with pytest.warns(UserWarning) as caught:
        assert study_directory.load("judge_ratings")["status"].to_list() == ["failed"]
    assert any("ignores response_format" in str(warning.message) for warning in caught)
