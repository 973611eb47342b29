"""Which rows of the results are incomplete, and which models and libraries produced the results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from personascope.assets.core.report_content import TablesByName
from personascope.resources.engine.calls import ADAPTER_CONFIG

from .links import ANY_VALUE, build_link
from .tables import ReportInput


def iter_exclusions(inputs: Mapping[str, ReportInput], tables: TablesByName) -> Iterator[dict[str, Any]]:
    """Yield the count and the most frequent reason for each column that marks rows as incomplete."""
    for name, table in tables.items():
        content = inputs[name].study.report
        if name in content.complete_tables:
            continue
        exclusions: list[tuple[Any, Any, dict[str, Any]]] = [
            (table[column].count(), table[column].drop_nulls().mode().min(), {column: ANY_VALUE})
            for column in content.reason_columns
            if table.schema.get(column) == pl.String
        ]
        exclusions += [
            (table[column].sum(), reason, {column: True})
            for column, reason in content.flag_columns.items()
            if table.schema.get(column) == pl.Boolean
        ]
        for row_count, reason, row_filter in exclusions:
            if row_count:
                url = build_link(name, row_filter)
                yield {"table_name": name, "row_count": row_count, "reason": reason, "url": url}


def collect_model_names(inputs: Iterable[ReportInput]) -> dict[str, list[str]]:
    """Return the names of each model identity. A name that has several identities is listed by seed."""
    identities_by_name: dict[str, dict[tuple[Any, str], None]] = defaultdict(dict)
    for name, seed, model in _iter_models(inputs):
        identity = ", ".join(f"{part} {value}" for part, value in model.items() if value and part != "engine")
        identities_by_name[name][seed, identity] = None
    names: dict[str, list[str]] = defaultdict(list)
    for name, seeded_identities in identities_by_name.items():
        is_ambiguous = len({identity for _, identity in seeded_identities}) > 1
        for seed, identity in seeded_identities:
            label = f"{name} (seed {seed})" if is_ambiguous and seed is not None else name
            if label not in names[identity]:
                names[identity].append(label)
    return names


def _iter_models(inputs: Iterable[ReportInput]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Yield the name, the seed and the identity of each model of each cell."""
    for each in (each for each in inputs if each.study.report.lists_models):
        for cell in each.cells:
            key, model = cell.fingerprint_inputs.key, cell.fingerprint_inputs.model
            # A cell that trains an adapter has the adapter's name in its key, but the base as its model.
            if model and ADAPTER_CONFIG not in cell.files:
                yield str(key.get(each.asset.model_axis or "model") or each.name), key.get("seed"), model
            for role, role_model in cell.fingerprint_inputs.models.items():
                yield f"{role} in {each.name}", key.get("seed"), role_model


def collect_library_versions(inputs: Iterable[ReportInput]) -> dict[str, list[str]]:
    """Return each library's versions at the time when the cells were computed."""
    versions: dict[str, set[str]] = defaultdict(set)
    for cell in (cell for each in inputs for cell in each.cells):
        for library, version in cell.metadata["versions"].items():
            versions[library].add(version)
    return {library: sorted(numbers) for library, numbers in versions.items()}
