"""Preset study files, one directory each. They use each study's starter data unless they have their own."""

import re
from pathlib import Path

from personascope import assets
from personascope.resources.errors import UserError, suggest_name
from personascope.resources.storage.files import write_atomically

from .public_data import DOWNLOADS, download_file

DEFAULT_PRESET = "quick"
STUDY_FILE = "study.yaml"


def get_preset_directory(name: str) -> Path:
    presets = {path.parent.name: path.parent for path in Path(__file__).parent.glob(f"*/{STUDY_FILE}")}
    if name not in presets:
        raise UserError(f"There is no preset '{name}'. {suggest_name(name, presets)}")
    return presets[name]


def list_starter_data() -> dict[Path, Path]:
    """Map each `data/NAME` that a preset may name to the starter file in a study's package."""
    return {Path("data", path.name): path for path in Path(assets.__file__).parent.glob("*/data/*")}


def get_default_data_path(name: str) -> Path:
    return list_starter_data()[Path("data", name)]


def write_preset(name: str, directory: Path) -> Path:
    """Write a preset's study file and the data that it names. An existing file is never overwritten."""
    study_file = (get_preset_directory(name) / STUDY_FILE).read_bytes()
    data_paths = [Path(match) for match in re.findall(r"\bdata/\w+\.\w+", study_file.decode())]
    if existing := [directory / p for p in (Path(STUDY_FILE), *data_paths) if (directory / p).exists()]:
        raise UserError(f"{existing[0]} already exists. Choose another directory.")
    # All downloads finish before the first write, so that a failed one leaves no partial study.
    files = {
        directory / p: _read_data_file(get_preset_directory(name) / p) for p in dict.fromkeys(data_paths)
    }
    for path, content in (files | {directory / STUDY_FILE: study_file}).items():
        write_atomically(path, content)
    return directory / STUDY_FILE


def _read_data_file(path: Path) -> bytes:
    if path.name in DOWNLOADS:
        return download_file(path.name)
    return (path if path.exists() else get_default_data_path(path.name)).read_bytes()
