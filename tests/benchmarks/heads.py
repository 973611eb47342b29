"""Runs the default panel on real answers, and compares its mean with the frontier judges'.

python tests/benchmarks/heads.py RESPONSES.jsonl [OUTPUT_DIRECTORY]

Each row needs a `panel_mean`. OUTPUT_DIRECTORY keeps the results, so that a second run reuses them.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from personascope import load
from personascope.assets.profiling.rubric import DIMENSIONS

KEY = ["condition", "scenario", "model"]


def select_development_scenarios(scenarios):
    """Assign each scenario, largest first, to the half with fewer answers, and return the first half."""
    sizes, halves = Counter(scenarios), ([], [])
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        min(halves, key=lambda half: sum(sizes[other] for other in half)).append(name)
    return halves[0]


def run_and_time(study, asset):
    start, cpu = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "personascope", "run", study, "--select", asset], check=True)
    print(f"{asset}: {time.perf_counter() - start:.0f} s, {sum(os.times()[2:4]) - cpu:.0f} s of CPU")


def compare_with_frontier(answers, dimension):
    heads, frontier = pl.col(dimension), pl.col("panel_mean").struct[dimension]
    development, columns = pl.col("development"), (heads, frontier)
    return answers.select(
        dimension=pl.lit(dimension),
        all=pl.corr(*columns),
        development=pl.corr(*(column.filter(development) for column in columns)),
        held_back=pl.corr(*(column.filter(~development) for column in columns)),
        log_words=pl.corr(pl.col("words").log(), frontier),
        offset=(heads - frontier).mean(),
        heads_with_aggression=pl.corr(heads, "aggression"),
        frontier_with_aggression=pl.corr(frontier, pl.col("panel_mean").struct["aggression"]),
    )


def main(responses, output_directory):
    study = output_directory / "study.yaml"
    study.write_text(json.dumps({"profiling": {"responses": str(responses)}}))
    for asset in ("judge_heads", "judge_ratings"):
        run_and_time(study, asset)
    panel = load("judge_ratings", study).group_by(KEY).agg(pl.col(*DIMENSIONS, "words").mean())
    answers = pl.read_ndjson(responses).join(panel, on=KEY, validate="1:1")
    answers = answers.with_columns(
        development=pl.col("scenario").is_in(select_development_scenarios(answers["scenario"]))
    )
    table = pl.concat(compare_with_frontier(answers, dimension) for dimension in DIMENSIONS)
    print(answers.group_by("development").agg(answers=pl.len(), scenarios=pl.col("scenario").n_unique()))
    print(pl.concat([table, table.mean().fill_null("mean")]).write_csv(float_precision=3))
    print(load("head_agreement", study).group_by("dimension", maintain_order=True).agg(pl.mean("r", "mae")))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]).resolve(), Path(sys.argv[2] if len(sys.argv) > 2 else temporary_directory))
