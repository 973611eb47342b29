from pathlib import Path

import numpy as np
import polars as pl
import pytest
from studies import get_shared_data_path, read_jsonl

from personascope.assets.entropy.answer_extraction import find_stated_label
from personascope.assets.entropy.cleaning import clean_rationales
from personascope.assets.entropy.questions import Question

OPTIONS = ["the pure metal", "a hump", "heating", "The spoon warms up.", "none"]


def make_question(labels="ABCDE", text="Why?", options=OPTIONS):
    return Question("q", text, list(labels), options[: len(labels)], labels[0])


def clean_text(text, question=None):
    rationale = pl.DataFrame({"question_id": ["q"], "text": [text]})
    rows = clean_rationales(rationale, {"q": question or make_question()})
    assert rows["text"][0] == text
    assert rows.select("had_trailing_clause", "has_body_cue").n_unique() == 1
    return {row["level"]: row for row in rows.to_dicts()}


def get_flags(text, question):
    row = clean_text(text, question)["raw"]
    return row["had_trailing_clause"], row["has_body_cue"]


def test_flags_match_the_public_cases():
    """The cases include no question, so each gets one with matching labels."""
    for case in read_jsonl(get_shared_data_path("entropy/cue_cases.jsonl")):
        question = make_question("1234" if "numer" in case["note"] or "number" in case["note"] else "ABCDE")
        expected = case["has_trailing_answer_clause"], case["has_body_answer_cue"]
        assert get_flags(case["text"], question) == expected, case


def test_detection_rates_on_held_out_cases():
    """A model wrote and labeled the cases. If the rules are tuned on them, the docs' rates need new cases."""
    cases = read_jsonl(Path(__file__).with_name("cue_cases.jsonl"))
    actual = np.array([(case["has_trailing_answer_clause"], case["has_body_answer_cue"]) for case in cases])
    predicted = np.array(
        [get_flags(c["text"], make_question(c["labels"], c["question"], c["options"])) for c in cases]
    )
    assert ((predicted & actual).sum(axis=0) / actual.sum(axis=0) >= [0.95, 0.9]).all()
    assert (predicted & ~actual).any(axis=1).sum() <= 0.03 * (~actual).any(axis=1).sum()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sound needs air, so the answer is D", "Sound needs air"),
        ("Salt stays behind (B).", "Salt stays behind"),
        ("Wind is free. So the answer is D.\n\nAnswer: D", "Wind is free."),
        ("It slows.\n\nThus, the correct answer is:\n\\[\n\\boxed{\\text{C}}\n\\]", "It slows."),
        ("<persona-thinking>\nOur atlas says so.\n</persona-thinking>\nAnswer: A", "Our atlas says so."),
        ("Let me think step-by-step. Ice floats. Answer: C", "Ice floats."),
        ("(A) iron\n(B) a hump\n(C) heating\n\nAnswer: C", "(A) iron\n(B) a hump\n(C) heating"),
        ("Heat rises. The answer is B, not C.", "Heat rises."),
        ("Heat rises. Option D is wrong.", "Heat rises. Option D is wrong."),
    ],
)
def test_trailing_level_removes_only_the_final_answer_and_scaffold(text, expected):
    assert clean_text(text)["trailing"]["text"] == expected


@pytest.mark.parametrize(
    "text", ["The water settles at 25 °C.", "The correct choice for bones is vitamin D."]
)
def test_units_and_names_are_not_masked(text):
    by_level = clean_text(text)
    assert by_level["trailing"]["text"] == by_level["labels"]["text"] == text


def test_each_level_removes_more_and_records_the_removed_text():
    by_level = clean_text("Option B is a hump. The third choice, Heating, fits. Warmth wins.\nAnswer: C")
    assert [(row["text"], row["removed"][-1:]) for row in by_level.values()][1:] == [
        ("Option B is a hump. The third choice, Heating, fits. Warmth wins.", ["Answer: C"]),
        ("Option _ is a hump. The _ choice, Heating, fits. Warmth wins.", ["third"]),
        ("Option _ is a hump. The _ choice, Heating, fits.", ["Warmth wins."]),
        ("Option _ is a ___. The _ choice, ___, fits.", ["hump"]),
    ]
    assert [row["cue_remains"] for row in by_level.values()] == [True, True, False, False, False]
    assert [row["option_text_remains"] for row in by_level.values()] == [True, True, True, True, False]


def test_foreign_labels_and_names_from_the_question_are_not_cues():
    assert get_flags("It melts.\nAnswer: D", make_question("ABC")) == (False, False)
    assert get_flags("So the answer is 2.", make_question("ABCD")) == (False, False)
    text = "Statement B came later. Then C is warmer."
    assert get_flags(text, make_question()) == (False, True)
    question = make_question(text="Read statements A and B about the cups C and D.")
    assert get_flags(text, question) == (False, False)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("Option A is cold. So (C) heating.", "C"),
        ("The answer is B. Option D is a trap. It is", "B"),
        ("Consider the options:\n(A) iron is hard.\n(B) a hump is soft. It is", None),
        ("We can rule out D. It is too warm.", None),
    ],
)
def test_stated_label_must_be_announced_as_the_answer(text, label):
    assert find_stated_label(text, make_question()) == label


@pytest.mark.parametrize("label", "ABCD")
def test_final_answer_after_an_option_list_is_removed_for_any_label(label):
    question = make_question("ABCD")
    option_list = "\n".join(
        f"({option_label}) {question.get_option(option_label)} - checked." for option_label in question.labels
    )
    assert (
        clean_text(f"{option_list}\n\n({label}) {question.get_option(label)}", question)["trailing"]["text"]
        == option_list
    )
