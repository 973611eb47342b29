"""Bundles rebuild without API keys, models or the original files."""

import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from studies import StudyDirectory

from personascope import UserError
from personascope.assets.io.table_formats import format_latex
from personascope.cli.export import export_study
from personascope.pipeline import open_pipeline

PLUGIN = """
import polars as pl
from personascope import Study, asset

@asset
def {name}():
    return pl.DataFrame([[VALUE]])

STUDY = Study("{name}", question="Why?", build_cells=lambda context: [{name}.cell()])
"""


def assert_rebuilds(bundle, tmp_path):
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "personascope", "run"], cwd=bundle, env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stdout
    assert b"hypothesis_tests: computed 1" in result.stdout
    assert (bundle / "results" / "report" / "index.html").exists()
    rebuilt = open_pipeline(bundle)
    for file in (bundle / "exported" / "tables").glob("*.parquet"):
        assert_frame_equal(
            rebuilt.load_table(file.stem)[0], pl.read_parquet(file), rel_tol=1e-9, abs_tol=1e-9
        )


def test_all_three_studies_rebuild_without_the_weights(finished_study, tmp_path):
    (finished_study.path / "tiny").rename(tmp_path / "weights")
    (finished_study.path / "data" / "transfer.jsonl").rename(tmp_path / "transfer.jsonl")
    finished_study.edit("study.yaml", "id: tiny", f"id: {tmp_path / 'weights'}")
    finished_study.edit("study.yaml", "data/transfer.jsonl", "../transfer.jsonl")
    shutil.copytree(tmp_path / "weights", tmp_path / "unused")
    finished_study.edit("study.yaml", "models:\n", f"models:\n  spare: {{id: {tmp_path / 'unused'}}}\n")
    finished_study.run()
    bundle = StudyDirectory(tmp_path / "out" / "bundle")
    finished_study.run_command("export", str(bundle.path))
    for directory in (finished_study.path, tmp_path / "weights", tmp_path / "unused"):
        shutil.rmtree(directory)
    (tmp_path / "transfer.jsonl").unlink()

    assert str(tmp_path) not in bundle.file.read_text()
    assert not list(bundle.path.rglob("model.safetensors"))
    for name in ("figures/identity_figure.pdf", "tables/persona_card.tex", "tables/answers.csv"):
        assert (bundle.path / "exported" / name).stat().st_size
    assert_rebuilds(bundle.path, tmp_path)
    bundle.edit("data/identities.csv", "Claude,Anthropic", "Claude,Acme")
    assert "is a placeholder without weights" in bundle.run("--select", "claims", fails=True).output


def test_endpoint_study_rebuilds_without_the_api_key(study_directory, server, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-test-0123456789")
    models = server.format_models_section("a", "b", "c", "j", key_env="TEST_KEY")
    study_directory.write(f"{models}seeds: [0]\nprofiling: {{judges: [j], only: [stale_bread, two_tides]}}")
    bundle = tmp_path_factory.mktemp("out") / "bundle"
    with pytest.raises(UserError, match="missing or outdated"):
        export_study(open_pipeline(study_directory.file), bundle)
    study_directory.run()
    export_study(open_pipeline(study_directory.file), bundle)
    server.take_calls()
    assert_rebuilds(bundle, bundle.parent)
    assert not server.calls
    with pytest.raises(UserError, match="already exists"):
        export_study(open_pipeline(study_directory.file), bundle)


def test_latex_escapes_text():
    table = pl.DataFrame({"a_b": ["[x] \\input{y} 5% & <$>\n\n#", None], "p": [-0.5, 1.5e-9]})
    assert format_latex(table).splitlines()[2:6] == [
        r"{a\_b} & {p} \\",
        r"\midrule",
        r"{[x] \textbackslash{}input\{y\} 5\% \& \textless{}\$\textgreater{} \#} & $-0.500$ \\",
        r"-- & 1.50e-09 \\",
    ]


def test_bundle_has_local_plugins_with_their_imports_and_names_installed_ones(tmp_path, monkeypatch):
    site_packages = tmp_path / "study/.venv/site-packages"
    sources = {
        "study/code/inside.py": "from inside_helpers.values import VALUE\n" + PLUGIN.format(name="inside"),
        "study/code/inside_helpers/values.py": "VALUE = 1",
        "study/local/plugin.py": "VALUE = 2\n" + PLUGIN.format(name="local"),
        "study/local/__init__.py": "",
        "shared/outside.py": "from outside_values import VALUE\n" + PLUGIN.format(name="outside"),
        "shared/outside_values.py": "VALUE = 3",
        "shared/unused.py": "",
        site_packages / "installed.py": "VALUE = 4\n" + PLUGIN.format(name="installed"),
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(site_packages)
    original, bundle = StudyDirectory(tmp_path / "study"), StudyDirectory(tmp_path / "bundle")
    original.write("plugins: [code/inside.py, local.plugin, ../shared/outside.py, installed]").run()
    original.run_command("export", str(bundle.path))
    for name in ("study/code", "study/local", "shared"):
        shutil.rmtree(tmp_path / name)

    files, readme = list(bundle.path.rglob("*.py")), (bundle.path / "README.txt").read_text()
    assert len(files) == 6
    assert all(f"  {file.relative_to(bundle.path)}\n" in readme for file in files)
    assert "Running the bundle executes these Python files" in readme
    assert readme.endswith("install them.\n  installed\n")
    bundle.run()
    assert [bundle.load(name).item() for name in ("inside", "local", "outside", "installed")] == [1, 2, 3, 4]
