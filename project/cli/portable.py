"""Writes a self-contained copy of a study file, with its data and plug-ins but without model weights."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from glob import escape, glob, has_magic
from itertools import takewhile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from personascope.assets.core.settings import iter_paths
from personascope.resources.models.pins import Pins
from personascope.resources.storage.files import hash_json

from ..pipeline import Pipeline
from ..presets import DEFAULT_PRESET, STUDY_FILE, write_preset


@dataclass
class BundledPlugins:
    """`files` maps a path in the bundle to its source file. `installed_modules` are not copied."""

    files: dict[Path, Path] = field(default_factory=dict)
    installed_modules: list[str] = field(default_factory=list)


def write_portable_study(pipeline: Pipeline, bundle: Path) -> BundledPlugins:
    if pipeline.file is None:
        write_preset(DEFAULT_PRESET, bundle)
        return BundledPlugins()
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    document = yaml.load(pipeline.file)
    bundle.mkdir()
    plugins = _relocate_plugins(document, pipeline.file.parent, pipeline.study_file.registry.files)
    for path, source in plugins.files.items():
        copy_file(source, bundle / path)
    _copy_data(document, pipeline.file.parent, pipeline, bundle)
    _copy_plugin_data(pipeline, pipeline.file.parent, bundle)
    yaml.dump(document, bundle / STUDY_FILE)
    return plugins


def _copy_plugin_data(pipeline: Pipeline, directory: Path, bundle: Path) -> None:
    """Copy the files in `directory` that a plug-in's cells use, since the study file may not name them."""
    settings = [cell.settings for cell in pipeline.graph.cells if cell.asset.plugin_source]
    for file in {path.resolve() for path in iter_paths(settings)}:
        if file.is_relative_to(directory.resolve()):
            copy_file(file, bundle / file.relative_to(directory.resolve()))


def copy_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def _relocate_plugins(document: Any, directory: Path, source_files: list[Path]) -> BundledPlugins:
    """Give each plug-in file its path in the bundle, and rewrite the entries of `plugins` that move."""
    plugins = BundledPlugins()
    for index, name in enumerate(list(document.get("plugins", []))):
        if not name.endswith(".py"):
            modules = _find_modules(directory.resolve(), source_files)
            if not any(Path(path.parts[0]).stem == name.partition(".")[0] for path in modules):
                plugins.installed_modules.append(name)
            plugins.files |= modules
            continue
        path = _expand_home(name)
        source = (directory / path).resolve()
        if not _is_portable(path):
            path = _get_external_directory(path.parent) / path.name
            document["plugins"][index] = path.as_posix()
        modules = _find_modules(source.parent, source_files)
        plugins.files |= {path: source} | {path.parent / module: file for module, file in modules.items()}
    return plugins


def _find_modules(directory: Path, source_files: list[Path]) -> dict[Path, Path]:
    """Return the files that are importable from `directory`, by their path relative to it.

    That excludes the packages of a virtual environment in `directory`.
    """
    files = {file.relative_to(directory): file for file in source_files if file.is_relative_to(directory)}
    return {path: file for path, file in files.items() if all(map(str.isidentifier, path.parent.parts))}


def _copy_data(document: Any, directory: Path, pipeline: Pipeline, bundle: Path) -> None:
    """Copy the files that `document` names, write a placeholder for each model, and rewrite moved paths."""
    pins = Pins(pipeline.store.root)
    # This includes a model that no section uses, because the study file does not open without it.
    used_paths = {path.resolve() for path in iter_paths(pipeline.study_file.settings)}
    for container, key, text in list(_iter_strings(document)):
        paths = [path for path in _match_paths(text, directory) if (directory / path).resolve() in used_paths]
        root = new_root = Path()
        if paths and not _is_portable(pattern := _expand_home(text)):
            # The file's name is kept, because some tables show it.
            root = Path(*takewhile(lambda part: not has_magic(part), pattern.parent.parts))
            new_root = _get_external_directory(root)
            container[key] = (new_root / pattern.relative_to(root)).as_posix()
        for path in paths:
            source, destination = directory / path, bundle / new_root / path.relative_to(root)
            if source.is_dir():
                destination.parent.mkdir(parents=True, exist_ok=True)
                pins.write_placeholder(source.resolve(), destination)
            else:
                copy_file(source, destination)


def _iter_strings(node: Any) -> Iterator[tuple[Any, Any, str]]:
    """Yield (container, key or index, value) for each string at any depth of `node`."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, dict | list):
            yield from _iter_strings(value)
        elif isinstance(value, str):
            yield node, key, value


def _match_paths(text: str, directory: Path) -> list[Path]:
    """Return the existing paths that `text` names as a path, a glob pattern or a watched directory."""
    if not text.strip() or not text.isprintable():
        return []
    expanded = str(_expand_home(text))
    patterns = (escape(expanded), expanded, f"{escape(expanded)}/*")
    return list({Path(path) for pattern in patterns for path in glob(pattern, root_dir=directory)})  # noqa: PTH207


def _expand_home(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111, which raises on text such as "~50"


def _is_portable(path: Path) -> bool:
    """Whether the bundle can have a file at the same relative `path`."""
    return not path.is_absolute() and ".." not in path.parts and path.parts[:1] != ("results",)


def _get_external_directory(directory: Path) -> Path:
    return Path("elsewhere", hash_json(str(directory))[:8])
