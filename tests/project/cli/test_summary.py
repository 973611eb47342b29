"""The findings that `run` prints, on a plug-in study."""

import pytest

PLUGIN = """
import polars as pl
from personascope import Finding, Study, asset

@asset
def first(context):
    context.add_caveat("The sample is small.")
    return pl.DataFrame({"value": range(20)})

@asset
def second(first):
    return first.head(1)

def describe_first(table):
    return [Finding(f"First is {value}.") for value in table["value"]]

def describe_second(table):
    yield Finding("Second is 0.")

STUDY = Study(
    "demo",
    question="What are the values?",
    build_cells=lambda context: [second.cell(first.cell())],
    findings={second: describe_second, first: describe_first},
)
"""


@pytest.fixture
def plugin_study(study_directory):
    (study_directory.path / "demo.py").write_text(PLUGIN)
    return study_directory.write("plugins: [demo.py]")


def test_findings_follow_the_question_in_declared_order_with_each_caveat_once(plugin_study):
    lines = ["Second is 0.", *(f"First is {value}." for value in range(20)), "Caveat: The sample is small."]
    expected = "\n  ".join(["\nWhat are the values?", *lines]) + "\n\n"
    assert expected in plugin_study.run("--select", "demo").output
    assert "econd" not in plugin_study.run("--select", "first").output


def test_only_an_asset_that_is_not_current_has_no_result(plugin_study):
    plugin_study.edit("demo.py", "first.head(1)", "1 / 0")
    output = plugin_study.run("--select", "demo", fails=True).output
    assert "\n  second has no result, because it is not current.\n  First is 0.\n" in output


def test_error_in_a_findings_function_names_its_line(plugin_study):
    plugin_study.edit("demo.py", 'Finding("Second is 0.")', "1 / 0")
    for _ in range(2):
        output = plugin_study.run("--select", "demo").output
        assert (
            "FAILED to build the findings" in output
            and "demo.py, line 18, in describe_second: Zero" in output
        )
        assert "Stack Trace" not in output
