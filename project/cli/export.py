"""`personascope export`: a bundle from which anyone can rebuild the tables, with no key and no model."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from personascope.assets.core import Cell
from personascope.assets.core.context import collect_caveats, combine_tables
from personascope.assets.core.graph import Graph
from personascope.assets.core.resolver import CellResolver
from personascope.assets.io.table_formats import format_csv, format_latex
from personascope.resources.endpoints.endpoint_model import get_cache_directory
from personascope.resources.errors import UserError, format_count
from personascope.resources.models.pins import Pins
from personascope.resources.storage.store import (
    FIGURE_FILE,
    RECORD_FILE,
    REPORT_FILE,
    TABLE_FILE,
    Store,
    StoredCell,
)

from ..pipeline import Pipeline, open_pipeline
from .portable import BundledPlugins, copy_file, write_portable_study

EXPORTED_DIRECTORY, CHECKSUMS_FILE = "exported", "SHA256SUMS"
# A longer table is exported only as data, because it would not fit in a document.
MAX_LATEX_ROWS = 500
README = """\
A study made with personascope {version}.

exported/report/index.html   the report
exported/tables/             every table as Parquet and CSV, short ones as LaTeX, and their caveats
exported/figures/            every figure as PNG and PDF
results/                     the endpoints' responses, and what local models computed

With that version installed, these check the files and rebuild the tables and the report into results/.
They need no key and no model.

sha256sum --check --quiet SHA256SUMS
personascope run
"""
PLUGIN_NOTICE = """\
Running the bundle executes these Python files, which are the study's plug-ins. So does any other command
that opens the study file, such as `plan` or `show`. Read them first.
"""
MODULE_NOTICE = "Running the bundle executes these plug-in modules. They are not in it: install them.\n"


def export_study(pipeline: Pipeline, output_directory: Path) -> None:
    if output_directory.exists():
        raise UserError(f"{output_directory} already exists. Choose another directory.")
    resolver = CellResolver(pipeline.store)
    stored_cells = {cell: stored for cell in pipeline.graph.cells if (stored := resolver.find_cell(cell))}
    if missing_count := len(pipeline.graph.cells) - len(stored_cells):
        count = format_count(missing_count, "cell")
        raise UserError(f"The study has {count} missing or outdated. Use `personascope run` first.")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent, prefix=".") as temporary_directory:
        bundle = Path(temporary_directory) / "bundle"
        plugins = write_portable_study(pipeline, bundle)
        fingerprints = _copy_results(pipeline.store, Store(bundle / "results"), stored_cells)
        for asset in pipeline.graph.assets:
            cells = [stored_cells[cell] for cell in pipeline.graph.get_cells(asset)]
            _write_asset(asset.name, cells, bundle / EXPORTED_DIRECTORY)
        (bundle / "README.txt").write_text(_format_readme(plugins), encoding="utf-8")
        _write_checksums(bundle)
        _verify_bundle(bundle, fingerprints)
        bundle.rename(output_directory)


def _format_readme(plugins: BundledPlugins) -> str:
    sections = [README.format(version=version("personascope"))]
    if plugins.files:
        sections.append(PLUGIN_NOTICE + "".join(f"  {path.as_posix()}\n" for path in sorted(plugins.files)))
    if plugins.installed_modules:
        sections.append(MODULE_NOTICE + "".join(f"  {name}\n" for name in plugins.installed_modules))
    return "\n".join(sections)


def _copy_results(source: Store, destination: Store, stored_cells: dict[Cell, StoredCell]) -> set[str]:
    """Copy the cells of local models, the endpoints' call caches, the pinned revisions and the ledger.

    The cells upstream of a local model are copied too, because another machine could round them differently.
    Returns the fingerprints of the copied cells.
    """
    destination.initialize_directory()
    copied_cells = [stored_cells[cell] for cell in Graph(cell for cell in stored_cells if cell.base).cells]
    for cell in copied_cells:
        _copy_cell(cell, destination.root / cell.directory.relative_to(source.root), RECORD_FILE)
    caches = {get_cache_directory(e, source.calls) for cell in stored_cells for e in cell.endpoints}
    records = filter(Path.exists, [Pins(source.root).file, source.ledger.file])
    for path in [*(file for directory in caches for file in directory.glob("*")), *records]:
        copy_file(path, destination.root / path.relative_to(source.root))
    return {cell.fingerprint for cell in copied_cells}


def _copy_cell(cell: StoredCell, directory: Path, *extra_names: str) -> None:
    for path in [*map(cell.verify_file, cell.files), *(cell.directory / name for name in extra_names)]:
        copy_file(path, directory / path.name)


def _write_asset(name: str, cells: list[StoredCell], directory: Path) -> None:
    first_cell = cells[0]
    if REPORT_FILE in first_cell.files:
        _copy_cell(first_cell, directory / "report")
    elif FIGURE_FILE in first_cell.files:
        for file in map(first_cell.verify_file, first_cell.files):
            copy_file(file, directory / "figures" / f"{name}{file.suffix}")
    elif TABLE_FILE in first_cell.files:
        table, caveats = combine_tables(cells), collect_caveats(cells)
        texts = {".csv": format_csv(table), ".caveats.txt": "".join(f"{caveat}\n" for caveat in caveats)}
        texts[".tex"] = format_latex(table) if table.height <= MAX_LATEX_ROWS else ""
        table.write_parquet(directory / "tables" / f"{name}.parquet", mkdir=True)
        for suffix, text in texts.items():
            if text:
                (directory / "tables" / f"{name}{suffix}").write_text(text, encoding="utf-8", newline="")


def _write_checksums(bundle: Path) -> None:
    lines = []
    for path in sorted(path for path in bundle.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
        lines.append(f"{checksum}  {path.relative_to(bundle).as_posix()}\n")
    (bundle / CHECKSUMS_FILE).write_text("".join(lines), encoding="utf-8")


def _verify_bundle(bundle: Path, fingerprints: set[str]) -> None:
    """Open the bundle and check that the copied cells are current there, so that it needs no model."""
    pipeline = open_pipeline(bundle)
    resolver = CellResolver(pipeline.store)
    if not fingerprints <= {
        stored.fingerprint for stored in map(resolver.find_cell, pipeline.graph.cells) if stored
    }:
        raise UserError(
            "The study's files could not be relocated. Move them beside the study file and retry."
        )
