"""Reads and validates users' tables. Every error names the file, the row and the cause."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_args
from unicodedata import normalize

import polars as pl
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from personascope.resources.errors import UserError, suggest_name

from .table_files import MAX_FILE_BYTES as MAX_FILE_BYTES
from .table_files import AmbiguousValue, NumberedRecords, normalize_column_name, read_records
from .table_files import build_row_error as build_row_error

# Columns that results are grouped by, where a second spelling would split a group.
GROUP_COLUMNS = ("group", "suite", "provider", "persona")
DECIMAL_COMMA, MAYBE_THOUSANDS = re.compile(r"-?\d+,\d+%?"), re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}%?")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Row(BaseModel):
    """A row of a user's file. Other columns are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def read_rows[RowType: Row](
    path: Path, row_type: type[RowType], *, unique: Sequence[str] = ()
) -> dict[int, RowType]:
    """Return the file's rows by line number, or by position in a JSON list or a Parquet file."""
    return validate_rows(path, read_records(path, _list_required_fields(row_type)), row_type, unique=unique)


def validate_rows[RowType: Row](
    path: Path | str, records: NumberedRecords, row_type: type[RowType], *, unique: Sequence[str]
) -> dict[int, RowType]:
    """Validate each record. Two rows may have equal `unique` columns only if those are empty."""
    fields, required = (
        {normalize_column_name(name): name for name in row_type.model_fields},
        _list_required_fields(row_type),
    )
    rows: dict[int, RowType] = {}
    first_seen: dict[tuple[Any, ...], int] = {}
    numbers = _NumberParser(row_type)
    for row_number, record in records:
        if not isinstance(record, dict):
            raise build_row_error(path, row_number, "this is not an object with named fields")
        known_fields = [
            (field, value)
            for name, value in record.items()
            if (field := fields.get(normalize_column_name(name)))
        ]
        if len(dict(known_fields)) < len(known_fields):
            raise build_row_error(path, row_number, "a field is given twice, in different spellings")
        for name, value in known_fields:
            if isinstance(value, AmbiguousValue):
                raise build_row_error(path, row_number, f"'{name}' is {value.cause}")
        try:
            row = row_type.model_validate(
                {
                    n: numbers.parse_value(row_number, n, v)
                    for n, v in known_fields
                    if n in required or v not in ("", None)
                }
            )
        except ValidationError as error:
            raise build_row_error(path, row_number, describe_validation_error(error)) from None
        key = tuple(getattr(row, name) for name in unique)
        if any(value is not None for value in key) and first_seen.setdefault(key, row_number) != row_number:
            raise build_row_error(
                path, row_number, f"{_format_key(unique, key)} is already in row {first_seen[key]}"
            )
        rows[row_number] = row
    numbers.validate_number_format(path)
    for name in [*(unique if len(unique) > 1 else ()), *(name for name in GROUP_COLUMNS if name in fields)]:
        _validate_spelling(path, name, {row_number: getattr(row, name) for row_number, row in rows.items()})
    if not rows:
        raise UserError(f"{path} has no rows.")
    return rows


class _NumberParser:
    """Accepts decimal commas. Whether 1,234 is a decimal depends on the other numbers in the file."""

    def __init__(self, row_type: type[Row]) -> None:
        self._fields = {
            name for name, field in row_type.model_fields.items() if _is_real_number(field.annotation)
        }
        self._has_decimal_commas = False
        self._ambiguous_numbers: dict[bool, tuple[int, str, str]] = {}

    def parse_value(self, row_number: int, name: str, value: Any) -> Any:
        if name not in self._fields or not isinstance(value, str):
            return value
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        if MAYBE_THOUSANDS.fullmatch(text):
            self._ambiguous_numbers.setdefault("," in text, (row_number, name, text))
        elif DECIMAL_COMMA.fullmatch(text):
            self._has_decimal_commas = True
        return text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) else text

    def validate_number_format(self, path: Path | str) -> None:
        if ambiguous_number := self._ambiguous_numbers.get(not self._has_decimal_commas):
            row_number, name, text = ambiguous_number
            cause = f"'{name}' is {text}, which may be thousands. Use decimal points, and no other marks"
            raise build_row_error(path, row_number, cause)


def _is_real_number(annotation: Any) -> bool:
    return annotation in (float, Decimal) or any(map(_is_real_number, get_args(annotation)))


def validate_unique_across_files(files: Mapping[Path, Mapping[int, Row]], unique: Sequence[str]) -> None:
    first_seen: dict[tuple[Any, ...], Path] = {}
    for file, rows in files.items() if len(files) > 1 else ():
        for row_number, row in rows.items():
            key = tuple(getattr(row, name) for name in unique)
            if (other := first_seen.setdefault(key, file)) != file:
                raise build_row_error(file, row_number, f"{_format_key(unique, key)} is already in {other}")


def _format_key(names: Sequence[str], values: Sequence[Any]) -> str:
    return ", ".join(f"{n} '{v}'" for n, v in zip(names, values, strict=True) if v is not None)


def read_table(path: Path, row_type: type[Row], *, unique: Sequence[str] = ()) -> pl.DataFrame:
    return build_table(read_rows(path, row_type, unique=unique))


def build_table(rows: Mapping[int, Row]) -> pl.DataFrame:
    return pl.DataFrame([row.model_dump() for row in rows.values()], infer_schema_length=None).cast(
        {pl.Null: pl.String}
    )


class NamedText(Row):
    name: Text
    text: str | None


def read_named_text(path: Path, name: str, row_type: type[NamedText] = NamedText) -> pl.DataFrame:
    """Return the row `name` of a `name,text` file, without its name column."""
    rows = {row.name: row for row in read_rows(path, row_type, unique=["name"]).values()}
    if name not in rows:
        raise UserError(f"{path} has no row named '{name}'. {suggest_name(name, rows)}")
    record = rows[name].model_dump(exclude={"name"}) | {"text": (rows[name].text or "").strip()}
    return pl.DataFrame([record], schema=dict.fromkeys(record, pl.String))


def _list_required_fields(row_type: type[Row]) -> list[str]:
    return [name for name, field in row_type.model_fields.items() if field.is_required()]


def _validate_spelling(path: Path | str, name: str, values: dict[int, Any]) -> None:
    """Refuse two spellings of a value, such as `Urgency` and `urgency`, which would split a group."""
    first: dict[str, int] = {}
    for row_number, value in values.items():
        if value is None:
            continue
        if "\0" in str(value) or "\x1b" in str(value):
            raise build_row_error(path, row_number, f"{name} {value!r} holds a control character")
        other = first.setdefault(normalize("NFKC", str(value)).casefold().rstrip("."), row_number)
        if values[other] != value:
            cause = f"{name} '{value}' is spelt '{values[other]}' in row {other}. Use one spelling"
            raise build_row_error(path, row_number, cause)


def describe_validation_error(error: ValidationError) -> str:
    first = error.errors()[0]
    field, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        return f"the field '{field}' is missing"
    if first["type"] == "string_too_short" or first["input"] is None:
        return f"'{field}' is empty"
    return f"'{field}' is {str(first['input'])[:60]!r}: {message}" if field else message
