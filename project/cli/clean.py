"""`personascope clean`: lists and deletes the stored cells that no study file uses. Call caches are kept."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from personascope.assets.core.resolver import CellResolver, list_setting_files
from personascope.resources.storage.store import delete_cell_files, list_cell_files

from ..pipeline import Pipeline, open_pipeline


def clean_store(pipeline: Pipeline, *, remove: bool) -> Iterator[str]:
    """Yield lines that list the unused cells. With `remove`, delete each cell after it is listed."""
    unused_directories, total_bytes = _list_unused_directories(pipeline), 0
    for asset_name, group in groupby(unused_directories, key=lambda directory: directory.parent.name):
        directories = list(group)
        size = sum(file.stat().st_size for directory in directories for file in list_cell_files(directory))
        total_bytes += size
        yield f"{asset_name}: {len(directories)} unused, {size / 1e6:.1f} MB"
        for directory in directories:
            yield f"  {directory}"
            if remove:
                delete_cell_files(directory)
    summary = f"{len(unused_directories)} unused cells, {total_bytes / 1e6:.1f} MB"
    yield f"removed {summary}" if remove else f"{summary}. --remove deletes them."


def _list_unused_directories(pipeline: Pipeline) -> list[Path]:
    """List the cell directories that are used by none of the study files that share the store."""
    others = [open_pipeline(file) for file in pipeline.store.list_study_files() if file != pipeline.file]
    used_paths = {path.resolve() for each in [pipeline, *others] for path in _iter_used_paths(each)}
    return [path for path in pipeline.store.list_cell_directories() if path.resolve() not in used_paths]


def _iter_used_paths(pipeline: Pipeline) -> Iterator[Path]:
    resolver = CellResolver(pipeline.store)
    for cell in pipeline.graph.cells:
        # A cell with outdated inputs may get its previous fingerprint back once they are recomputed.
        if stored := resolver.find_cell(cell) or pipeline.store.find_latest_cell(cell.asset.name, cell.key):
            yield stored.directory
        # The study file may itself name a stored adapter or table.
        model_values = (value for spec in cell.model_specs.values() for value in vars(spec.settings).values())
        for value in [*cell.settings.values(), *model_values]:
            for path in list_setting_files(value):
                yield from (path, path.parent)
