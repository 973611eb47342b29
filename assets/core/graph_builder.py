"""Builds the graph of a study file from its studies, and validates the cells of plug-ins."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic_core import PydanticSerializationError

from personascope.resources.errors import UserError

from .asset_function import AssetFunction
from .cells import Cell
from .context import KEY_TYPES
from .graph import Graph
from .plugin_source import convert_plugin_errors
from .resolver import list_setting_files, serialize_settings
from .settings import iter_paths, iter_values
from .study import GraphContext, Study

# An asset's name becomes a directory, a Dagster key and the report's page NAME.html.
ASSET_NAME = re.compile(r"(?!index$)[a-z][a-z0-9_]*")
# Dagster refuses these in a partition key.
INVALID_PARTITION_KEY = re.compile(r"[|,\[\]\a\b\f\n\r\t\v\0]|\.\.\.")


class GraphBuilder:
    """Collects the cells of `studies`. Their order is that of the graph, whichever is built first."""

    def __init__(self, studies: Iterable[Study]) -> None:
        self._cells_by_study: dict[Study, list[Cell]] = {study: [] for study in studies}
        self._studies_by_asset: dict[AssetFunction, Study] = {}

    def add_study(self, study: Study, context: GraphContext[Any]) -> None:
        """Build the study's cells. Each asset belongs to the first study that uses it."""
        with convert_plugin_errors(study.plugin_source):
            result = study.build_cells(context)
            cells = list(result) if isinstance(result, Iterable) else None
        if cells is None or not all(isinstance(cell, Cell) for cell in cells):
            raise UserError(f"`build_cells` of the study '{study.name}' must return a list of cells.")
        graph = Graph(cells)
        for asset in (asset for asset in graph.assets if asset not in self._studies_by_asset):
            if other := next((each for each in self._studies_by_asset if each.name == asset.name), None):
                raise UserError(
                    f"The studies '{self._studies_by_asset[other].name}' and "
                    f"'{study.name}' both have an asset named '{asset.name}'. Rename one of them."
                )
            self._studies_by_asset[asset] = study
            if study.plugin_source:
                asset.plugin_source = asset.plugin_source or study.plugin_source
                _validate_plugin_cells(asset, graph.get_cells(asset))
        self._cells_by_study[study] = cells

    def build_graph(self) -> Graph:
        cells = (cell for cells in self._cells_by_study.values() for cell in cells)
        return Graph(cells, self._studies_by_asset)


def _validate_plugin_cells(asset: AssetFunction, cells: list[Cell]) -> None:
    label = f"The asset {asset.name} in {asset.function.__code__.co_filename}"
    if not ASSET_NAME.fullmatch(asset.name):
        raise UserError(f"{label} needs a name of lower-case letters, digits and '_', other than 'index'.")
    keys = set()
    for cell in cells:
        if problem := _find_key_problem(cell) or _find_setting_problem(cell):
            raise UserError(f"{label} {problem}")
        if (key := tuple(cell.key.items())) in keys:
            raise UserError(f"{label} has two cells with the key {dict(key)}. Give each its own `key`.")
        keys.add(key)


def _find_key_problem(cell: Cell) -> str | None:
    for axis, value in cell.key.items():
        if value is not None and type(value) not in KEY_TYPES:
            return f"has {value!r} as its key '{axis}', which must be a str, an int, a float or None."
    for axis in filter(None, [cell.asset.model_axis, *cell.asset.trial_axes]):
        if axis not in cell.key:
            return f"is partitioned by '{axis}', which is not in the key {dict(cell.key)}."
        if INVALID_PARTITION_KEY.search(str(cell.key[axis])):
            return f"is partitioned by '{axis}', but Dagster refuses {cell.key[axis]!r} as a partition key."
    return None


def _find_setting_problem(cell: Cell) -> str | None:
    for name, value in cell.settings.items():
        if any(isinstance(item, set | frozenset) for item in iter_values(value)):
            return f"has a set in its setting '{name}'. Its order varies between runs, so use a list."
        if len(list(iter_paths(value))) > len(list_setting_files(value)):
            return (
                f"has a path inside its setting '{name}', so editing that file would not outdate the cell. "
                "Pass the path as a setting of its own."
            )
        for file in list_setting_files(value):
            if not (file.is_absolute() and file.is_file()):
                return f"has the setting '{name}', but {file} is not the absolute path of a file."
    try:
        serialize_settings(cell)
    except PydanticSerializationError as error:
        return f"has a setting that cannot be stored as JSON. {error}"
    return None
