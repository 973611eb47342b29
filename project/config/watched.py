"""Watched directories: each complete adapter in one becomes a model of the study file."""

import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from personascope.resources.engine.calls import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from personascope.resources.storage.files import read_json

WATCH_KEY = "adapters"


def discover_adapter_models(
    name: str, entry: dict[str, Any], study_directory: Path
) -> dict[str, dict[str, Any]]:
    """Return a model entry for each adapter in the directory, with checkpoint-200 before checkpoint-1000."""
    directory = study_directory / Path(str(entry[WATCH_KEY])).expanduser()
    if "adapter" in entry:
        raise ValueError(f"set 'adapter' or '{WATCH_KEY}', not both")
    if not directory.is_dir():
        raise ValueError(f"there is no directory {directory}")
    if (directory / ADAPTER_CONFIG).exists() and not any(directory.glob(f"*/{ADAPTER_CONFIG}")):
        raise ValueError(f"{directory} is one adapter: set it as 'adapter'")
    shared_settings = {key: value for key, value in entry.items() if key != WATCH_KEY}
    models: dict[str, dict[str, Any]] = {}
    for adapter in sorted(filter(_is_complete_adapter, directory.iterdir()), key=_get_natural_sort_key):
        alias = f"{name}-" + re.sub(r"[^\w.-]|\.\.+", "-", adapter.name, flags=re.ASCII)
        if alias in models:
            raise ValueError(f"{adapter} and {models[alias]['adapter']} would both be named '{alias}'")
        models[alias] = shared_settings | {"adapter": str(adapter)}
    return models


def expand_watched_names(section: Any, members: dict[str, list[str]]) -> None:
    """Replace each watched entry's name by its `members`, in the `models` lists at any depth of `section`."""
    for key, value in section.items() if isinstance(section, dict) else ():
        if key == "models" and isinstance(value, list) and members.keys() & set(map(str, value)):
            section[key] = [member for name in value for member in members.get(str(name), [name])]
            if not section[key]:
                raise ValueError(f"the directory of '{value[0]}' has no finished adapter yet")
        expand_watched_names(value, members)


def _is_complete_adapter(directory: Path) -> bool:
    # Trainers and copying tools write to such temporary names first.
    if directory.name.startswith((".", "tmp-")) or not directory.is_dir():
        return False
    try:
        # This reads only the header, and raises if the file is shorter than the header declares.
        with safe_open(directory / ADAPTER_WEIGHTS, "numpy"):
            return bool(read_json(directory / ADAPTER_CONFIG))
    except (SafetensorError, FileNotFoundError):
        return False


def _get_natural_sort_key(directory: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), directory.name)
