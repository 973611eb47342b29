"""Writes docs/reference.md from the code, and from a finished `quick` study for the tables' columns.

python tests/reference.py [STUDY]
"""

import sys
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from pydantic_core import to_json

from personascope.assets.core.asset_function import AssetFunction
from personascope.assets.core.context import combine_tables
from personascope.assets.core.resolver import CellResolver
from personascope.config.plugins import Registry
from personascope.config.settings import build_schema
from personascope.pipeline import open_pipeline
from personascope.resources.storage.store import TABLE_FILE

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

Every key of a study file, and every asset. `python tests/reference.py STUDY` writes this page from
the code, given a finished `quick` study. The other pages say what the keys mean.

## The study file

A default of `null` or `[]` is often filled in from the rest of the file.
"""
MAX_DEFAULT_LENGTH = 70
GROUP_PACKAGES = {name: [name] for name in ("probe", "profiling", "entropy")} | {
    "report": ["comparison", "report"]
}
StudyFileSettings = build_schema(Registry.from_built_in_modules().studies)


def iter_sections(settings=StudyFileSettings, path="", visited=None):
    """Yield each settings class with the key path of its first occurrence in a study file."""
    visited = set() if visited is None else visited
    if settings not in visited:
        visited.add(settings)
        yield path, settings
        for key, field in settings.model_fields.items():
            for nested_settings, is_mapping_value in _iter_nested_settings(field.annotation):
                yield from iter_sections(
                    nested_settings, f"{path}.{key}{'.NAME' * is_mapping_value}".lstrip("."), visited
                )


def _iter_nested_settings(annotation, is_mapping_value=False):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, is_mapping_value
    for part in get_args(annotation):
        yield from _iter_nested_settings(
            part, is_mapping_value or getattr(annotation, "__origin__", None) is dict
        )


def _format_default(field):
    if field.is_required():
        return "required"
    value = field.get_default() if field.default_factory is None else {}
    files = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Path)]
    text = to_json(value).decode().replace(",", ", ")
    return (
        f"starter `{files[0].name}`"
        if files
        else f"`{text}`"
        if len(text) <= MAX_DEFAULT_LENGTH
        else "built in"
    )


def _format_settings():
    yield "| Section | Keys, with their defaults |\n|---|---|"
    for path, settings in iter_sections():
        keys = (f"`{key}`: {_format_default(field)}" for key, field in settings.model_fields.items())
        yield f"| {f'`{path}`' if path else 'top level'} | {'<br>'.join(keys)} |"


def _list_assets(group):
    """List a group's assets by their package, because the graph has only those that `quick` uses."""
    modules = [module for name, module in sys.modules.items() if name.startswith("personascope.assets.")]
    assets = {
        value for module in modules for value in vars(module).values() if isinstance(value, AssetFunction)
    }
    members = [asset for asset in assets if asset.function.__module__.split(".")[2] in GROUP_PACKAGES[group]]
    return sorted(members, key=lambda asset: asset.name)


def _format_assets(pipeline):
    resolver = CellResolver(pipeline.store)
    for group in GROUP_PACKAGES:
        yield f"\n## Assets: {group}\n"
        yield "| Asset | What it is | Made from, in `quick` | Columns, in `quick` |\n|---|---|---|---|"
        for asset in _list_assets(group):
            cells = [resolver.find_cell(cell) for cell in pipeline.graph.get_cells(asset)]
            inputs = ", ".join(
                sorted(upstream.name for upstream in pipeline.graph.get_upstream_assets(asset))
            )
            inputs = "every other asset" if asset.name == "report" else inputs if cells else "not in `quick`"
            columns = combine_tables(cells).columns if cells and TABLE_FILE in cells[0].files else []
            description = " ".join(asset.description.split())
            yield f"| `{asset.name}` | {description} | {inputs} | {', '.join(columns)} |"


def build_reference(file):
    return "\n".join([INTRODUCTION, *_format_settings(), *_format_assets(open_pipeline(file))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_reference(next(iter(sys.argv[1:]), None)), encoding="utf-8")
