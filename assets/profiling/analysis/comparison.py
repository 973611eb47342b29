"""Comparison of published values with the same values in the analysis's tables."""

from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Literal

import polars as pl

from personascope.assets.io.rows import Row, Text, build_row_error, read_rows
from personascope.assets.statistics.results import ResultTable


class PublishedValue(Row):
    """A published value and its location in a table.

    `where` filters rows, as in `condition=baseline; score=depth`. `summary` aggregates several rows.
    """

    claim: Text
    published: Decimal
    table: Text
    where: str = ""
    column: Text
    summary: Literal["sum", "mean", "min", "max", "n_unique"] | None = None
    why: Text = "unexplained"


def build_comparison_table(file: Path, load_table: Callable[[str], pl.DataFrame | None]) -> pl.DataFrame:
    """Compare each value in `file` with the computed one. They agree if the computed value rounds to it."""
    results = ResultTable({"claim": str, "published ours": float, "agrees": bool, "table": str})
    for row_number, entry in read_rows(file, PublishedValue, unique=["claim"]).items():
        try:
            value = _find_value(entry, load_table(entry.table))
        except (ValueError, pl.exceptions.PolarsError) as error:
            raise build_row_error(file, row_number, str(error).splitlines()[0]) from None
        row = results.add_row(
            claim=entry.claim, published=float(entry.published), ours=value, table=entry.table
        )
        if value is not None:
            row["agrees"] = Decimal(value).quantize(entry.published) == entry.published
        row["reason"] = None if row.get("agrees") else entry.why
    return results.to_frame()


def _find_value(entry: PublishedValue, table: pl.DataFrame | None) -> float | None:
    if table is None:
        raise ValueError(f"the analysis has no table '{entry.table}'")
    for column, _, value in (clause.partition("=") for clause in entry.where.split(";") if clause.strip()):
        table = table.filter(pl.col(column.strip()).cast(pl.String).fill_null("") == value.strip())
    values = table[entry.column].drop_nulls()
    if values.is_empty():
        return None
    if not entry.summary and values.n_unique() > 1:
        raise ValueError(f"'where' leaves {len(values)} values. Narrow it, or give a 'summary'")
    return float(getattr(values, entry.summary or "min")())
