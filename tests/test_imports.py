"""The direction of imports, including those inside functions."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from studies import ROOT

STUDIES = {"probe", "profiling", "entropy"}
SHARED = {"core", "io", "statistics", "plotting"}
LOWER_LAYERS = {"resources", "engine"}
PROJECT = {*LOWER_LAYERS, *SHARED, *STUDIES, "comparison", "report", "presets", "root"}
# The other components that each may import. `root` is the modules directly in project/.
ALLOWED_IMPORTS = {
    "engine": set(),
    "resources": {"engine"},
    "io": LOWER_LAYERS,
    "statistics": LOWER_LAYERS,
    "core": {*LOWER_LAYERS, "io"},
    "plotting": {*LOWER_LAYERS, "core"},
    **dict.fromkeys([*sorted(STUDIES), "report"], LOWER_LAYERS | SHARED),
    "comparison": LOWER_LAYERS | SHARED | STUDIES,
    "presets": LOWER_LAYERS | SHARED | STUDIES | {"assets"},
    "config": PROJECT - {"root", "report"} | {"assets"},
    "orchestration": PROJECT - STUDIES - {"comparison"} | {"config"},
    "cli": PROJECT - STUDIES - {"comparison"} | {"config", "orchestration"},
}
DAGSTER_MODULES = {"lineage.py", "dagster_assets.py", "dagster_metadata.py"}


def get_component(module):
    match module.split("."):
        case ["personascope", "resources", "engine", *_]:
            return "engine"
        case ["personascope", "assets", name, *_]:
            return name
        case ["personascope", name, *_] if name in {*ALLOWED_IMPORTS, "assets"}:
            return name
        case ["personascope", *_]:
            return "root"
        case [library, *_]:
            return f"library {library}"


def iter_imports():
    """Yield each source file with its component and a component that it imports."""
    for directory, prefix in [("project", ()), ("assets", ("assets",)), ("resources", ("resources",))]:
        for file in (ROOT / directory).rglob("*.py"):
            package = ".".join(["personascope", *prefix, *file.relative_to(ROOT / directory).parts[:-1]])
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    is_from = isinstance(node, ast.ImportFrom)
                    base = (
                        resolve_name("." * node.level + (node.module or ""), package) + "." if is_from else ""
                    )
                    for alias in node.names:
                        yield file, get_component(package), get_component(base + alias.name)


IMPORTS = list(iter_imports())


@pytest.mark.parametrize("component", ALLOWED_IMPORTS)
def test_imports_point_downwards(component):
    imported = {(file.name, target) for file, source, target in IMPORTS if source == component}
    allowed = {component, *ALLOWED_IMPORTS[component]}
    assert imported
    assert {
        pair for pair in imported if pair[1] not in allowed and not pair[1].startswith("library ")
    } == set()


def test_only_the_asset_factory_imports_dagster_in_assets():
    files = {file for file, _, target in IMPORTS if target == "library dagster"}
    assert {file.name for file in files if file.is_relative_to(ROOT / "assets")} == DAGSTER_MODULES


def test_engine_imports_no_table_or_orchestration_library():
    libraries = {target.removeprefix("library ") for _, source, target in IMPORTS if source == "engine"}
    expected = {"engine", "torch", "triton", "transformers", "peft", "safetensors", "numpy", "psutil"}
    assert libraries - sys.stdlib_module_names <= expected


def test_plan_imports_neither_dagster_nor_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "personascope", "plan"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert modules & {"polars", "dagster", "torch"} == {"polars"}
