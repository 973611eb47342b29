"""A mean over units, such as scenarios or questions, with its 95% Student's t interval."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from .grouping import aggregate_groups

MIN_UNITS = 3


def compute_unit_means(rows: pl.DataFrame, by: Sequence[str], unit: str, value: str) -> pl.DataFrame:
    """Return one row for each group and `unit`, with the mean of `value` over its seeds and wordings."""
    return aggregate_groups(rows.drop_nulls(value), [*by, unit], pl.col(value).mean())


def compute_critical_t(sample_sizes: np.ndarray) -> np.ndarray:
    """Return the two-sided 95% critical values, with at least one degree of freedom."""
    from scipy import stats

    return stats.t.ppf(0.975, np.maximum(sample_sizes - 1, 1))


def estimate_mean(units: pl.DataFrame, by: Sequence[str], value: pl.Expr, name: str) -> pl.DataFrame:
    """Return each group's mean of `value` in the column `name`, with `low`, `high` and `n`."""
    table = aggregate_groups(
        units, by, value.mean().alias(name), unit_sd=value.std(), n=value.count().cast(pl.Int64)
    )
    critical_t = pl.Series(compute_critical_t(table["n"].to_numpy()))
    margin = pl.when(pl.col("n") >= MIN_UNITS).then(critical_t * pl.col("unit_sd") / pl.col("n").sqrt())
    return table.select(*by, name, low=pl.col(name) - margin, high=pl.col(name) + margin, n="n")


def format_estimate(value: float, low: float | None, high: float | None, format_spec: str = "+.3f") -> str:
    interval = "" if low is None else f" [{low:{format_spec}}, {high:{format_spec}}]"
    return f"{value:{format_spec}}{interval}"
