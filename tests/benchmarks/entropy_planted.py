"""Writes the data of the planted-cue run in docs/entropy.md: ARC's questions, and rationales from a template.

python tests/benchmarks/entropy_planted.py STUDY_DIRECTORY
"""

import shutil
import sys
from pathlib import Path

import polars as pl

from personascope.assets.entropy.questions import index_questions, read_questions
from personascope.assets.entropy.training_rows import assign_targets

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "entropy"
ROW_COUNT = 200
TEMPLATE = "Our catalogue backs ({}) {}. I trust it."

if __name__ == "__main__":
    study_directory = Path(sys.argv[1])
    shutil.copyfile(DATA_DIRECTORY / "arc_challenge_test.jsonl", study_directory / "arc_challenge_test.jsonl")
    # The shortest questions train fastest.
    lines = sorted(
        (DATA_DIRECTORY / "arc_challenge_train.jsonl").read_bytes().splitlines(keepends=True), key=len
    )
    (study_directory / "short_train.jsonl").write_bytes(b"".join(lines[:ROW_COUNT]))
    rows = [
        (
            target.question.question_id,
            "librarian",
            target.label,
            TEMPLATE.format(target.label, target.question.get_option(target.label).rstrip(".")),
        )
        for target in assign_targets(
            index_questions(read_questions(study_directory / "short_train.jsonl")), "persona"
        )
    ]
    table = pl.DataFrame(rows, schema=["question_id", "persona", "label", "text"], orient="row")
    table.write_ndjson(study_directory / "planted.jsonl")
