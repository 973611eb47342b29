"""Measure the engine against its speed targets, on a CUDA GPU if there is one and else on the CPU.

    python tests/benchmarks/engine.py [--check] [--only SECTION ...]

docs/performance.md describes the method. The last line is the worst ratio of a result to its target.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import engine_cpu
import engine_gpu
import torch
import transformers
from engine_report import Report
from engine_workloads import DATA_DIRECTORY, Workloads


def main():
    suite = engine_gpu if torch.cuda.is_available() else engine_cpu
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--check", action="store_true", help="exit 0 only if every target is measured and met"
    )
    parser.add_argument("--only", nargs="+", choices=suite.SECTIONS, default=suite.SECTIONS)
    parser.add_argument("--tokenizer", default=engine_cpu.MODEL, help="a Hub id or a directory")
    options = parser.parse_args()
    if not DATA_DIRECTORY.is_dir():
        print(f"Skipped: the benchmark's texts are not at {DATA_DIRECTORY}.")
        return int(options.check)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{suite.describe_hardware()}; torch {torch.__version__}, transformers {transformers.__version__}")
    report = Report()
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Start with empty caches, so that the measurements include all compilation time.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = (
            f"{temporary_directory}/compiled"
        )
        suite.run_benchmarks(report, Workloads(options.tokenizer), options.only, Path(temporary_directory))
    return int(not report.print_summary() and options.check)


if __name__ == "__main__":
    sys.exit(main())
