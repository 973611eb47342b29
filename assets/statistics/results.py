"""Result tables in which a statistic that cannot be computed is null, and the column `reason` says why."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from typing import Any

import numpy as np
import polars as pl

type ResultRow = dict[str, Any]


class InsufficientDataError(Exception):
    """The data cannot support a statistic. The message is stored in the row's `reason`, so it is hashed."""


def require_data(condition: Any, reason: str) -> None:
    if not condition:
        raise InsufficientDataError(reason)


@contextmanager
def record_failure_reason(row: ResultRow) -> Iterator[ResultRow]:
    """Catch an InsufficientDataError and append its message to `row["reason"]`. Other values are kept."""
    try:
        yield row
    except InsufficientDataError as error:
        _append_reason(row, str(error))


def _append_reason(row: ResultRow, reason: str) -> None:
    if reason not in (previous := row.get("reason") or ""):
        row["reason"] = f"{previous}; {reason}" if previous else reason


class ResultTable:
    """A table that is built row by row. `columns` maps space-separated column names to their type."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self._schema = {name: dtype for names, dtype in columns.items() for name in names.split()}
        self._schema["reason"] = str
        self._rows: list[ResultRow] = []

    def add_row(self, **values: Any) -> ResultRow:
        """Append a row and return it, so that the caller can add more values."""
        self._rows.append(values)
        return values

    def to_frame(self, empty_reason: str = "no answer has a score") -> pl.DataFrame:
        """Return the rows with non-finite values as null, or one row with `empty_reason` if there is none."""
        for row in self._rows:
            assert row.keys() <= self._schema.keys(), row.keys() - self._schema.keys()
            for name, value in list(row.items()):
                if isinstance(value, float) and not isfinite(value):
                    row[name] = None
                    _append_reason(row, f"{name} is undefined for these scores")
        return pl.DataFrame(self._rows or [{"reason": empty_reason}], schema=self._schema)


def iter_groups(table: pl.DataFrame, column: str) -> Iterator[tuple[Any, pl.DataFrame]]:
    """Yield each non-null value of `column` with its rows, in sorted order."""
    groups = table.drop_nulls(column).partition_by(column, as_dict=True)
    return ((key[0], groups[key]) for key in sorted(groups))


def get_group_indices(labels: pl.Series) -> np.ndarray:
    """Return the index of each label among the sorted distinct labels."""
    return labels.rank("dense").to_numpy().astype(int) - 1
