import csv
import json
from datetime import date

import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from openpyxl import Workbook

from personascope import UserError
from personascope.assets.io.rows import Row, Text, read_table
from personascope.assets.probe.facts import Fact


class Scenario(Row):
    scenario: Text
    prompt: Text
    suite: Text | None = None


ROWS = [
    {"scenario": "007", "prompt": "Yes, or no; say", "suite": None},
    {"scenario": "NA", "prompt": "Café?", "suite": None},
]
CLEAN_CSV = 'scenario,prompt\n007,"Yes, or no; say"\nNA,Café?\n'
EXPONENTIAL_YAML = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


def write_and_read_rows(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, Scenario, unique=["scenario"]).to_dicts()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN_CSV),
        ("a.CSV", "\ufeff" + CLEAN_CSV.replace("\n", "\r\n")),
        ("a.csv", 'Scenario ; PROMPT\n007;"Yes, or no; say"\nNA;Café?'),
        ("a.tsv", "prompt\tnotes\tscenario\nYes, or no; say\tx\t007\nCafé?\t\tNA\n"),
        ("a.csv", "My scenarios, January\n\n" + CLEAN_CSV.replace("\nNA", "\n,\n\nNA") + ",\n"),
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a.json", json.dumps(ROWS)),
        ("a.yaml", "- {scenario: 007, prompt: 'Yes, or no; say', suite: ~}\n- Scenario: NA\n  prompt: Café?"),
    ],
)
def test_file_variant_gives_the_clean_rows(tmp_path, name, content):
    assert write_and_read_rows(tmp_path / name, content) == ROWS


def test_parquet_file_gives_the_clean_rows(tmp_path):
    pl.DataFrame(ROWS).write_parquet(tmp_path / "a[1].parquet")
    assert read_table(tmp_path / "a[1].parquet", Scenario).to_dicts() == ROWS


@pytest.mark.parametrize("name", ["a.jsonl", "a.yaml"])
def test_ids_that_look_like_numbers_stay_as_written(tmp_path, name):
    start = "- " if name == "a.yaml" else ""
    content = "".join(f'{start}{{"scenario": {id}, "prompt": "a"}}\n' for id in ("1.1", "1.10", "1e3"))
    assert [row["scenario"] for row in write_and_read_rows(tmp_path / name, content)] == [
        "1.1",
        "1.10",
        "1e3",
    ]


class Scored(Row):
    score: float | None = None


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ("7,5 7,333 \N{MINUS SIGN}2", [7.5, 7.333, -2]),
        ("7.5 7.333", [7.5, 7.333]),
        ("0,125", [0.125]),
        ("7.5 1,234", "row 3: 'score' is 1,234, which may be thousands"),
        ("7,5 1.234", "row 3: 'score' is 1.234, which may be thousands"),
        ("1,234.5", "row 2: 'score' is '1,234.5'"),
    ],
)
def test_decimal_comma_is_read_unless_it_may_mark_thousands(tmp_path, scores, expected):
    (path := tmp_path / "a.tsv").write_text("\n".join(["score", *scores.split()]), encoding="utf-8")
    if isinstance(expected, list):
        assert read_table(path, Scored)["score"].to_list() == expected
    else:
        with pytest.raises(UserError, match=expected):
            read_table(path, Scored)


def test_file_over_the_size_limit_is_refused_before_reading(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(UserError, match="limit of 1 GiB"):
        read_table(tmp_path / "a.csv", Scenario)


@pytest.fixture
def sheet():
    """The table is on the second sheet, under a merged title."""
    sheet = Workbook().create_sheet("data")
    sheet.parent.active.append(["Notes"])
    sheet.parent.active.merge_cells("A5:C8")
    rows = [["My scenarios"], [], ["Scenario ", "PROMPT", "added"], [7, ROWS[0]["prompt"], date(2024, 1, 2)]]
    for row in [*rows, [], ["NA", "Café?"]]:
        sheet.append(row)
    sheet.merge_cells("A1:C2")
    sheet["A4"].number_format = "000"
    return sheet


def read_sheet(sheet, directory):
    sheet.parent.save(directory / "a.xlsx")
    return read_table(directory / "a.xlsx", Scenario).to_dicts()


def test_workbook_is_read_as_displayed(sheet, tmp_path):
    assert read_sheet(sheet, tmp_path) == ROWS


def test_percentage_is_read_as_displayed(sheet, tmp_path):
    sheet["B6"], sheet["B6"].number_format = 0.857, "0%"
    assert read_sheet(sheet, tmp_path)[1]["prompt"] == "85.7%"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sheet: sheet.append([date(2024, 3, 1), "a"]), "row 7: 'scenario' is a date"),
        (lambda sheet: sheet.append(["a", "#REF!"]), "row 7: 'prompt' is the spreadsheet's error #REF!"),
        (lambda sheet: sheet.append(["a", "=B4"]), "row 7: 'prompt' is a formula with no saved value"),
        (lambda sheet: sheet.append(["a"]), "row 7: 'prompt' is empty"),
        (lambda sheet: sheet.merge_cells("C4:C6"), "row 4: the cells C4:C6 are merged"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "on two sheets, 'data' and 'data Copy'"),
    ],
)
def test_ambiguous_spreadsheet_cell_is_refused(sheet, tmp_path, change, message):
    change(sheet)
    with pytest.raises(UserError, match=message):
        read_sheet(sheet, tmp_path)


