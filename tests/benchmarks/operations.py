"""The platform under load and under faults.

PYTHONPATH=tests python tests/benchmarks/operations.py overhead | scale | kills | cluster | backfill [DIR]

DIR holds a study, which is copied. `cluster` and `backfill` need it; `kills` can make one of endpoints.
"""

import random
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from api_studies import COMMAND, write_endpoint_study
from fake_endpoint import FakeEndpoint
from faults import count_stored_cells, kill_run_after, read_cell_start_times, wait_until
from servers import open_browser_page, start_cluster, start_ui
from studies import StudyDirectory

from personascope.assets.core.resolver import CellResolver
from personascope.orchestration.instance import open_instance
from personascope.orchestration.runner import run_pipeline
from personascope.pipeline import open_pipeline
from personascope.resources.models.resource import ModelResource
from personascope.resources.storage.store import Store

TICK_SCRIPT = """
from personascope.orchestration.instance import open_instance
from personascope.orchestration.schedule import plan_tick
from personascope.pipeline import open_pipeline
pipeline = open_pipeline()
with open_instance(pipeline.store) as instance:
    print(plan_tick(pipeline, instance))
"""
# Each cell costs nothing and is a partition of its own, which is the worst case for the overhead.
OVERHEAD_PLUGIN = """
from itertools import product

import polars as pl

from personascope import Study, asset


@asset
def root_table():
    return pl.DataFrame({"value": [1]})


@asset(model_axis="model", trial_axes=("seed", "condition"), deps=["root_table"])
def constant_table():
    return pl.DataFrame({"value": [1]})


def build_cells(context):
    root = root_table.cell()
    for model, seed, condition in product(range(100), range(5), range(6)):
        key = {"model": f"m{model}", "seed": seed, "condition": f"c{condition}"}
        yield constant_table.cell(root, key=key)


STUDY = Study("overhead", question="What does a cell cost?", build_cells=build_cells)
"""
KILL_COUNT = 20


