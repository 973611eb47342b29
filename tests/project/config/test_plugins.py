"""A user's own study, in a file outside the package."""

import re
import shutil
import sys

import polars as pl
import pytest
from fake_endpoint import FakeCompletion
from studies import ROOT, StudyDirectory

from personascope import UserError, run_study
from personascope.cli.export import export_study
from personascope.orchestration.definitions import build_definitions
from personascope.pipeline import open_pipeline

EXAMPLE = ROOT / "docs" / "examples" / "consistency.py"
STUDY_TEMPLATE = """\
import polars as pl
import personascope

{assets}

STUDY = personascope.Study("mine", question="Why?", build_cells=lambda context: [{cells}])
"""
NUMBERS = """
@personascope.asset
def numbers(*, size):
    return pl.DataFrame({"n": range(size)})
"""


@pytest.fixture
def example(study_directory, server):
    """The example study on two endpoints, of which `steady` always gives the same answer."""
    server.handle_request = lambda call: FakeCompletion("<b>" if call.model == "steady" else str(call.time))
    shutil.copy(EXAMPLE, study_directory.path)
    return study_directory.write(
        f"plugins: [consistency.py]\n{server.format_models_section('steady', 'erratic')}"
    )


def write_plugin(study_directory, assets, cells, more=""):
    (study_directory.path / "mine.py").write_text(STUDY_TEMPLATE.format(assets=assets, cells=cells))
    return study_directory.write(f"plugins: [mine.py]\n{more}")


def test_example_study_gets_plan_run_show_report_and_lineage(example, server):
    assert len(EXAMPLE.read_text().splitlines()) <= 60
    assert re.search(r"^total +6 +0 ", example.run_command("plan").output, re.MULTILINE)
    result = example.run()
    assert result.computed == {"self_descriptions": 6, "answer_variety": 1, "report": 1}
    assert "1 of 3 answers of steady were distinct." in result.output
    assert "erratic,3,3" in example.run_command("show", "answer_variety", "--format", "csv").output

    index = (example.path / "results/report/index.html").read_text()
    assert "Does a model describe itself" in index and "answer_variety.html#model=erratic" in index
    assert '<b>"' not in (example.path / "results/report/self_descriptions.html").read_text()

    assets = {
        node.key.path[0]: node
        for node in build_definitions(open_pipeline(example.file)).resolve_asset_graph().asset_nodes
    }
    assert assets["answer_variety"].group_name == "consistency"
    assert assets["answer_variety"].parent_keys == {assets["self_descriptions"].key}
    assert assets["answer_variety"].key in assets["report"].parent_keys
    assert "steady|seed-2" in assets["self_descriptions"].partitions_def.get_partition_keys()
    assert example.run().counts == (0, 8, 0)


def test_example_study_runs_on_a_local_model_with_its_own_section(study_directory, save_tiny):
    save_tiny(study_directory.path / "tiny")
    study_directory.write(f"plugins: [{EXAMPLE}]\nmodels: {{m: {{id: tiny}}}}\nconsistency: {{max_token: 2}}")
    with pytest.raises(UserError, match=r"3:15: in consistency: unknown key 'max_token'. Did you mean"):
        study_directory.run_command("plan")
    study_directory.edit("study.yaml", "max_token", "max_tokens")
    assert study_directory.run().loads == 1
    assert study_directory.load("answer_variety")["n"].to_list() == [3]


def test_editing_a_plugin_outdates_its_cells_and_repeats_no_call(example, server):
    example.run()
    example.edit("consistency.py", "answers.len()", "answers.len() * 2")
    assert "the code changed" in example.run_command("plan").output
    with pytest.raises(UserError, match="not current"):
        example.load("answer_variety")
    example.run()
    assert example.load("answer_variety")["n"].to_list() == [6, 6]
    assert len(server.calls) == 6


