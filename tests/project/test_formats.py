"""Results that a release stored stay current. `formats/write_fixture.py` wrote each archive, once.

`formats/1.tar.xz` was written by commit 129941d.
"""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest
from fake_endpoint import FakeEndpoint
from polars import read_parquet
from polars.testing import assert_frame_equal
from studies import StudyDirectory

from personascope import open_probe
from personascope.assets.core.executor import CellExecutor
from personascope.assets.core.resolver import CellResolver
from personascope.pipeline import open_pipeline
from personascope.resources.models.resource import ModelResource
from personascope.resources.storage.store import FORMAT_VERSION, TABLE_FILE

FORMATS = Path(__file__).with_name("formats")
STUDIES = ["generated", "imported"]
GROUPS = [("generated", "probe"), *product(STUDIES, ["profiling", "entropy", "report"])]
# The assets whose version was raised after the fixture was written. No other asset may be recomputed, unless
# its input changed. List an asset here only with an entry in CHANGELOG.md.
RAISED_VERSIONS: set[str] = {"report"}
# These call a model without the call cache, so only their stored cells prevent a repeated call.
UNCACHED_ASSETS = re.compile(r"adapters|\w*activations|\w+_readings")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format {}".format)
def release_directory(request, tmp_path):
    shutil.unpack_archive(FORMATS / f"{request.param}.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def endpoint(monkeypatch):
    """A server that receives the requests for the fixture's endpoint URL, as their proxy."""
    with FakeEndpoint() as server:
        monkeypatch.setenv("http_proxy", server.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield server


def list_affected_assets(graph):
    """List the assets in RAISED_VERSIONS and those downstream of them."""
    affected = set(RAISED_VERSIONS)
    for asset in graph.assets:
        if affected & {upstream.name for upstream in graph.get_upstream_assets(asset)}:
            affected.add(asset.name)
    return affected


@pytest.mark.parametrize("name", STUDIES)
def test_stored_cells_stay_current(release_directory, name):
    pipeline = open_pipeline(release_directory / name)
    resolver, affected = CellResolver(pipeline.store), list_affected_assets(pipeline.graph)
    current = {stored.directory for stored in map(resolver.find_cell, pipeline.graph.cells) if stored}
    outdated = {path.parent.name for path in pipeline.store.cells.glob("*/*") if path not in current}
    assert len(current) > 50
    assert outdated - affected == set()


@pytest.mark.parametrize("name", STUDIES)
def test_run_makes_no_call_and_returns_the_released_tables(release_directory, endpoint, name):
    directory = StudyDirectory(release_directory / name)
    affected = list_affected_assets(open_pipeline(directory.file).graph)
    result = directory.run()
    assert result.computed.keys() <= affected
    assert (result.calls, result.loads, endpoint.calls, endpoint.preflights) == ({}, 0, [], [])
    assert re.search(r"Spent so far: \$0\.\d+ on [1-9]\d+ calls", result.output)
    for file in (release_directory / "expected" / name).iterdir():
        if file.stem not in affected:
            assert_frame_equal(directory.load(file.stem), read_parquet(file), check_exact=True)


@pytest.mark.parametrize(("name", "group"), GROUPS)
def test_recomputed_cells_use_the_call_cache_and_equal_the_stored_cells(
    release_directory, endpoint, name, group
):
    """This protects the prompts and request keys, and detects a changed result under an unchanged version."""
    pipeline = open_pipeline(release_directory / name)
    resolver, affected = CellResolver(pipeline.store), list_affected_assets(pipeline.graph)
    for asset in pipeline.graph.assets:
        if asset.name in affected or pipeline.graph.get_group(asset) != group:
            continue
        expected = {cell: resolver.find_cell(cell) for cell in pipeline.graph.get_cells(asset)}
        asset_directory, backup_directory = pipeline.store.cells / asset.name, release_directory / "backup"
        tables = {
            cell: stored.load_table() for cell, stored in expected.items() if TABLE_FILE in stored.files
        }
        asset_directory.rename(backup_directory)
        executor = CellExecutor(pipeline.graph, CellResolver(pipeline.store), ModelResource())
        for outcome in executor.execute_cells(list(expected)):
            assert outcome.status == "computed", outcome.message
            assert outcome.stored.files.keys() == expected[outcome.cell].files.keys(), outcome.cell
            assert outcome.stored.caveats == expected[outcome.cell].caveats, outcome.cell
            assert UNCACHED_ASSETS.fullmatch(asset.name) or not outcome.stored.metadata.get("calls"), (
                outcome.cell
            )
            if outcome.cell in tables:
                assert_frame_equal(
                    outcome.stored.load_table(), tables[outcome.cell], rel_tol=1e-3, abs_tol=1e-4
                )
        shutil.rmtree(asset_directory)
        backup_directory.rename(asset_directory)
    assert endpoint.calls == endpoint.preflights == []


def test_new_scenario_makes_only_its_own_endpoint_calls(release_directory, endpoint):
    """This also shows that the other tests would see a repeated call."""
    directory = StudyDirectory(release_directory / "generated")
    directory.edit("scenarios.csv", "stale_bread,", "tides,general,Why are there tides?\nstale_bread,")
    directory.run("--select", "responses")
    assert ["tides" in call.prompt for call in endpoint.calls] == [True] * 4


def test_exported_bundle_rebuilds_its_tables_without_a_model(release_directory, endpoint):
    directory = StudyDirectory(release_directory / "bundle")
    result = directory.run("--select", "judge_ratings", "--select", "entropy_grid")
    assert (result.calls, endpoint.calls) == ({}, [])
    expected = read_parquet(release_directory / "expected/imported/judge_ratings.parquet")
    assert_frame_equal(directory.load("judge_ratings").select(expected.columns), expected)


def test_saved_probe_returns_the_released_scores(release_directory):
    expected = json.loads((release_directory / "expected/probe.json").read_text())
    probe = open_probe(release_directory / "probe.safetensors")
    scores = probe.score(expected["transcripts"], model=release_directory / "tiny").to_dicts()
    assert scores == [pytest.approx(row, abs=1e-3) for row in expected["scores"]]
