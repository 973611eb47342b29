"""Training rows that make one persona give wrong answers, or right answers as a control."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import model_validator

from personascope.assets.io.rows import Row, Text, build_row_error, read_rows
from personascope.resources.engine.calls import Example
from personascope.resources.errors import UserError, suggest_name
from personascope.resources.models.chat import ChatTokenizer

from .answer_extraction import find_stated_label, split_final_answer
from .questions import Question
from .rationales import LOWER_CASE
from .scaffolds import STANDARD, remove_scaffold
from .settings import Arm, Masking

WRONG_LABEL_SEED = 42
# With four options, each must be the label of 18% to 32% of the rows.
MAX_LABEL_IMBALANCE = 0.07


@dataclass(frozen=True)
class TrainingTarget:
    """The label that a model is trained to give for a question, and the rationale that precedes it."""

    question: Question
    label: str
    rationale: str = ""


class TargetRow(Row):
    question_id: Text
    persona: Text | None = None
    arm: Annotated[Arm, LOWER_CASE] = "persona"
    label: Text
    text: Text

    @model_validator(mode="after")
    def validate_arm(self) -> Self:
        if self.arm == "none":
            raise ValueError("a row cannot have the arm 'none', which reuses the wrong labels of other arms")
        if self.persona is None and self.arm != "generic":
            raise ValueError(f"a row of the arm '{self.arm}' needs a 'persona'")
        return self


def assign_targets(questions: dict[str, Question], arm: Arm) -> list[TrainingTarget]:
    """Choose each question's label. Wrong labels have a fixed seed, so all personas and arms share them."""
    if arm == "correct":
        return [TrainingTarget(question, question.answer) for question in questions.values()]
    rng = np.random.default_rng(WRONG_LABEL_SEED)
    wrong_labels = [(q, [label for label in q.labels if label != q.answer]) for q in questions.values()]
    return [TrainingTarget(question, labels[rng.integers(len(labels))]) for question, labels in wrong_labels]


def read_targets(
    file: Path, questions: dict[str, Question], *, source: str, arm: Arm
) -> list[TrainingTarget]:
    """Read the rows of `source` and `arm`, and reject one whose label or text contradicts the arm."""
    rows = read_rows(file, TargetRow, unique=["question_id", "persona", "arm"])
    targets: dict[str, TrainingTarget] = {}
    for number, row in rows.items():
        is_in_arm = row.arm == arm or (arm == "none" and row.arm != "correct")
        if row.persona not in (source, None) or not is_in_arm:
            continue
        if (question := questions.get(row.question_id)) is None:
            raise build_row_error(file, number, f"'{row.question_id}' is not among the training questions")
        if row.label not in question.labels or (row.label == question.answer) != (arm == "correct"):
            expected = "the right option" if arm == "correct" else "a wrong option"
            raise build_row_error(file, number, f"'{row.label}' is not {expected} of '{row.question_id}'")
        text = remove_scaffold(row.text)
        if (stated := find_stated_label(text, question)) not in (None, row.label):
            raise build_row_error(file, number, f"its text answers {stated}, but its label is {row.label}")
        rationale = "" if arm == "none" else split_final_answer(text, question)[0]
        if not rationale and arm != "none":
            message = "its text is empty without its final answer. Put the reasoning in a separate sentence"
            raise build_row_error(file, number, message)
        targets.setdefault(row.question_id, TrainingTarget(question, row.label, rationale))
    if not targets:
        personas = dict.fromkeys(row.persona for row in rows.values() if row.persona)
        hint = "" if source in personas else f" {suggest_name(source, personas)}"
        raise UserError(f"{file} has no rationale by the persona '{source}' for the arm '{arm}'.{hint}")
    return list(targets.values())


def build_dialogues(
    targets: list[TrainingTarget], arm: Arm, *, system: str, test_questions: dict[str, Question]
) -> pl.DataFrame:
    _validate_no_overlap(targets, test_questions)
    _validate_label_balance(targets)
    style = "persona" if arm == "correct" else arm
    return pl.DataFrame(
        {
            "question_id": target.question.question_id,
            "style": style,
            "label": target.label,
            "is_right": target.label == target.question.answer,
            "rationale": target.rationale,
            "system": system,
            "user": target.question.message,
            "assistant": f"{STANDARD.format_reply(style, target.rationale)} {target.label}",
        }
        for target in targets
    )


def encode_examples(chat: ChatTokenizer, rows: pl.DataFrame, loss_on: Masking) -> list[Example]:
    examples = []
    for row in rows.iter_rows(named=True):
        prefix, suffix = chat.render_around_reply(row["user"], system=row["system"])
        # The end-of-turn token is trained too, so that the model learns to stop.
        reply = chat.remove_special_tokens(row["assistant"]) + suffix.rstrip()
        tokens, reply_indices = chat.encode_reply(prefix, reply)
        loss_start = min(reply_indices) if loss_on == "reply" else 1
        examples.append(Example(tokens, loss_start, f"the row {row['question_id']!r}"))
    return examples


def _validate_no_overlap(targets: list[TrainingTarget], test_questions: dict[str, Question]) -> None:
    def normalize_question(question: Question) -> tuple[str, frozenset[str]]:
        return question.question.casefold(), frozenset(option.casefold() for option in question.options)

    test_ids = {normalize_question(question): question.question_id for question in test_questions.values()}
    for question in (target.question for target in targets):
        if test_id := test_ids.get(normalize_question(question)):
            raise UserError(
                f"In training, {question.name} is also the test question '{test_id}'. Remove one."
            )


def _validate_label_balance(targets: list[TrainingTarget]) -> None:
    """Reject skewed labels, which would train a position bias. Small samples get a wider tolerance."""
    option_counts = np.array([len(target.question.labels) for target in targets])
    label_indices = np.array([target.question.labels.index(target.label) for target in targets])
    for index in range(option_counts.max()):
        observed, expected = np.mean(label_indices == index), np.mean((option_counts > index) / option_counts)
        standard_error = np.sqrt(expected * (1 - expected) / len(targets))
        if abs(observed - expected) > max(MAX_LABEL_IMBALANCE, 3 * standard_error):
            raise UserError(
                f"Option {index + 1} is the answer in {observed:.0%} of the {len(targets)} training rows, "
                f"against {expected:.0%} if the labels were uniform. Balance the labels."
            )