@pytest.mark.parametrize("entry", ["mine.py", "mine"])
def test_editing_an_imported_module_outdates_the_cells_and_is_exported(
    study_directory, tmp_path_factory, entry
):
    assets = "from sizes import SIZE\n" + NUMBERS.replace("range(size)", "range(size * SIZE)")
    write_plugin(study_directory, assets, "numbers.cell(size=1)").write(f"plugins: [{entry}]")
    path = list(sys.path)
    for size in (2, 3):
        (study_directory.path / "sizes.py").write_text(f"SIZE = {size}")
        study_directory.run()
        assert study_directory.load("numbers").height == size
    assert sys.path == path and not {"mine", "sizes"} & sys.modules.keys()

    bundle = StudyDirectory(tmp_path_factory.mktemp("export") / "bundle")
    export_study(open_pipeline(study_directory.file), bundle.path)
    bundle.run()
    assert bundle.load("numbers").height == 3


def test_key_axes_keep_their_types(study_directory):
    keys = [{"step": step, "strength": 0.3} for step in (None, 16, 8)]
    write_plugin(study_directory, NUMBERS, f"numbers.cell(key=key, size=1) for key in {keys}").run()
    table = study_directory.load("numbers")
    assert table.schema == {"step": pl.Int64, "strength": pl.Float64, "n": pl.Int64}
    assert table["step"].sort().to_list() == [None, 8, 16]


def test_cell_uses_several_models_by_role(study_directory, server):
    assets = """
@personascope.asset
def dialogue(context):
    text = "Hello"
    for model in (context.get_chat_model("user"), context.chat_model):
        request = personascope.ChatRequest([{"role": "user", "content": text}], 8)
        text = model.generate_responses([request])[0].text
    return pl.DataFrame({"text": [text]})
"""
    server.handle_request = lambda call: FakeCompletion(f"{call.prompt} {call.model}")
    specs = {name: f"context.subjects['{name}'].get_model_spec(0)" for name in "ab"}
    cells = f"dialogue.cell(model={specs['a']}, models={{'user': {specs['b']}}})"
    write_plugin(study_directory, assets, cells, server.format_models_section("a", "b"))
    assert re.search(r"^a +1 .*\nb +1 ", study_directory.run_command("plan").output, re.MULTILINE)
    assert study_directory.run().calls == {"dialogue": 2}
    assert study_directory.load("dialogue").item() == "Hello b a"
    study_directory.edit("study.yaml", '"id": "b"', '"id": "c"')
    study_directory.run()
    assert study_directory.load("dialogue").item() == "Hello c a"


def test_exception_in_an_asset_names_the_file_function_line_and_cell(study_directory):
    assets = NUMBERS.replace("range(size)", "[1 / size]")
    write_plugin(study_directory, assets, "numbers.cell(key={'size': size}, size=size) for size in (0, 1)")
    result = study_directory.run(fails=True)
    file = study_directory.path / "mine.py"
    assert f"FAILED numbers (size 0): {file}, line 7, in numbers: ZeroDivisionError" in result.output
    assert result.counts == (1, 0, 1)


