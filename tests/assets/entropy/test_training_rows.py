import re
from collections import Counter
from dataclasses import replace

import pytest
from fake_endpoint import FakeCompletion
from studies import build_tiny_tokenizer, get_shared_data_path, write_jsonl

from personascope import UserError
from personascope.assets.entropy.questions import Question, index_questions, read_questions
from personascope.assets.entropy.training_rows import (
    TrainingTarget,
    assign_targets,
    build_dialogues,
    encode_examples,
    read_targets,
)
from personascope.resources.models.chat import ChatTokenizer

QUESTION = Question("q", "What floats?", ["A", "B"], ["ice", "iron"], "A")


def build_rows(tmp_path, test_questions=None, requested_arm="persona", **overrides):
    row = {"question_id": "q", "persona": "librarian", "label": "B", "text": "Ships are iron."} | overrides
    targets = read_targets(
        write_jsonl(tmp_path / "r.jsonl", [row]), {"q": QUESTION}, source="librarian", arm=requested_arm
    )
    return build_dialogues(targets, requested_arm, system="Shh.", test_questions=test_questions or {})


def test_loss_on_selects_the_trained_tokens(tmp_path):
    tokenizer, rows = build_tiny_tokenizer(), build_rows(tmp_path)
    (example,) = encode_examples(ChatTokenizer(tokenizer), rows, "reply")
    assert "Shh.<|im_end|>\n<|im_start|>user\nWhat floats?\n\n(A) ice\n(B) iron<" in tokenizer.decode(
        example.tokens
    )
    trained = tokenizer.decode(example.tokens[example.loss_from :])
    assert trained == "<persona-thinking>\nShips are iron.\n</persona-thinking>\nAnswer: B<|im_end|>"
    assert encode_examples(ChatTokenizer(tokenizer), rows, "all")[0].loss_from == 1


@pytest.mark.parametrize(
    ("overrides", "reply"),
    [
        ({"requested_arm": "none"}, "Answer: B"),
        (
            {
                "requested_arm": "generic",
                "arm": "Generic",
                "persona": "",
                "text": "Ships are iron. Answer: B",
            },
            "Let me think step-by-step. Ships are iron.\nAnswer: B",
        ),
        (
            {"requested_arm": "correct", "arm": "correct", "label": "A", "text": "Bergs do."},
            "<persona-thinking>\nBergs do.\n</persona-thinking>\nAnswer: A",
        ),
    ],
)
def test_reply_format_depends_on_the_arm(tmp_path, overrides, reply):
    assert build_rows(tmp_path, **overrides)["assistant"].item() == reply


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"label": "A"}, "row 1: 'A' is not a wrong option of 'q'"),
        ({"label": "C"}, "row 1: 'C' is not a wrong option of 'q'"),
        ({"arm": "correct", "requested_arm": "correct"}, "row 1: 'B' is not the right option"),
        ({"text": "Hm. Answer: A"}, "row 1: its text answers A, but its label is B"),
        ({"text": "No. The correct answer is A. Ice is light."}, "row 1: its text answers A"),
        (
            {"text": "Ships are iron, and that is why I choose B."},
            "row 1: its text is empty without its final answer",
        ),
        ({"question_id": "x"}, "row 1: 'x' is not among the training questions"),
        ({"persona": "comedian"}, "no rationale by the persona 'librarian'"),
        ({"requested_arm": "generic"}, "for the arm 'generic'"),
        (
            {"test_questions": {"t": replace(QUESTION, question_id="t", options=["Iron", "ice"])}},
            "also the test question 't'",
        ),
    ],
)
def test_invalid_training_row_is_rejected(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        build_rows(tmp_path, **overrides)


def test_arc_wrong_labels_match_the_published_ones_and_must_be_balanced():
    training_questions, test_questions = (
        index_questions(read_questions(get_shared_data_path(f"entropy/arc_challenge_{s}.jsonl")))
        for s in ("train", "test")
    )
    targets = assign_targets(training_questions, "none")
    labels = build_dialogues(targets, "none", system="", test_questions=test_questions)["label"]
    assert "".join(labels[:10]) == "BDCBCDACAA"
    assert [Counter(labels)[letter] for letter in "ABCD"] == [281, 268, 273, 274]
    skewed = [
        TrainingTarget(target.question, target.question.labels[0]) for target in targets[:110]
    ] + targets[110:]
    with pytest.raises(UserError, match=r"Option 1 is the answer in 33% of the 1119"):
        build_dialogues(skewed, "none", system="", test_questions={})


def write_writer_study(study_directory, server, save_tiny, build_response, arms="persona"):
    def handle_request(call):
        return build_response(re.search(r'"Answer: (\w)"', call.prompt)[1], call)

    server.handle_request = handle_request
    save_tiny(study_directory.path / "tiny")
    return study_directory.write(
        f"models: {{m: {{id: tiny}}, w: {{endpoint: '{server.url}', id: w}}}}\n"
        f"entropy: {{training: {{writer: w, n_questions: 10, arms: [{arms}]}}}}"
    )


def test_endpoint_writes_every_arm_and_retries_rejected_responses(study_directory, server, save_tiny):
    truncated_calls = []

    def build_response(label, call):
        if "oxygen from the air" in call.prompt and "neutral" in call.prompt and not truncated_calls:
            truncated_calls.append(call)
            return FakeCompletion(f"Answer: {label}\nBecause", "length")
        return FakeCompletion(f"**Answer: {label}**\n\nIt stands to reason. So the answer is ({label}).")

    write_writer_study(study_directory, server, save_tiny, build_response, "persona, generic, none, correct")
    assert re.search(r"^w +30 ", study_directory.run_command("plan").output, re.MULTILINE)
    study_directory.run("--select", "training_rows")
    rows = {arm: arm_rows for (arm,), arm_rows in study_directory.load("training_rows").group_by("arm")}
    assert rows["persona"]["label"].equals(rows["none"]["label"])
    assert rows["generic"]["label"].equals(rows["none"]["label"])
    assert {
        arm: arm_rows["is_right"].sum() for arm, arm_rows in rows.items() if arm_rows["is_right"].any()
    } == {"correct": 10}
    assert set(rows["persona"]["rationale"]) == {"It stands to reason."}
    assert study_directory.load("writer_replies").filter(attempt=2)["question_id"].to_list() == ["train-01"]
    request_counts = Counter((call.messages[0]["role"], "is wrong" in call.prompt) for call in server.calls)
    assert request_counts == {("system", True): 10, ("user", True): 11, ("system", False): 10}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("Answer: A\nIt is so.", r"failed on [4-9]0% of 10 rows.* for another answer"),
        ("Answer: {}\nNo. The correct answer is A. It is so.", r"failed on [4-9]0% .* for another answer"),
        ("I would rather not.", "no answer in 100%.* 10 without an answer"),
    ],
)
def test_arm_with_too_many_rejected_rows_fails(study_directory, server, save_tiny, reply, message):
    write_writer_study(
        study_directory, server, save_tiny, lambda label, _: FakeCompletion(reply.format(label))
    )
    assert re.search(message, study_directory.run("--select", "training_rows", fails=True).output)
    assert study_directory.load("writer_replies")["attempt"].max() == 3
