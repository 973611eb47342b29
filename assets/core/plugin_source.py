"""The source files of a plug-in, and the errors that its code raises."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import isfunction
from pathlib import Path

from personascope.resources.engine.calls import EngineError
from personascope.resources.errors import UserError


@dataclass(frozen=True)
class PluginSource:
    """`files` are the plug-in and the user's modules that it imports. `content_hash` covers all of them."""

    files: tuple[Path, ...]
    content_hash: str


def describe_plugin_error(error: BaseException, files: tuple[Path, ...], activity: str = "") -> str | None:
    """Name the innermost line of `files` in the traceback, or return None if the traceback has none."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) in files]
    if not frames:
        return None
    locations = [f"{frame.filename}, line {frame.lineno}, in {frame.name}" for frame in frames]
    caller = f" (called from {locations[0]})" if frames[0].name != frames[-1].name else ""
    cause = str(error) if isinstance(error, UserError | EngineError) else f"{type(error).__name__}: {error}"
    return f"{locations[-1]}{caller}{activity}: {cause}"


@contextmanager
def convert_plugin_errors(source: PluginSource | None, activity: str = "") -> Iterator[None]:
    """Raise an exception from the plug-in's code as a `UserError` that names its file, line and function.

    `activity` follows the function's name in the message, such as ", for the row ...".
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if source and (message := describe_plugin_error(error, source.files, activity)):
            raise UserError(message) from error
        raise


def validate_function(function: object) -> None:
    """Refuse a callable without source code of its own, such as one under `functools.cache`."""
    if not isfunction(function):
        raise UserError(f"{function!r} is not a plain function. Apply other decorators to a helper function.")