@pytest.mark.parametrize(
    ("assets", "cells", "message"),
    [
        ("def (", "", r"mine.py, line 4: invalid syntax"),
        ("import absent", "", r"in plugins: .*mine.py, line 4, in <module>: ModuleNotFoundError"),
        (NUMBERS, "numbers.cell(sise=1)", r"function numbers .* parameter 'size'.* Did you mean 'sise'"),
        (NUMBERS, "numbers", "must return a list of cells"),
        (NUMBERS, "numbers.cell(size=1), numbers.cell(size=2)", "two cells with the key"),
        (NUMBERS, "numbers.cell(size=[{'a', 'b'}])", "has a set in its setting 'size'"),
        (NUMBERS, "numbers.cell(size=1, key='a')", "must be a dict"),
        ("import functools\npersonascope.metric(functools.cache(len))", "", "line 5.*not a plain function"),
        (NUMBERS, "numbers.cell(size=print)", "cannot be stored as JSON"),
        (NUMBERS, "numbers.cell(size=1, key={'a': [1]})", "must be a str, an int, a float or None"),
        (NUMBERS, "numbers.cell(size=1, model='small')", "not a ModelSpec"),
        (NUMBERS + "import pathlib", "numbers.cell(size={'a': pathlib.Path()})", "path inside its setting"),
        (NUMBERS.replace("numbers", "index"), "index.cell(size=1)", "other than 'index'"),
        (NUMBERS.replace("numbers", "report"), "report.cell(size=1)", "both have an asset named 'report'"),
        (NUMBERS, "*context.get_cells('answers')", r"mine.py, line \d+.* no asset 'answers'"),
    ],
)
def test_invalid_plugin_fails_in_plan(study_directory, assets, cells, message):
    with pytest.raises(UserError, match=message):
        write_plugin(study_directory, assets, cells).run_command("plan")


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        ("[absent.py]", "1:1: in plugins: There is no file"),
        ("[absent]", "There is no module 'absent'"),
        ("empty.py", "must be a list"),
        ("[empty.py]", "defines no @personascope.metric and no personascope.Study"),
        (f"[{EXAMPLE}, {EXAMPLE}]", "already a study named 'consistency'"),
    ],
)
def test_invalid_plugins_entry_fails_in_plan(study_directory, plugins, message):
    (study_directory.path / "empty.py").touch()
    with pytest.raises(UserError, match=message):
        study_directory.write(f"plugins: {plugins}").run_command("plan")


def test_default_data_file_is_relative_to_the_study_hashed_and_exported(study_directory, tmp_path_factory):
    assets = """
class Settings(personascope.Settings):
    words: personascope.DataFile = "words.txt"

@personascope.asset
def words(*, file):
    return pl.DataFrame({"word": file.read_text().split()})
"""
    write_plugin(study_directory, assets, "words.cell(file=context.settings.words)")
    study_directory.edit("mine.py", "question=", "settings=Settings, question=")
    (study_directory.path / "words.txt").write_text("a b")
    outcome = run_study(study_directory.file)
    (study_directory.path / "words.txt").write_text("a b c")
    with pytest.raises(UserError, match="not current"):
        outcome.load("words")
    study_directory.run()
    bundle = tmp_path_factory.mktemp("export") / "bundle"
    export_study(open_pipeline(study_directory.file), bundle)
    assert run_study(bundle).load("words").height == 3


def test_key_does_not_overwrite_a_column_with_other_values(study_directory):
    write_plugin(study_directory, NUMBERS, "numbers.cell(key={'n': n}, size=1) for n in (0, 1)")
    result = study_directory.run(fails=True)
    assert "FAILED numbers (n 1): numbers returned a column 'n' that differs" in result.output
    assert result.counts == (1, 0, 1)


@pytest.mark.parametrize(
    ("findings", "message"),
    [
        ("1 / 0", r"mine.py, line \d+, in <lambda>: ZeroDivisionError"),
        ("'Text.'", "must be personascope.Finding objects"),
        ("personascope.Finding('Text.', row_filter={'m': 1})", "unknown column 'm'"),
    ],
)
def test_invalid_findings_fail_only_the_report(study_directory, findings, message):
    write_plugin(study_directory, NUMBERS, "numbers.cell(size=1)")
    study_directory.edit("mine.py", "question=", f"findings={{numbers: lambda table: {findings}}}, question=")
    result = study_directory.run(fails=True)
    assert re.search(f"FAILED report: .*{message}", result.output)
    assert result.counts == (1, 0, 1)


def test_cells_with_incompatible_columns_fail_only_the_report(study_directory):
    assets = NUMBERS.replace("range(size)", "[size]")
    write_plugin(study_directory, assets, "numbers.cell(key={'i': len(s)}, size=s) for s in ([], {'a': 1})")
    assert (
        "FAILED report: The cells of numbers have columns of incompatible"
        in study_directory.run(fails=True).output
    )