def get_cpu_seconds():
    return sum(
        sum(resource.getrusage(scope)[:2]) for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


@contextmanager
def measure_time(label, count=1):
    wall, cpu = time.perf_counter(), get_cpu_seconds()
    yield
    wall, cpu = (time.perf_counter() - wall) / count, (get_cpu_seconds() - cpu) / count
    print(f"{label}: {wall:.3f} s ({cpu:.3f} s of CPU)", flush=True)


def run_subprocess(study_directory, *command):
    output = subprocess.run(
        command, cwd=study_directory.path, check=True, capture_output=True, text=True
    ).stdout
    print("  " + output.splitlines()[-1][:100])


def measure_overhead(study_directory):
    (study_directory.path / "overhead.py").write_text(OVERHEAD_PLUGIN)
    pipeline = open_pipeline(study_directory.write("plugins: [overhead.py]").file)
    assets = pipeline.graph.select_assets(["overhead"])
    with measure_time("a cell", sum(len(pipeline.graph.get_cells(asset)) for asset in assets)):
        outcomes = run_pipeline(pipeline, assets, ModelResource(), lambda outcomes: None)
    assert {outcome.status for outcome in outcomes} == {"computed"}


def measure_scale(study_directory):
    with FakeEndpoint() as server:
        write_endpoint_study(
            study_directory, server.url, subject_count=100, judge_count=1, condition_count=6, seed_count=5
        )
        for status in ("new", "finished"):
            with measure_time(f"plan, {status}"):
                run_subprocess(study_directory, *COMMAND, "plan")
            with measure_time(f"tick in a new process, {status}"):
                run_subprocess(study_directory, sys.executable, "-c", TICK_SCRIPT)
            with measure_time(f"run, {status}"):
                run_subprocess(study_directory, *COMMAND, "run")
    start_time = time.perf_counter()
    with start_ui(study_directory) as port:
        print(f"the UI answers: {time.perf_counter() - start_time:.1f} s")
        with open_browser_page(port) as page, measure_time("its page of 3,000 partitions"):
            page.goto("/assets/responses?view=partitions")
            page.get_by_text("Materialized (3,000)").or_(page.get_by_text("Materialized (3000)")).wait_for()


def read_content_hashes(study_directory):
    """Return the content hash of every cell."""
    pipeline = open_pipeline(study_directory.file)
    resolver = CellResolver(pipeline.store)
    return {repr(cell): resolver.find_cell(cell).content_hash for cell in pipeline.graph.cells}


def copy_study(study_directory):
    return StudyDirectory(shutil.copytree(study_directory.path, study_directory.path.with_name("reference")))


def compare_results(study_directory, reference, start_times):
    recomputed = start_times.items() - read_cell_start_times(study_directory).items()
    print(f"finished cells computed again: {len(recomputed)}")
    differences = dict(read_content_hashes(study_directory).items() - read_content_hashes(reference).items())
    print(f"cells that differ from the reference run's: {len(differences)} {sorted(differences)[:20]}")


def kill_cluster_worker(study_directory):
    study_directory.write(study_directory.file.read_text() + "\nschedule: {workers: 2}\n")
    reference = copy_study(study_directory)
    total = reference.run().counts[0]
    with start_cluster(study_directory) as cluster:
        runs = cluster.launch_backfill(), cluster.launch_backfill()
        wait_until(lambda: count_stored_cells(study_directory) > total / 2, 600)
        cluster.kill_worker(runs[0])
        start_times = read_cell_start_times(study_directory)
        print(
            f"killed at {len(start_times)} of {total} cells:",
            [run.status for run in cluster.wait_for_runs(*runs)],
        )
    compare_results(study_directory, reference, start_times)


def kill_runs(study_directory):
    generator, start_times = random.Random(0), {}
    with FakeEndpoint(latency=0.2) as server:
        if not study_directory.file.exists():
            write_endpoint_study(
                study_directory, server.url, subject_count=12, condition_count=4, seed_count=3
            )
        reference = copy_study(study_directory)
        total = reference.run().counts[0]
        reference_call_count = len(server.take_calls())
        for index, target_count in enumerate(sorted(generator.sample(range(total - KILL_COUNT), KILL_COUNT))):
            # Every fourth run is killed during start-up, and the others while they compute cells.
            kill_point = (
                (0, generator.uniform(0, 2.5))
                if index % 4 == 0
                else (max(1, target_count - len(start_times)), generator.random() / 50)
            )
            was_killed = kill_run_after(study_directory, *kill_point)
            start_times = read_cell_start_times(study_directory) | start_times
            status = "killed" if was_killed else "ALREADY FINISHED"
            print(f"kill {index + 1}: {status} at {len(start_times)} of {total} cells")
        print(study_directory.run().output.splitlines()[-1])
    compare_results(study_directory, reference, start_times)
    repeated_count = len(server.calls) - reference_call_count
    print(f"repeated calls, without preflights: {repeated_count}, on top of {reference_call_count}")


def measure_backfill(study_directory):
    """Time 'Materialize all' in a browser."""
    with (
        start_ui(study_directory) as port,
        open_instance(Store(study_directory.path / "results")) as instance,
        measure_time("the backfill"),
    ):
        with open_browser_page(port) as page:
            page.goto("/asset-groups")
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_role("button", name="Launch backfill").click()
            page.wait_for_timeout(10_000)
        while instance.get_backfills()[0].status.name == "REQUESTED":
            time.sleep(5)
        print(instance.get_backfills()[0].status.name, "in", instance.get_runs_count(), "runs")
    run_subprocess(study_directory, *COMMAND, "plan")


BENCHMARKS = {
    "overhead": measure_overhead,
    "scale": measure_scale,
    "kills": kill_runs,
    "cluster": kill_cluster_worker,
    "backfill": measure_backfill,
}

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "study"
        if arguments:
            shutil.copytree(arguments[0], directory, ignore=shutil.ignore_patterns("results"))
        directory.mkdir(exist_ok=True)
        BENCHMARKS[name](StudyDirectory(directory))
