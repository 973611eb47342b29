"""Grouped aggregation whose floating-point results are the same in every run."""

from collections.abc import Iterable

import polars as pl

GROUP_ROWS = "__group_rows"


def aggregate_groups(
    table: pl.DataFrame, by: str | Iterable[str], *aggregations: pl.Expr, **named_aggregations: pl.Expr
) -> pl.DataFrame:
    """Return `table.group_by(by, maintain_order=True).agg(...)`, with each group summed in row order.

    Polars otherwise sums partitions of a group in the order in which its threads finish. The last bits of a
    mean would then differ between runs, and outdate every cell downstream. An aggregation that collects a
    group's rows cannot be partitioned, so adding one selects the sequential algorithm.
    """
    row_indices = pl.int_range(pl.len()).alias(GROUP_ROWS)
    groups = table.group_by(by, maintain_order=True)
    return groups.agg(row_indices, *aggregations, **named_aggregations).drop(GROUP_ROWS)
