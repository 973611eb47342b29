"""Saves a study that was given as a dict, so that the CLI and the UI can open it too."""

from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from personascope.resources.errors import UserError
from personascope.resources.storage.files import hash_json, write_atomically

HEADER = "# Written by personascope.run_study, which replaces it only while it is unedited. Checksum: {}\n"


def save_study_file(study: Mapping[str, Any], file: Path) -> None:
    """Write `study` as YAML. An existing `file` is replaced only if this function wrote it."""
    stream = StringIO()
    YAML().dump(_convert_value(study), stream)
    if file.exists():
        header, _, body = file.read_text(encoding="utf-8").partition("\n")
        if f"{header}\n" != HEADER.format(hash_json(body)):
            raise UserError(
                f"{file} was written or edited by hand, so it was not replaced. Pass its path to run it, or "
                "choose another `study_directory`."
            )
    write_atomically(file, (HEADER.format(hash_json(stream.getvalue())) + stream.getvalue()).encode())


def _convert_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_convert_value(key): _convert_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_convert_value, value))
    if isinstance(value, np.ndarray | np.generic):
        return _convert_value(value.tolist())
    if isinstance(value, Path):
        return str(value)
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise UserError(f"The study has {value!r}, but a value must be text, a number, a path, a list or a dict.")
