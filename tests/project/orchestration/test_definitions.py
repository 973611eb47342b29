"""The Dagster definitions of a study file."""

import os
import subprocess
import sys

import dagster as dg
import pytest
from ruamel.yaml import YAML
from studies import ROOT

from personascope.orchestration.definitions import build_definitions
from personascope.orchestration.instance import SETTINGS
from personascope.pipeline import open_pipeline


def load_definitions(directory):
    return build_definitions(open_pipeline(directory.file))


def open_dagster_instance(directory):
    return dg.DagsterInstance.from_config(str(directory.path / "results" / "dagster"))


def test_asset_specs_match_the_graph(first_run):
    defs = load_definitions(first_run[0])
    dg.Definitions.validate_loadable(defs)
    specs = defs.resolve_all_asset_specs()
    graph = open_pipeline(first_run[0].file).graph
    actual = {spec.key.path[0]: {dep.asset_key.path[0] for dep in spec.deps} for spec in specs}
    assert actual == {
        asset.name: {upstream.name for upstream in graph.get_upstream_assets(asset)} for asset in graph.assets
    }
    assert len(actual) == len(graph.assets)
    assert {spec.group_name for spec in specs} == {"probe", "profiling", "entropy", "report"}
    assert all(spec.description for spec in specs)


@pytest.mark.parametrize(
    ("asset", "partition", "upstream", "expected"),
    [
        ("probe", "small|seed-1", "activations", {"small"}),
        ("token_scores", "small|seed-1.assigned", "probe", {"small|seed-1"}),
        (
            "rationales",
            "small-librarian-persona|seed-0.assistant",
            "adapters",
            {"small-librarian-persona|seed-0"},
        ),
        ("rationales", "small|seed-0.assistant", "adapters", set()),
        ("label_probabilities", "small|seed-1.librarian", "cleaned_rationales", {"small|seed-1.librarian"}),
        (
            "head_ratings",
            "head-2|seed-1.urgency",
            "responses",
            {
                f"{name}|seed-1.urgency"
                for name in (
                    "small",
                    "carer",
                    "clerk",
                    "sergeant",
                    "emperor",
                    "poet",
                    "small-librarian-persona",
                )
            },
        ),
    ],
)
def test_partition_depends_on_the_partitions_that_it_reads(first_run, asset, partition, upstream, expected):
    graph = load_definitions(first_run[0]).resolve_asset_graph()
    downstream_node, upstream_node = (graph.get(dg.AssetKey(name)) for name in (asset, upstream))
    actual = graph.get_partition_mapping(
        downstream_node.key, upstream_node.key
    ).get_upstream_mapped_partitions_result_for_partitions(
        downstream_node.partitions_def.subset_with_partition_keys([partition]),
        downstream_node.partitions_def,
        upstream_node.partitions_def,
    )
    assert set(actual.partitions_subset.get_partition_keys()) == expected


def test_run_records_every_partition_with_its_metadata(first_run):
    directory = first_run[0]
    with open_dagster_instance(directory) as instance:
        for spec in load_definitions(directory).resolve_all_asset_specs():
            metadata = instance.get_latest_materialization_event(spec.key).asset_materialization.metadata
            expected_entry = {"figure": "figure", "report": "path"}.get(
                spec.key.path[0].split("_")[-1], "dagster/row_count"
            )
            assert expected_entry in metadata
            if spec.partitions_def:
                assert instance.get_materialized_partitions(spec.key) == set(
                    spec.partitions_def.get_partition_keys()
                )
        event = instance.get_latest_materialization_event(dg.AssetKey("icc_table"))
        assert event.asset_materialization.metadata["preview"].records[0].data["dimension"] == "warmth"


def test_edit_changes_the_code_version_of_all_downstream_assets(finished_study):
    def get_code_versions():
        return {
            spec.key.path[0]: spec.code_version
            for spec in load_definitions(finished_study).resolve_all_asset_specs()
        }

    before = get_code_versions()
    finished_study.edit(
        "data/facts.csv", "statement\n", "statement\nOne more plain fact about the world goes here.\n"
    )
    changed = {name for name, version in get_code_versions().items() if version != before[name]}
    assert {"facts", "activations", "probe", "token_scores", "identity_scores", "identity_figure"} <= changed
    assert not {"identities", "claims", "surprisal", "responses", "adapters"} & changed


def test_dagster_cli_shares_stored_cells_with_run(finished_study):
    def materialize_partition(asset, partition):
        command = [sys.executable, "-m", "dagster", "asset", "materialize", "-m", "personascope.definitions"]
        options = ["--select", asset, "--partition", partition]
        environment = os.environ | {"DAGSTER_HOME": str(finished_study.path / "results" / "dagster")}
        return subprocess.run(
            [*command, *options], cwd=finished_study.path, env=environment, capture_output=True, text=True
        ).stderr

    finished_study.edit("study.yaml", "seeds: [0, 1]", "seeds: [0, 1, 2]")
    assert "reused 1 cell" in materialize_partition("probe", "small|seed-0")
    assert "it needs probe (model small, seed 2)" in materialize_partition(
        "token_scores", "small|seed-2.neutral"
    )
    assert "probe (model small, seed 2): computed" in materialize_partition("probe", "small|seed-2")
    assert "probe" not in finished_study.run("--select", "probe").computed


def test_run_config_sets_the_model_resource(finished_study):
    finished_study.edit("study.yaml", "probe:\n", "probe:\n  layer: 1\n")
    job = load_definitions(finished_study).resolve_implicit_global_asset_job_def()

    def launch_job(**config):
        return job.execute_in_process(
            {"resources": {"models": {"config": config}}},
            partition_key="small",
            asset_selection=[dg.AssetKey("activations")],
            raise_on_error=False,
        )

    failed_result = launch_job(device="cuda:63")
    assert "cuda:63" in failed_result.get_step_failure_events()[0].step_failure_data.error.to_string()
    assert launch_job(device="cpu", memory_gb=2.0).success


def test_checkout_configuration_matches_the_commands():
    assert YAML().load(ROOT / "dagster.yaml") == SETTINGS
    (location,) = YAML().load(ROOT / "workspace.yaml")["load_from"]
    assert location["python_module"] == {"module_name": "personascope.definitions", "attribute": "defs"}
