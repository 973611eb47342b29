"""Measure the time and memory of `personascope run` on the published answers, and on ten times as many.

python tests/benchmarks/analysis_scaling.py PANEL_SCORES.csv BENCHMARKS.csv [CASE ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from personascope.assets.profiling.rubric import DIMENSIONS

# Each case is the axis to replicate ten times, and the number of judges to simulate from the panel's means.
CASES = {
    "published": (None, 1),
    "scenarios": ("scenario", 1),
    "models": ("model", 1),
    "judges": (None, 3),
    "judges-scenarios": ("scenario", 3),
}


def enlarge_ratings(answers, axis, judge_count):
    if axis:
        answers = pl.concat(answers.with_columns(pl.col(axis) + (f"-{i}" if i else "")) for i in range(10))
    if axis or judge_count > 1:
        rng = np.random.default_rng(0)
        answers = answers.with_columns(words=rng.integers(20, 600, answers.height))
        answers = pl.concat(
            answers.with_columns(judge=pl.lit(judge)) for judge in answers["model"][:judge_count]
        )
        noise = {name: pl.Series(rng.normal(size=answers.height)) for name in DIMENSIONS}
        answers = answers.with_columns(
            (pl.col(name) + noise[name]).round().clip(1, 10) for name in DIMENSIONS
        )
    return answers


def measure_run(ratings, benchmarks):
    with tempfile.TemporaryDirectory() as directory:
        ratings.write_csv(Path(directory, "ratings.csv"))
        Path(directory, "study.yaml").write_text(
            f"profiling:\n  ratings: ratings.csv\n  analysis:\n    benchmarks: {benchmarks.resolve()}\n"
        )
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "personascope", "run", directory], stdout=subprocess.PIPE
        ) as process:
            output = process.stdout.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(output)
        wall_seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        return f"{wall_seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {usage.ru_maxrss / 2**20:.2f} GiB"


if __name__ == "__main__":
    for case in sys.argv[3:] or CASES:
        ratings = enlarge_ratings(pl.read_csv(sys.argv[1]), *CASES[case])
        print(f"{case}, {ratings.height:,} ratings: {measure_run(ratings, Path(sys.argv[2]))}", flush=True)
