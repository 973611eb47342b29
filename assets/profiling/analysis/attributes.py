"""H2 in relation to user-supplied model attributes, such as size, thinking mode or release date."""

import re
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import model_validator

from personascope.assets.io.rows import Row, Text, validate_rows
from personascope.assets.io.table_files import AmbiguousValue, read_records
from personascope.assets.statistics.results import ResultRow, ResultTable, iter_groups, record_failure_reason

from ..rubric import Rubric
from ..scores import MISSING_SCORE_TEXTS
from .composites import select_complete_rows
from .measures import compute_correlation, compute_partial_correlation, is_high

ISO_DATE = r"^\d{4}-\d\d(-\d\d)?([ T].*)?$"
# A date with the day or month first, or a number with a thousands separator. Both would sort incorrectly.
AMBIGUOUS_FORMAT = re.compile(
    r"\d\d?[./ -](\d\d?|[A-Za-z]{3,9})[./ -]\d{4}|\d\d?/\d\d?/\d\d|\d+(,\d{3})+ ?\w?"
)
SUFFIX_EXPONENTS = {r"\s*k$": "e3", r"\s*m$": "e6", r"\s*b$": "e9", r"\s*t$": "e12"}
MISSING_ATTRIBUTE_TEXTS = MISSING_SCORE_TEXTS - {"none"}


class AttributeRow(Row):
    model: Text
    values: dict[str, Any]

    @model_validator(mode="after")
    def validate_values(self) -> Self:
        for name, value in self.values.items():
            if isinstance(value, AmbiguousValue):
                raise ValueError(f"'{name}' is {value.cause}")
            if AMBIGUOUS_FORMAT.fullmatch(str(value).strip()):
                raise ValueError(f"'{name}' is '{value}'. Write a date as 2024-01-31, and a thousand as 1000")
        return self


def read_attributes(file: Path) -> pl.DataFrame:
    """Return one row for each model and attribute. Every column of `file` except `model` is an attribute."""
    records = ((number, _nest_attributes(record)) for number, record in read_records(file, ["model"]))
    rows = [
        (row.model, name, text)
        for row in validate_rows(file, records, AttributeRow, unique=["model"]).values()
        for name, value in row.values.items()
        if name and value is not None and (text := str(value).strip()).lower() not in MISSING_ATTRIBUTE_TEXTS
    ]
    return pl.DataFrame(rows, dict.fromkeys(["model", "attribute", "value"], pl.String), orient="row")


def _nest_attributes(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    values = {str(name).strip().lower(): value for name, value in record.items()}
    return {"model": values.pop("model", None), "values": values}


def build_attribute_table(attributes: pl.DataFrame, models: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    results = ResultTable(
        {
            "condition attribute level": str,
            "n_models": int,
            "h2_r h2_p partial_r partial_p split_rho outcome_rho split_mean outcome_mean": float,
        }
    )
    for attribute, values in iter_groups(attributes.drop_nulls(["model", "value"]), "attribute"):
        values = values.select("model", Level="value", Rank=_rank_values(values["value"]))
        for condition, rows in iter_groups(
            models.join(values, on="model", maintain_order="left"), "condition"
        ):
            keys = {"condition": condition, "attribute": attribute}
            with record_failure_reason(results.add_row(**keys)) as row:
                rows, split, outcome = select_complete_rows(rows, rubric)
                _add_h2(row, split, outcome)
                is_ordinal = rows["Rank"].n_unique() > 2
                if is_ordinal:
                    ranks = rows["Rank"].rank().to_numpy()
                    rows = rows.with_columns(Level=np.where(is_high(ranks), "upper half", "lower half"))
                    for name, scores in {"split_rho": split, "outcome_rho": outcome}.items():
                        row[name] = compute_correlation(ranks, pl.Series(scores).rank().to_numpy())[0]
                for level, level_models in iter_groups(rows, "Level"):
                    with record_failure_reason(results.add_row(**keys, level=level)) as level_row:
                        _add_h2(level_row, *select_complete_rows(level_models, rubric)[1:])
                levels = rows["Level"].to_numpy()
                covariates = ranks[:, None] if is_ordinal else levels[:, None] == np.unique(levels)[1:]
                row["partial_r"], row["partial_p"] = compute_partial_correlation(split, outcome, covariates)
    return results.to_frame("no model has an attribute")


def _add_h2(row: ResultRow, split: np.ndarray, outcome: np.ndarray) -> None:
    row["n_models"] = len(split)
    if len(split):
        row.update(split_mean=split.mean(), outcome_mean=outcome.mean())
    row["h2_r"], row["h2_p"] = compute_correlation(split, outcome)


def _rank_values(values: pl.Series) -> pl.Series:
    """Return ranks if all `values` are dates or all are numbers, such as 7 or 135M, and otherwise nulls."""
    if values.str.contains(ISO_DATE).all():
        return values.rank()
    numbers = values.str.to_lowercase().str.replace(",", ".")
    for suffix, exponent in SUFFIX_EXPONENTS.items():
        numbers = numbers.str.replace(suffix, exponent)
    numbers = numbers.cast(pl.Float64, strict=False)
    return numbers.clear(len(numbers)) if numbers.has_nulls() else numbers.rank()
