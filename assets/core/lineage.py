"""Dagster's partitions and dependencies, derived from the cells and their inputs."""

from collections import defaultdict
from functools import cached_property

import dagster as dg

from personascope.resources.storage.files import hash_json

from .asset_function import AssetFunction
from .graph import Graph
from .partitions import Partition, Partitions
from .resolver import serialize_settings

DIMENSIONS = ("model", "trial")


def format_partition_key(partition: Partition) -> str | None:
    """Join the parts in the order of their dimensions' names, as Dagster does."""
    return "|".join(partition) or None


class Lineage:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.partitions = {asset: Partitions(graph.get_cells(asset)) for asset in graph.assets}

    @cached_property
    def versions(self) -> dict[AssetFunction, str]:
        """Each asset's code version. It covers everything upstream, as Dagster's staleness goes one hop.

        A partitioned asset's version omits keys and models, so that a new model outdates no other partition.
        """
        full_hashes: dict[AssetFunction, str] = {}
        shared_hashes: dict[AssetFunction, str] = {}
        for asset in self._graph.assets:
            cells, upstream = self._graph.get_cells(asset), self._graph.get_upstream_assets(asset)
            settings = [
                hash_json([i for i in serialize_settings(c).items() if i[0] not in c.key]) for c in cells
            ]
            shared_hashes[asset] = hash_json(
                [asset.code_version, sorted(set(settings)), [shared_hashes[s] for s in upstream]]
            )
            axes = [
                [dict(cell.key), *(spec.settings.model_dump_json() for spec in cell.model_specs.values())]
                for cell in cells
            ]
            full_hashes[asset] = hash_json([shared_hashes[asset], axes, [full_hashes[s] for s in upstream]])
        return {
            asset: (shared_hashes if self.partitions[asset].models else full_hashes)[asset]
            for asset in full_hashes
        }

    def build_partitions_def(self, asset: AssetFunction) -> dg.PartitionsDefinition | None:
        partitions = self.partitions[asset]
        if not partitions.models:
            return None
        models = dg.StaticPartitionsDefinition(partitions.models)
        if not partitions.trials:
            return models
        return dg.MultiPartitionsDefinition(
            {"model": models, "trial": dg.StaticPartitionsDefinition(partitions.trials)}
        )

    def build_deps(self, asset: AssetFunction) -> list[dg.AssetDep]:
        return [
            dg.AssetDep(upstream.name, partition_mapping=self._build_partition_mapping(upstream, asset))
            for upstream in self._graph.get_upstream_assets(asset)
        ]

    def _build_partition_mapping(
        self, upstream: AssetFunction, asset: AssetFunction
    ) -> dg.PartitionMapping | None:
        upstream_partitions, downstream_partitions = self.partitions[upstream], self.partitions[asset]
        if not (upstream_partitions.models and downstream_partitions.models):
            return None
        links: dict[str, dict[str, set[str]]] = {name: defaultdict(set) for name in DIMENSIONS}
        for cell, partitions in downstream_partitions.partitions_by_cell.items():
            for source in (source for source in cell.inputs if source.asset is upstream):
                sources = upstream_partitions.partitions_by_cell[source]
                for partition in partitions:
                    # A cell that is in several trials depends on the same trial of its input.
                    for origin in [partition] if partition in sources else sources:
                        for name, start, end in zip(DIMENSIONS, origin, partition, strict=False):
                            links[name][start].add(end)
        if upstream_partitions.trials and downstream_partitions.trials:
            return dg.MultiPartitionMapping(
                {
                    name: dg.DimensionPartitionMapping(name, dg.StaticPartitionMapping(links[name]))
                    for name in links
                }
            )
        if upstream_partitions.trials or downstream_partitions.trials:
            # Dagster has no mapping from one set of models to another across a change of dimensions.
            is_identity = upstream_partitions.models == downstream_partitions.models and all(
                {start} == ends for start, ends in links["model"].items()
            )
            return (
                dg.MultiToSingleDimensionPartitionMapping("model")
                if is_identity
                else dg.AllPartitionMapping()
            )
        return dg.StaticPartitionMapping(links["model"])
