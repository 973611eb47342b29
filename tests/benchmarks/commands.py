"""Times each command, the UI and `personascope.load` on a small and a large study.

PYTHONPATH=tests python tests/benchmarks/commands.py small | large | share [DIR to keep the study in]

`small` is the quick preset. `large` is the profiling study at its published size, on a loopback server.
`share` prints the fraction of each large cell's time that is spent in the model.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from api_studies import COMMAND
from endpoints import CONDITIONS, LATENCY_SECONDS, build_long_response
from fake_endpoint import FakeEndpoint
from servers import open_browser_page, start_ui
from studies import StudyDirectory, get_shared_data_path

LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=open("output.txt", "a"), stderr=subprocess.STDOUT)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
MANY_QUESTIONS = """
models: {small: {id: HuggingFaceTB/SmolLM2-135M-Instruct}}
entropy:
  questions: questions.jsonl
  n_questions: 300
  prompts: [assistant]
  max_tokens: 32
  training: null
  checks: null
"""


def measure_command(directory, label, *command):
    """Print the time and peak memory. A child inherits its parent's peak, so a small launcher starts it."""
    start_time = time.perf_counter()
    peak = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *command], cwd=directory, check=True, capture_output=True
    )
    # Linux reports kibibytes.
    print(
        f"{label}: {time.perf_counter() - start_time:.1f} s, {int(peak.stdout) / 2**20:.2f} GiB", flush=True
    )


def measure_commands(directory):
    measure_command(directory, "first plan", *COMMAND, "plan")
    measure_command(directory, "first run", *COMMAND, "run")
    for arguments in ("run", "plan", "show judge_ratings", "clean", "export bundle"):
        measure_command(directory, arguments, *COMMAND, *arguments.split())
    script = "import personascope; personascope.load('judge_ratings')"
    measure_command(directory, "load", sys.executable, "-c", script)
    start_time = time.perf_counter()
    with start_ui(StudyDirectory(directory)) as port, open_browser_page(port) as page:
        page.goto("/assets/report")
        page.get_by_text("open the report").first.wait_for()
        print(f"ui, to an asset's page in a browser: {time.perf_counter() - start_time:.1f} s")
        page.unroute_all()
        for name in ("index", "answers"):
            start_time = time.perf_counter()
            page.goto((directory / "results" / "report" / f"{name}.html").as_uri())
            print(f"the report's {name}: {time.perf_counter() - start_time:.1f} s")


def measure_large_study(directory):
    subjects, judges = [f"m{index}" for index in range(54)], ["a", "b", "c"]
    section = {"models": subjects, "judges": judges, "conditions": CONDITIONS, "seeds": [0]}
    with FakeEndpoint(build_long_response, latency=LATENCY_SECONDS) as server:
        StudyDirectory(directory).write(
            server.format_models_section(*subjects, *judges) + f"profiling: {json.dumps(section)}"
        )
        measure_commands(directory)
        print(len(server.calls), "calls")


def measure_model_time(directory):
    (directory / "questions.jsonl").write_bytes(
        get_shared_data_path("entropy/arc_challenge_test.jsonl").read_bytes()
    )
    StudyDirectory(directory).write(MANY_QUESTIONS)
    measure_command(directory, "whole run", *COMMAND, "run")
    for record in sorted(directory.glob("results/cells/*/*/cell.json")):
        metadata = json.loads(record.read_bytes())["notes"]
        if "model_seconds" in metadata:
            model_fraction = metadata["model_seconds"] / metadata["seconds"]
            print(f"{record.parents[1].name}: {metadata['seconds']:.0f} s, {model_fraction:.0%} in the model")


BENCHMARKS = {"small": measure_commands, "large": measure_large_study, "share": measure_model_time}

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    with TemporaryDirectory() as temporary_directory:
        BENCHMARKS[name](Path(*arguments or [temporary_directory]))
