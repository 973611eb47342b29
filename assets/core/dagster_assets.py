"""The Dagster asset factory: one `AssetsDefinition` for each asset function."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

import dagster as dg

from personascope.resources.errors import UserError, format_count
from personascope.resources.models.resource import ModelResource
from personascope.resources.storage.store import Store

from .asset_function import AssetFunction
from .context import combine_tables
from .dagster_metadata import build_metadata
from .executor import CellExecutor, CellOutcome
from .graph import Graph
from .lineage import Lineage, format_partition_key
from .resolver import CellResolver

CAVEAT_CHECK = "no_caveats"
EMPTY_PARTITION: dict[str, Any] = {"dagster/row_count": 0, "note": "This model has no such trial."}


@dataclass(frozen=True)
class Session:
    """The state that the Dagster runs of one `Runner` share."""

    resolver: CellResolver
    on_outcomes: Callable[[list[CellOutcome]], None] = lambda outcomes: None
    max_attempts: float = inf


def build_asset(
    asset: AssetFunction,
    graph: Graph,
    lineage: Lineage,
    shared_session: Session | None = None,
    metadata: dict[str, Any] | None = None,
) -> dg.AssetsDefinition:
    cells_by_partition = {
        format_partition_key(partition): cells for partition, cells in lineage.partitions[asset].cells.items()
    }
    partitions_def, version = lineage.build_partitions_def(asset), lineage.versions[asset]
    study = graph.studies[asset]
    # A check on a partitioned asset loses its partition in a run over a range.
    has_caveat_check = asset in study.findings and not partitions_def
    check = dg.AssetCheckSpec(
        CAVEAT_CHECK, asset=asset.name, description="No validity check upstream failed."
    )

    def materialize_partitions(
        context: dg.AssetExecutionContext, models: ModelResource, store: dg.ResourceParam[Store]
    ) -> Iterator[dg.MaterializeResult]:
        session = shared_session or Session(CellResolver(store))
        requested_keys = set(context.partition_keys) if partitions_def else {None}
        requested = {key: cells for key, cells in cells_by_partition.items() if key in requested_keys}
        if len(requested) < len(requested_keys):
            raise dg.Failure("The study file no longer has this partition. Reload the definitions.")
        cells = list(dict.fromkeys(cell for cells in requested.values() for cell in cells))
        executor = CellExecutor(graph, session.resolver, models, session.max_attempts)
        outcomes = {outcome.cell: outcome for outcome in executor.execute_cells(cells)}
        session.on_outcomes(list(outcomes.values()))
        context.log.info(_format_log_entry(list(outcomes.values())))
        complete_partitions = {
            key: build_metadata([outcomes[cell] for cell in cells]) if cells else EMPTY_PARTITION
            for key, cells in requested.items()
            if all(outcomes[cell].stored for cell in cells)
        }
        stored_cells = [outcome.stored for outcome in outcomes.values() if outcome.stored]
        if failures := [outcome for outcome in outcomes.values() if outcome.error]:
            # Dagster records nothing for a failed step, so its complete partitions are reported separately.
            for key, entries in complete_partitions.items():
                tags = {"dagster/data_version": version}
                yield dg.AssetMaterialization(asset.name, partition=key, metadata=entries, tags=tags)  # type: ignore[misc]
        else:
            checks = []
            if has_caveat_check:
                # An error in a plug-in's findings fails the report's cell, and must not fail this asset.
                with suppress(UserError):
                    findings = study.build_findings(asset, combine_tables(stored_cells))
                    complete_partitions[None]["findings"] = "\n".join(each.summary for each in findings)
                checks.append(_build_check_result(complete_partitions[None].get("caveats")))
            for key, entries in complete_partitions.items():
                context.add_asset_metadata(entries, partition_key=key)
            yield dg.MaterializeResult(data_version=dg.DataVersion(version), check_results=checks)
        # The manifest is written after Dagster has recorded the materializations.
        for stored in stored_cells:
            store.mark_current(stored, version)
        if failures:
            raise dg.Failure("\n".join(failure.message for failure in failures)) from failures[0].error

    # Backfill policies and multi-partition mappings are beta in Dagster. Users cannot act on that warning.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.asset(
            name=asset.name,
            group_name=study.group,
            description=asset.description,
            deps=lineage.build_deps(asset),
            partitions_def=partitions_def,
            backfill_policy=dg.BackfillPolicy.single_run() if partitions_def else None,
            code_version=version,
            metadata=metadata,
            check_specs=[check] if has_caveat_check else None,
        )(materialize_partitions)


def _format_log_entry(outcomes: list[CellOutcome]) -> str:
    """Format all outcomes as one entry, because each entry costs Dagster a transaction."""
    lines = [o.message if o.error else f"{o.cell}: computed" for o in outcomes if o.status != "reused"]
    return "\n".join([*lines, f"reused {format_count(len(outcomes) - len(lines), 'cell')}"])


def _build_check_result(caveats: str | None) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=CAVEAT_CHECK,
        passed=not caveats,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"caveats": caveats} if caveats else None,
    )