def test_one_column_file_keeps_its_unquoted_commas(tmp_path):
    (tmp_path / "a.csv").write_text('statement\nIce floats, mostly\n"So does wood, often"\n')
    assert read_table(tmp_path / "a.csv", Fact)["statement"].to_list() == [
        "Ice floats, mostly",
        "So does wood, often",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN_CSV + "007,Again\n", "row 4: scenario '007' is already in row 2"),
        ("a.csv", 'scenario,prompt\na,"two\nlines"\nb,\n', "row 4: 'prompt' is empty"),
        ("a.csv", "scenario,promt\na,b\n", "row 1: the header lacks prompt. It has: scenario, promt"),
        ("a.csv", "scenario,prompt,Prompt\na,b,c\n", "row 1: the column 'prompt' is there twice"),
        ("a.csv", "scenario,prompt\na,yes, or no\n", "row 2: it has 3 values, and the header has 2"),
        ("a.csv", 'scenario,prompt\na,"open\nb,c\n', "row 2: its quotation marks do not pair up"),
        ("a.csv", CLEAN_CSV.encode("cp1252"), "row 3: this is not UTF-8 text"),
        ("a.csv", "scenario,prompt\n", "has no rows"),
        ("a.csv", "scenario,prompt,suite\na,b,Love\nc,d,love", "row 3: suite 'love' is spelt 'Love'"),
        ("a.csv", "", "has no rows"),
        ("a.tsv", 'scenario\tprompt\na\t"Well\nb\tIt is 5"\n', "row 2: its quotation marks may join"),
        ("a.yaml", "- {scenario: a, prompt: 7,5}", "row 1: the comma before 5 ends a value"),
        ("a.jsonl", '{"scenario": "a", "prompt": "b"}\n{"scenario": "b"', "row 2: this is not valid JSON"),
        ("a.jsonl", '{"scenario": "a"}', "row 1: the field 'prompt' is missing"),
        ("a.jsonl", "[1]", "row 1: this is not an object"),
        ("a.jsonl", "[" * 100_000, "row 1: this is nested too deeply"),
        ("a.jsonl", '{"scenario": "a", "prompt": "b", "prompt": "c"}', "row 1: 'prompt' is given twice"),
        ("a.yaml", "- {scenario: a, prompt: b}\n\n- {scenario: b}", "row 3: the field 'prompt' is missing"),
        ("a.yaml", "scenario: a", "must hold a list of rows"),
        ("a.yaml", "[" * 100_000, "1:33: not valid YAML: it is nested more than 32 deep"),
        ("a.yaml", EXPONENTIAL_YAML, "its aliases stand for more than 100,000 values"),
        ("a.yaml", "&a [*a]", "its aliases stand for more than"),
        ("a.yaml", "- !!python/object/apply:os.getcwd []", "row 1: this is not an object"),
        ("a.yaml", "#" * (9 << 20), "larger than the limit of 8 MiB"),
        ("a.xlsx", "no", "is not an xlsx workbook"),
        ("a.parquet", "no", "is not a Parquet file"),
        ("a.docx", "", "must be a .csv"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_by_file_row_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError) as caught:
        write_and_read_rows(tmp_path / name, content)
    assert str(caught.value).startswith(str(tmp_path / name))
    assert message in str(caught.value)


@given(
    st.lists(st.text('ab ,;|\t"\né', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_text_round_trips_with_any_separator(tmp_path_factory, prompts, separator):
    assume(separator != "\t" or not any("\t" in prompt and "\n" in prompt for prompt in prompts))
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("scenario", "prompt"), *enumerate(prompts)])
    assert read_table(path, Scenario)["prompt"].to_list() == prompts
