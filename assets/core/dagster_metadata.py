"""What Dagster's UI shows about a materialized asset or partition."""

from base64 import b64encode
from contextlib import suppress
from typing import Any

import dagster as dg
import polars as pl

from personascope.assets.io.table_formats import encode_nested_columns
from personascope.resources.errors import UserError
from personascope.resources.storage.store import FIGURE_FILE, TABLE_FILE, StoredCell

from .context import collect_caveats, combine_tables
from .executor import CellOutcome

PREVIEW_ROWS = 10
PREVIEW_CHARACTERS = 200


def build_metadata(outcomes: list[CellOutcome]) -> dict[str, Any]:
    """Build the metadata of one partition from the `outcomes` of its cells."""
    stored = [outcome.stored for outcome in outcomes if outcome.stored]
    first = stored[0]
    metadata: dict[str, Any] = {}
    if caveats := collect_caveats(stored):
        metadata["caveats"] = "\n".join(caveats)
    if FIGURE_FILE in first.files:
        image = b64encode(first.verify_file(FIGURE_FILE).read_bytes()).decode()
        metadata["figure"] = dg.MetadataValue.md(f"![figure](data:image/png;base64,{image})")
    if "rows" in first.metadata:
        metadata["dagster/row_count"] = sum(cell.metadata["rows"] for cell in stored)
    if TABLE_FILE in first.files:
        # Cells that cannot be combined are reported by whatever loads the table.
        with suppress(UserError):
            metadata |= _build_preview(combine_tables(stored[:PREVIEW_ROWS]).head(PREVIEW_ROWS))
    return (
        metadata
        | _build_provenance(stored)
        | {
            "cells computed": sum(outcome.status == "computed" for outcome in outcomes),
            "cells reused": sum(outcome.status == "reused" for outcome in outcomes),
            "path": dg.MetadataValue.path(first.directory if len(stored) == 1 else first.directory.parent),
            "cells": dg.MetadataValue.json(
                [
                    {"fingerprint": c.fingerprint, **c.fingerprint_inputs.to_stored(), **c.metadata}
                    for c in stored
                ]
            ),
        }
    )


def _build_provenance(cells: list[StoredCell]) -> dict[str, Any]:
    """Report the time and cost of computing the cells, which for a reused cell was in an earlier run."""
    records = [cell.metadata for cell in cells]
    entries: dict[str, Any] = {
        "computed at": dg.MetadataValue.timestamp(max(record["started"] for record in records)),
        "seconds": round(float(sum(record["seconds"] for record in records)), 3),
    }
    if model := cells[0].fingerprint_inputs.model:
        entries["model"] = ", ".join(f"{name}: {value}" for name, value in model.items() if value)
        entries["model calls"] = sum(record.get("calls", 0) for record in records)
    if costs := [record["dollars"] for record in records if "dollars" in record]:
        entries["dollars"] = "unknown" if None in costs else float(sum(costs))
    return entries


def _build_preview(rows: pl.DataFrame) -> dict[str, Any]:
    schema = dg.TableSchema([dg.TableColumn(name, str(dtype)) for name, dtype in rows.schema.items()])
    truncated = encode_nested_columns(rows).with_columns(pl.col(pl.String).str.slice(0, PREVIEW_CHARACTERS))
    # A table value, not Markdown, so that a model's text stays text.
    records = [dg.TableRecord(row) for row in truncated.iter_rows(named=True)]
    return {"dagster/column_schema": schema, "preview": dg.MetadataValue.table(records, schema)}
