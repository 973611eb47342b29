"""Reads the records of each supported table format. `rows.py` validates them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import polars as pl

from personascope.resources.errors import UserError

from .yaml_files import read_yaml

MAX_FILE_BYTES = 1 << 30
MAX_YAML_BYTES = 8 << 20
MAX_PARQUET_ROWS = 10_000_000
MAX_HEADER_ROW = 20
SEPARATORS = "\t,;|"
MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+(\d+):[A-Z]+(\d+))"')

type NumberedRecords = Iterator[tuple[int, Any]]


@dataclass(frozen=True)
class AmbiguousValue:
    """A value that is refused if its column is used."""

    cause: str
    text: str

    def __str__(self) -> str:
        return self.text


def build_row_error(path: Path | str, number: int, cause: str) -> UserError:
    return UserError(f"{path}, row {number}: {cause}")


def normalize_column_name(name: object) -> str:
    """Return a name under which `answerKey`, `Answer Key` and `answer_key` are equal."""
    return re.sub(r"[\s_-]", "", str(name)).casefold()


def read_records(path: Path, required: list[str]) -> NumberedRecords:
    """Yield each record with its row number. The `required` column names identify the header row."""
    _validate_size(path, path.stat().st_size)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return _iter_delimited_records(path, _read_text(path), required)
        case ".jsonl" | ".ndjson":
            lines = enumerate(_read_text(path).split("\n"), start=1)
            return ((number, _parse_json(path, line, number)) for number, line in lines if line.strip())
        case ".json":
            return enumerate(_require_list(path, _parse_json(path, _read_text(path), 1)), start=1)
        case ".yaml" | ".yml":
            rows = _require_list(path, read_yaml(path, max_bytes=MAX_YAML_BYTES, as_written=True))
            return _iter_yaml_records(path, rows)
        case ".parquet":
            return _iter_parquet_records(path)
        case ".xlsx":
            return _iter_workbook_records(path, required)
    raise UserError(f"{path} must be a .csv, .tsv, .jsonl, .json, .yaml, .parquet or .xlsx file.")


def _validate_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{path} holds more than the limit of {MAX_FILE_BYTES >> 30} GiB.")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise build_row_error(path, line, "this is not UTF-8 text. Save the file as UTF-8") from None


def _require_list(path: Path, rows: Any) -> Any:
    if not isinstance(rows, list):
        raise UserError(f"{path} must hold a list of rows.")
    return rows


def _parse_json(path: Path, text: str, first_line: int) -> Any:
    def mark_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name, value in pairs:
            record[name] = AmbiguousValue("given twice", str(value)) if name in record else value
        return record

    try:
        # Floats stay text, so that the ids 1.1 and 1.10 remain distinct.
        return json.loads(text, parse_float=str, object_pairs_hook=mark_duplicate_keys)
    except RecursionError:
        raise build_row_error(path, first_line, "this is nested too deeply") from None
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise build_row_error(
            path, line, f"this is not valid JSON ({getattr(error, 'msg', error)})"
        ) from None


def _iter_yaml_records(path: Path, rows: Any) -> NumberedRecords:
    for index, row in enumerate(rows):
        number = rows.lc.item(index)[0] + 1
        # Between braces, `score: 7,5` is a score of 7 and an empty field named 5.
        if isinstance(row, dict) and (
            numeric_keys := [k for k, v in row.items() if v is None and str(k)[:1].isdigit()]
        ):
            raise build_row_error(
                path, number, f"the comma before {numeric_keys[0]} ends a value. Put that value in quotes"
            )
        yield number, row


def _iter_parquet_records(path: Path) -> NumberedRecords:
    try:
        table = pl.scan_parquet(path, glob=False)
        if table.select(pl.len()).collect().item() > MAX_PARQUET_ROWS:
            raise UserError(f"{path} has more than the limit of {MAX_PARQUET_ROWS:,} rows.")
        # pandas writes a missing value as NaN, which would become the text 'nan'.
        return enumerate(table.fill_nan(None).collect().iter_rows(named=True), start=1)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} is not a Parquet file ({error}).") from None


def _iter_delimited_records(path: Path, text: str, required: list[str]) -> NumberedRecords:
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = io.StringIO(text)

    def iter_rows(separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
        lines.seek(0)
        reader, number = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=True), 1
        try:
            for values in reader:
                yield number, values
                number = reader.line_num + 1
        except csv.Error as error:
            raise build_row_error(path, number, f"its quotation marks do not pair up ({error})") from None

    # The tab wins a tie, so that the commas in a one-column file remain text.
    separator, start, header = _find_header(
        path, {s: iter_rows(s, strict=False) for s in SEPARATORS}, required
    )
    for number, values in _iter_data_rows(start, header, iter_rows(separator, strict=True)):
        if len(values) < len(header) or any(value.strip() for value in values[len(header) :]):
            cause = f"it has {len(values)} values, and the header has {len(header)}"
            raise build_row_error(path, number, f"{cause}. Quote any text that holds {separator!r}")
        if separator == "\t" and _is_possibly_several_rows(values):
            cause = "its quotation marks may join several rows into one. Save the file as CSV or JSONL"
            raise build_row_error(path, number, cause)
        yield number, dict(zip(header, values, strict=False))


def _is_possibly_several_rows(values: list[str]) -> bool:
    """Whether quotation marks may have joined rows. Many programs write TSV without any quoting."""
    lines = "\t".join(values).split("\n")
    return min(len(lines), len(values)) > 1 and all(line.count("\t") == len(values) - 1 for line in lines)


def _iter_workbook_records(path: Path, required: list[str]) -> NumberedRecords:
    sheets, merged = _read_sheets(path)
    name, start, header = _find_header(path, {n: enumerate(rows, 1) for n, rows in sheets.items()}, required)
    for other, rows in sheets.items():
        if other != name and not all(
            _list_missing_columns(required, values) for values in rows[:MAX_HEADER_ROW]
        ):
            raise UserError(f"{path} has this table on two sheets, '{name}' and '{other}'. Keep one.")
    for cells, first, last in merged[name]:
        if int(last) > max(start, int(first)):
            cause = f"the cells {cells.decode()} are merged. Unmerge them, and fill in each"
            raise build_row_error(path, int(first), cause)
    for number, values in _iter_data_rows(start, header, enumerate(sheets[name], 1)):
        yield number, dict.fromkeys(header, "") | dict(zip(header, values, strict=False))


def _read_sheets(path: Path) -> tuple[dict[str, list[list[Any]]], dict[str, list[tuple[bytes, ...]]]]:
    """Return each visible sheet's rows, and its merged ranges with their first and last rows."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive, path.open("rb") as file:
            _validate_size(path, sum(part.file_size for part in archive.infolist()))
            sheets, merged = {}, {}
            books = (load_workbook(file, read_only=True, data_only=saved) for saved in (True, False))
            for value_sheet, typed in zip(*(book.worksheets for book in books), strict=True):
                # Some programs record a wrong size, which would cut rows off.
                value_sheet.reset_dimensions()
                typed.reset_dimensions()
                if value_sheet.sheet_state == "visible":
                    rows = zip(value_sheet.iter_rows(), typed.iter_rows(), strict=True)
                    sheets[value_sheet.title] = [list(map(_format_cell_value, *pair)) for pair in rows]
                    # A read-only sheet does not give its merged cells.
                    merged[value_sheet.title] = MERGED_RANGE.findall(
                        archive.read(value_sheet._worksheet_path)
                    )
        return sheets, merged
    except UserError:
        raise
    except Exception as error:
        # openpyxl propagates whatever its zip and XML readers raise.
        raise UserError(f"{path} is not an xlsx workbook ({error}).") from None


