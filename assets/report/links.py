"""The links from a finding to its rows, and from a row to the upstream rows that it was computed from."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import polars as pl

from personascope.assets.core import Finding
from personascope.assets.core.report_content import TablesByName

from .tables import ReportInput

# For each link column of a source: the downstream column, and the source's values, or None for any value.
type ColumnLinks = dict[str, tuple[str, list[str] | None]]

ANY_VALUE = "*"
MAX_LISTED_VALUES = 200


def build_link(table_name: str, row_filter: Mapping[str, Any] | None = None) -> str:
    """Return the URL of a table's rows. A value of None is ignored, and ANY_VALUE matches all but null."""
    parameters = {
        column: str(value).lower() if isinstance(value, bool) else value
        for column, value in (row_filter or {}).items()
        if value is not None
    }
    return f"{table_name}.html" + (f"#{urlencode(parameters, quote_via=quote)}" if parameters else "")


def split_summary(finding: Finding) -> tuple[str, str, str]:
    """Split the summary around its link text. If it lacks that text, append a link named "rows".

    An occurrence inside a longer name or number, such as 0.5 in `qwen-0.5b` or in 10.55, does not count.
    """
    if finding.link_text:
        pattern = rf"(?<![\w.+-])(?<!\d,){re.escape(finding.link_text)}(?![\w%-]|\.\w|,\d)"
        if match := re.search(pattern, finding.summary):
            return finding.summary[: match.start()], match[0], finding.summary[match.end() :]
    return f"{finding.summary} (", "rows", ")"


def list_sources(name: str, inputs: Mapping[str, ReportInput], table_names: Collection[str]) -> list[str]:
    """List the nearest tables upstream of the asset `name`."""
    sources = []
    for upstream in inputs[name].asset.upstream_names:
        sources += [upstream] if upstream in table_names else list_sources(upstream, inputs, table_names)
    return list(dict.fromkeys(sources))


def build_source_links(
    inputs: Mapping[str, ReportInput], tables: TablesByName
) -> dict[str, dict[str, ColumnLinks]]:
    """For each table and each of its sources, return the columns on which their rows are matched."""
    link_columns = {
        each.study: ["model", "seed", *each.study.report.link_columns] for each in inputs.values()
    }
    for each in inputs.values():
        axes = (axis for cell in each.cells for axis in cell.fingerprint_inputs.key)
        link_columns[each.study] = list(dict.fromkeys([*link_columns[each.study], *axes]))

    def match_columns(table: pl.DataFrame, source_name: str) -> ColumnLinks:
        source, study = tables[source_name], inputs[source_name].study
        aliases, links = study.report.link_aliases.get(source_name, {}), {}
        for name in link_columns[study]:
            column = aliases[name] if aliases.get(name) in table.columns else name
            if column in table.columns and name in source.columns and not source[name].dtype.is_nested():
                links[name] = column, _list_values(source[name])
        return links

    return {
        name: {source: match_columns(table, source) for source in list_sources(name, inputs, tables)}
        for name, table in tables.items()
    }


def _list_values(column: pl.Series) -> list[str] | None:
    """List a source's values, so that the page can omit a link that would match no row."""
    values = column.unique().sort()
    return None if values.has_nulls() or len(values) > MAX_LISTED_VALUES else values.cast(pl.String).to_list()
