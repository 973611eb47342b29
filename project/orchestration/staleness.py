"""Shows in the UI which partitions are not current. Dagster's own staleness only approximates that."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

import dagster as dg

from personascope.assets.core import Cell
from personascope.assets.core.lineage import Lineage, format_partition_key
from personascope.assets.core.partitions import Partitions
from personascope.assets.core.resolver import CellResolver
from personascope.resources.errors import UserError
from personascope.resources.storage.files import hash_json

from ..pipeline import Pipeline, open_pipeline
from .instance import fail_dead_runs
from .schedule import build_schedule

CHECK_NAME = "is_current"
# The UI has no login, so it listens only on this machine.
HOST, PORT_VARIABLE = "127.0.0.1", "PERSONASCOPE_UI_PORT"
INTERVAL_SECONDS = 20
MAX_LISTED_PARTITIONS = 500


def build_staleness_definitions(
    pipeline: Pipeline, lineage: Lineage
) -> tuple[dg.AssetChecksDefinition, dg.SensorDefinition]:
    """Build each asset's check, which lists its stale partitions, and the sensor that updates the checks."""
    assets = {asset.name: asset for asset in pipeline.graph.assets}
    loaded_signature = _get_definitions_signature(pipeline, lineage)
    description = "No partition is missing, failed or outdated."

    @dg.multi_asset_check(
        specs=[dg.AssetCheckSpec(CHECK_NAME, asset=name, description=description) for name in assets],
        can_subset=True,
    )
    def check_staleness(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        resolver = CellResolver(pipeline.store)
        for key in context.selected_asset_check_keys:
            rows = _list_stale_partitions(lineage.partitions[assets[key.asset_key.path[0]]], resolver)
            yield dg.AssetCheckResult(
                asset_key=key.asset_key, check_name=CHECK_NAME, **_build_check_result(rows)
            )

    @dg.sensor(
        minimum_interval_seconds=INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Shows edits and dead runs in the UI. It computes nothing, and spends nothing.",
    )
    def watch_study(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        fail_dead_runs(context.instance, pipeline.store)
        try:
            current_pipeline = open_pipeline(pipeline.file)
            current_lineage = Lineage(current_pipeline.graph)
            signature = _get_definitions_signature(current_pipeline, current_lineage)
            if signature != loaded_signature and (port := os.getenv(PORT_VARIABLE)):
                # Definitions that fail to load would also remove this sensor, so validate them first.
                build_schedule(current_pipeline)
                _reload_workspace(int(port))
            return _build_sensor_result(current_pipeline, current_lineage, context)
        except (UserError, OSError) as error:
            return dg.SensorResult(skip_reason=f"The study file cannot be read. {error}")

    return check_staleness, watch_study


def _build_sensor_result(
    pipeline: Pipeline, lineage: Lineage, context: dg.SensorEvaluationContext
) -> dg.SensorResult:
    """Report the check results that changed, or that the UI hides because a materialization is newer."""
    resolver, cursor, events = CellResolver(pipeline.store), json.loads(context.cursor or "{}"), []
    entries = (record.asset_entry for record in context.instance.get_asset_records())
    storage_ids = {entry.asset_key.path[0]: entry.last_materialization_storage_id for entry in entries}
    for asset, partitions in lineage.partitions.items():
        rows = _list_stale_partitions(partitions, resolver)
        if cursor.get(asset.name) != (result_hash := hash_json([rows, storage_ids.get(asset.name)])):
            cursor[asset.name] = result_hash
            events.append(
                dg.AssetCheckEvaluation(dg.AssetKey(asset.name), CHECK_NAME, **_build_check_result(rows))
            )
    skip_reason = None if events else "Nothing has changed."
    return dg.SensorResult(asset_events=events, skip_reason=skip_reason, cursor=json.dumps(cursor))


def _list_stale_partitions(partitions: Partitions, resolver: CellResolver) -> list[dict[str, str]]:
    rows = []
    for partition, cells in partitions.cells.items():
        if statuses := [_get_cell_status(cell, resolver) for cell in cells if not resolver.find_cell(cell)]:
            status, reason = next((entry for entry in statuses if entry[0] == "failed"), statuses[0])
            rows.append({"partition": format_partition_key(partition) or "", "status": status, "why": reason})
    return rows


def _get_cell_status(cell: Cell, resolver: CellResolver) -> tuple[str, str]:
    if resolver.has_failed(cell):
        return "failed", resolver.get_failures(cell).cause
    was_computed = resolver.store.find_manifest_entry(cell.asset.name, cell.key)
    return "outdated" if was_computed else "missing", resolver.explain_status(cell)


def _build_check_result(rows: list[dict[str, str]]) -> dict[str, Any]:
    counts = Counter(row["status"] for row in rows)
    records = [dg.TableRecord(dict(row)) for row in rows[:MAX_LISTED_PARTITIONS]]
    return {
        "passed": not rows,
        "severity": dg.AssetCheckSeverity.WARN,
        "description": ", ".join(f"{count} {status}" for status, count in counts.items()) or "All current",
        "metadata": {"partitions": dg.MetadataValue.table(records)} if records else {},
    }


def _get_definitions_signature(pipeline: Pipeline, lineage: Lineage) -> object:
    """Return the parts of `pipeline` that require a reload of the definitions when they change."""
    keys = [(partitions.models, partitions.trials) for partitions in lineage.partitions.values()]
    return pipeline.schedule, lineage.versions, keys


def _reload_workspace(port: int) -> None:
    query = json.dumps({"query": "mutation { reloadWorkspace { __typename } }"})
    with closing(HTTPConnection(HOST, port, timeout=45)) as connection:
        connection.request("POST", "/graphql", query, {"Content-Type": "application/json"})
        connection.getresponse()