def _format_cell_value(cell: Any, typed: Any) -> str | AmbiguousValue:
    from openpyxl.utils.escape import unescape

    if cell.value is None and cell.data_type == "n" and typed.data_type == "f":
        return AmbiguousValue(
            "a formula with no saved value. Open the workbook and save it", str(typed.value)
        )
    if cell.value is None or (cell.data_type == "e" and cell.value == "#N/A"):
        return ""
    if cell.data_type == "e":
        return AmbiguousValue(f"the spreadsheet's error {cell.value}", cell.value)
    if cell.data_type == "d":
        cause = f"a date ({cell.value}). Format the column as text, and type the value again"
        return AmbiguousValue(cause, str(cell.value))
    if cell.data_type == "n" and cell.number_format.endswith("0%"):
        return f"{cell.value * 100:.12g}%"
    if cell.data_type == "n" and cell.value == int(cell.value):
        # The id 007 is kept as the number 7, with the format 000.
        return str(int(cell.value)).zfill(len(cell.number_format) * (set(cell.number_format) == {"0"}))
    return unescape(str(cell.value)).replace("\r\n", "\n")


def _list_missing_columns(required: list[str], values: Sequence[Any]) -> list[str]:
    return [
        name for name in required if normalize_column_name(name) not in map(normalize_column_name, values)
    ]


def _iter_data_rows(start: int, header: list[str], rows: Iterable[tuple[int, list[Any]]]) -> NumberedRecords:
    """Yield the rows after `start`, except empty rows, repeated headers and a closing code fence."""
    return (
        (n, row)
        for n, row in rows
        if n > start and row not in (header, ["```"]) and any(str(v).strip() for v in row)
    )


def _find_header[Source](
    path: Path, rows_by_source: dict[Source, Iterator[tuple[int, list[Any]]]], required: list[str]
) -> tuple[Source, int, list[str]]:
    """Return the source (a separator or sheet), number and values of the row with most required columns."""
    candidates = [
        (source, number, list(map(str, values)))
        for source, rows in rows_by_source.items()
        for number, values in islice(rows, MAX_HEADER_ROW)
        if any(values)
    ]
    if not candidates:
        raise UserError(f"{path} has no rows.")
    source, number, header = min(
        candidates, key=lambda candidate: len(_list_missing_columns(required, candidate[2]))
    )
    if missing := _list_missing_columns(required, header):
        columns = ", ".join(header)[:300]
        raise build_row_error(path, number, f"the header lacks {', '.join(missing)}. It has: {columns}")
    column_names = [normalize_column_name(name) for name in header if name.strip()]
    if len(set(column_names)) < len(column_names):
        duplicate = next(name for name in column_names if column_names.count(name) > 1)
        raise build_row_error(path, number, f"the column '{duplicate}' is there twice")
    return source, number, header
