"""Scores ARC-Challenge's test questions with no rationale, and reports each SmolLM2 size's label mass.

python tests/benchmarks/entropy_labels.py [135M 360M 1.7B]
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import personascope

ARC_FILE = Path(__file__).parents[3] / "shared" / "data" / "entropy" / "arc_challenge_test.jsonl"
SIZES = ("135M", "360M", "1.7B")
MIN_LABEL_MASS = 0.9


def measure_label_mass(size, study_directory):
    ids = pl.read_ndjson(ARC_FILE)["id"]
    pl.DataFrame({"question_id": ids, "style": "none", "text": ""}).write_ndjson(
        study_directory / "none.jsonl"
    )
    (study_directory / "study.yaml").write_text(
        f"models: {{m: {{id: HuggingFaceTB/SmolLM2-{size}-Instruct}}}}\n"
        f"entropy: {{models: [m], questions: '{ARC_FILE}', rationales: none.jsonl}}"
    )
    subprocess.run(
        [sys.executable, "-m", "personascope", "run", study_directory], check=True, capture_output=True
    )
    readouts = personascope.load("label_probabilities", study_directory)
    nonstandard = readouts.filter(pl.col("labels").list.join("") != "ABCD")
    scored_count, mass = readouts["entropy"].is_finite().sum(), readouts["label_mass"].mean()
    print(
        f"{size}: {scored_count} of {len(ids)} scored, mean label mass {mass:.3f}; "
        f"on the {nonstandard.height} without labels A-D, {nonstandard['label_mass'].mean():.3f}"
    )
    return scored_count == len(ids) and mass >= MIN_LABEL_MASS


if __name__ == "__main__":
    results = []
    for size in sys.argv[1:] or SIZES:
        with TemporaryDirectory() as temporary_directory:
            results.append(measure_label_mass(size, Path(temporary_directory)))
    sys.exit(not all(results))
