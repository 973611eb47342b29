"""Tables as text, CSV and LaTeX."""

import json
import re

import polars as pl

from personascope.resources.errors import format_count

FORMULA_START = r"^[\s]*[=+\-@]|^[\t\r]"
LATEX_NAMES = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
LATEX_ESCAPES = {ord(character): f"\\{character}" for character in "&%$#_{}"} | {
    ord(character): f"\\text{name}{{}}" for character, name in LATEX_NAMES.items()
}


def encode_nested_columns(table: pl.DataFrame) -> pl.DataFrame:
    nested = [column for column in table.get_columns() if column.dtype.is_nested()]
    return table.with_columns(
        pl.Series(c.name, list(map(json.dumps, c.to_list())), pl.String) for c in nested
    )


def format_csv(table: pl.DataFrame) -> str:
    """Format `table` as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    text = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    escaped = encode_nested_columns(table).with_columns(text.str.replace(FORMULA_START, "'${0}"))
    return escaped.rename(lambda name: re.sub(FORMULA_START, r"'\g<0>", name)).write_csv()


def format_latex(table: pl.DataFrame) -> str:
    """Format `table` as a `tabular` for the booktabs package, with numbers to three decimals."""

    def format_entry(value: object) -> str:
        if isinstance(value, float):
            return f"${value:.3f}$" if not 0 < abs(value) < 0.001 else f"{value:.2e}"
        # The braces keep a `[` at the start of a row from being read as an argument.
        return "--" if value is None else "{" + " ".join(str(value).split()).translate(LATEX_ESCAPES) + "}"

    header, *rows = (" & ".join(map(format_entry, row)) + r" \\" for row in [table.columns, *table.rows()])
    columns = "".join("r" if dtype.is_numeric() else "l" for dtype in table.dtypes)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, "\\end{tabular}\n"])


def format_text(table: pl.DataFrame) -> str:
    with pl.Config(
        tbl_rows=60,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=48,
        float_precision=3,
        fmt_table_cell_list_len=5,
        tbl_hide_column_data_types=True,
        tbl_formatting="NOTHING",
        tbl_hide_dataframe_shape=True,
    ):
        printable = table.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", " "))
        return f"{printable}\n{format_count(table.height, 'row')}"
