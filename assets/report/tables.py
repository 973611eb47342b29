"""The report's inputs, and their tables as the pages show them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from personascope.assets.core import AssetFunction, AssetInput, Study
from personascope.assets.core.context import collect_caveats
from personascope.assets.core.graph import Graph
from personascope.resources.storage.store import TABLE_FILE


@dataclass(frozen=True)
class AssetDescription:
    """What the report needs of an asset's declaration. It is a setting, so a change outdates the report."""

    name: str
    study_name: str
    description: str
    model_axis: str | None
    upstream_names: tuple[str, ...]

    @classmethod
    def from_graph(cls, graph: Graph, asset: AssetFunction) -> Self:
        upstream_names = tuple(upstream.name for upstream in graph.get_upstream_assets(asset))
        return cls(asset.name, graph.studies[asset].name, asset.description, asset.model_axis, upstream_names)

    def to_stored(self) -> list[Any]:
        return [self.name, self.study_name, self.description, self.model_axis, list(self.upstream_names)]


@dataclass(frozen=True)
class ReportInput(AssetInput):
    """An asset's stored cells, with its description and its study."""

    asset: AssetDescription
    study: Study

    @property
    def has_table(self) -> bool:
        return TABLE_FILE in self.cells[0].files

    @property
    def caveats(self) -> list[str]:
        return collect_caveats(self.cells)


def load_tables(inputs: Iterable[ReportInput]) -> dict[str, pl.DataFrame]:
    """Return the rows to show, by the name of each asset that gets a page."""
    tables = {}
    for each in (each for each in inputs if each.has_table):
        condense_table = each.study.report.condense_table
        if (rows := condense_table(each.table) if condense_table else each.table) is not None:
            tables[each.name] = rows
    return tables


def serialize_rows(rows: pl.DataFrame) -> str:
    """Return `rows` as JSON by column. It contains no `<`, so no text can close its script element."""
    return rows.select(pl.all().implode()).write_json().replace("<", "\\u003c")
