"""Reads a study file, and reports each error with its line and column."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from personascope.assets.core.settings import Settings
from personascope.assets.io.yaml_files import read_yaml
from personascope.resources.errors import UserError

from .plugins import Registry
from .settings import StudyFileSettings, build_schema
from .watched import WATCH_KEY, discover_adapter_models, expand_watched_names

MAX_BYTES = 1 << 20
ERROR_MESSAGES = {
    "missing": "this key is required",
    "model_type": "this must hold keys and values",
    "dict_type": "this must hold keys and values",
    "list_type": "this must be a list, such as [a, b]",
    "path_type": "this must be the path of a file",
}


@dataclass(frozen=True)
class StudyFile:
    """`sections` has the settings of each enabled study, by the study's name."""

    settings: StudyFileSettings
    registry: Registry
    sections: dict[str, Settings]


def read_study_file(path: Path, data_paths: Mapping[Path, Path] | None = None) -> StudyFile:
    """`data_paths` maps a relative path in the file to the file that it stands for."""
    document = read_yaml(path, max_bytes=MAX_BYTES)
    registry = _load_plugins(path, document)
    context = {"directory": path.parent, "models": _expand_models(path, document), "data_paths": data_paths}
    try:
        schema = build_schema(registry.studies)
        settings = schema.model_validate({} if document is None else document, context=context)
    except ValidationError as error:
        raise UserError("\n".join(_describe_error(path, document, each) for each in error.errors())) from None
    enabled = [study for study in registry.studies if getattr(settings, study.section) is not None]
    if not any(study.requires_section or study.plugin_source for study in enabled):
        names = ", ".join(study.section for study in registry.studies if study.requires_section)
        raise UserError(_format_error(path, document, [], f"a study needs one of the sections {names}"))
    return StudyFile(settings, registry, {study.name: getattr(settings, study.section) for study in enabled})


def _load_plugins(path: Path, document: Any) -> Registry:
    """Plug-ins are loaded before validation, because they add sections to the schema."""
    registry = Registry.from_built_in_modules()
    names = document.get("plugins", []) if isinstance(document, dict) else []
    try:
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise UserError("this must be a list of .py files or modules, such as [metrics.py]")
        for name in names:
            registry.load_plugin(name, path.parent)
    except UserError as error:
        raise UserError(_format_error(path, document, ["plugins"], str(error))) from error.__cause__
    return registry


def _expand_models(path: Path, document: Any) -> dict[str, Any]:
    """Replace each watched directory by its models throughout `document`, and return all model entries."""
    models = document.get("models") if isinstance(document, dict) else None
    if not isinstance(models, dict):
        return {}
    entries: Any = models
    watched = {
        str(name): entry for name, entry in models.items() if isinstance(entry, dict) and WATCH_KEY in entry
    }
    members, keys = {}, ["models"]
    try:
        for name, entry in watched.items():
            keys = ["models", name, WATCH_KEY]
            adapters = discover_adapter_models(name, entry, path.parent)
            if duplicates := adapters.keys() & models.keys():
                raise ValueError(f"'{min(duplicates)}' is already the name of a model")
            for alias, model in adapters.items():
                entries.insert(list(models).index(name), alias, model)
            members[name] = list(adapters)
        expand_watched_names(document, members)
    except ValueError as error:
        raise UserError(_format_error(path, document, keys, str(error))) from None
    for name in members:
        del models[name]
    return {str(name): model for name, model in models.items()}


def _describe_error(path: Path, document: Any, error: ErrorDetails) -> str:
    keys = [key for key in error["loc"] if key != "[key]"]
    unknown_keys = [error["ctx"]["key"]] if error["type"] == "unknown_key" else []
    message = ERROR_MESSAGES.get(error["type"], error["msg"].removeprefix("Value error, "))
    return _format_error(path, document, keys, message, *unknown_keys)


def _format_error(path: Path, document: Any, keys: list[Any], message: str, *unknown_keys: Any) -> str:
    node, line, column = document, 0, 0
    for key in [*keys, *unknown_keys]:
        # A key that is absent, or merged in from an anchor, has the position of its parent.
        positions = node.lc.data if hasattr(node, "lc") else None
        if not positions or key not in positions:
            break
        (line, column), node = positions[key][:2], node[key]
    section = f" in {'.'.join(map(str, keys))}:" if keys else ""
    return f"{path}:{line + 1}:{column + 1}:{section} {message}"
