"""Multiple-choice questions in ARC's record format. The labels can differ between questions."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import StringConstraints, model_validator

from personascope.assets.io.rows import Row, Text, read_rows
from personascope.resources.models.hub import download_file
from personascope.resources.storage.files import hash_json

Label = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\s*[A-Z0-9]\s*$")]
# The URI includes the commit hash, so it identifies the file's content.
HUB_FILE = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)@([0-9a-f]{40})/(.+)")


class Choices(Row):
    text: list[Text]
    label: list[Label]


class ArcRecord(Row):
    id: Text
    question: Text
    choices: Choices
    answer_key: Text

    @model_validator(mode="after")
    def validate_choices(self) -> Self:
        labels = self.choices.label
        if len(labels) < 2 or not len(set(labels)) == len(labels) == len(self.choices.text):
            raise ValueError("a question needs two or more options, each with a distinct label")
        if self.answer_key not in labels:
            raise ValueError(
                f"the answer key '{self.answer_key}' is not among the labels {', '.join(labels)}"
            )
        return self


@dataclass(frozen=True)
class Question:
    question_id: str
    question: str
    labels: list[str]
    options: list[str]
    answer: str

    @property
    def message(self) -> str:
        lines = [f"({label}) {option}" for label, option in zip(self.labels, self.options, strict=True)]
        return "\n".join([self.question, "", *lines])

    @property
    def name(self) -> str:
        """The question's name in error messages."""
        return f"the question {self.question_id!r}"

    def get_option(self, label: str) -> str:
        return self.options[self.labels.index(label)]

    def shuffle_options(self) -> tuple[Self, dict[str, str]]:
        """Return the question with every option moved, and each label's new label. The id is the seed."""
        rng = np.random.default_rng(int(hash_json(self.question_id)[:15], 16))
        cycle = rng.permutation(self.labels).tolist()
        new_labels = dict(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
        options = {new_label: self.get_option(label) for label, new_label in new_labels.items()}
        shuffled_options = [options[label] for label in self.labels]
        return replace(self, options=shuffled_options, answer=new_labels[self.answer]), new_labels


def read_questions(file: Path | str) -> pl.DataFrame:
    """Read a local file, or download one if `file` is an `hf://` URI."""
    if isinstance(file, str):
        repository, commit, file_name = HUB_FILE.findall(file)[0]
        file = download_file(repository, file_name, revision=commit, repo_type="dataset")
    records = read_rows(file, ArcRecord, unique=["id"]).values()
    return pl.DataFrame(
        [Question(r.id, r.question, r.choices.label, r.choices.text, r.answer_key) for r in records]
    )


def index_questions(questions: pl.DataFrame) -> dict[str, Question]:
    return {row["question_id"]: Question(**row) for row in questions.iter_rows(named=True)}


def sample_questions(rows: pl.DataFrame, question_count: int, id_column: str = "question_id") -> pl.DataFrame:
    """Return the rows of `question_count` questions. Ids are ranked by hash, so all cells get one sample."""
    return rows.filter(pl.col(id_column).is_in(sorted(set(rows[id_column]), key=hash_json)[:question_count]))
