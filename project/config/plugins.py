"""Loads the studies and metrics of the built-in packages and of a study file's `plugins`."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

from personascope.assets import comparison, entropy, probe, profiling
from personascope.assets.core.asset_function import AssetFunction
from personascope.assets.core.metrics import Metric
from personascope.assets.core.plugin_source import PluginSource, describe_plugin_error
from personascope.assets.core.study import Study
from personascope.resources.errors import UserError
from personascope.resources.storage.files import hash_json

BUILT_IN_MODULES = (probe, profiling, entropy, comparison)
# Loading a plug-in changes `sys.path` and `sys.modules` temporarily.
_import_lock = RLock()


@dataclass
class Registry:
    """The studies and metrics that a study file can use. `files` are the source files of its plug-ins."""

    studies: list[Study] = field(default_factory=list)
    metrics: list[Metric] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    @classmethod
    def from_built_in_modules(cls) -> "Registry":
        registry = cls()
        for module in BUILT_IN_MODULES:
            registry._register_module(module)
        return registry

    def load_plugin(self, name: str, study_directory: Path) -> None:
        """Load the plug-in `name`, which is a `.py` file or a module, from its current source."""
        with _import_lock:
            module, imported_modules, source = _import_plugin(name, study_directory)
        for value in (value for each in imported_modules for value in vars(each).values()):
            if isinstance(value, AssetFunction | Metric):
                if Path(value.function.__code__.co_filename) in source.files or isinstance(value, Metric):
                    value.plugin_source = source
            elif isinstance(value, Study) and value not in self.studies:
                value.plugin_source = source
        if not self._register_module(module):
            raise UserError(f"{source.files[0]} defines no @personascope.metric and no personascope.Study.")
        self.files += source.files

    def _register_module(self, module: ModuleType) -> bool:
        """Register the module's studies and metrics, and return whether it has any."""
        values = vars(module).values()
        studies = dict.fromkeys(v for v in values if isinstance(v, Study) and v not in self.studies)
        metrics = dict.fromkeys(value for value in values if isinstance(value, Metric))
        for study in studies:
            if any({study.name, study.section} & {other.name, other.section} for other in self.studies):
                raise UserError(f"There is already a study named '{study.name}'. Rename one of them.")
            self.studies.append(study)
        for metric in metrics:
            if any(metric.name == other.name for other in self.metrics):
                raise UserError(f"There is already a metric named '{metric.name}'. Rename one of them.")
            self.metrics.append(metric)
        return bool(studies or metrics)


def _import_plugin(name: str, study_directory: Path) -> tuple[ModuleType, list[ModuleType], PluginSource]:
    """Return the plug-in's module, all of the user's modules that were executed, and their source."""
    is_file = name.endswith(".py")
    if not is_file and not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"'{name}' is neither a .py file nor the name of a module.")
    file = (study_directory / Path(name).expanduser()).resolve() if is_file else None
    if file and not file.is_file():
        raise UserError(f"There is no file {file}.")
    package = None if file else name.partition(".")[0]
    with _isolate_user_modules(file.parent if file else study_directory.resolve(), package) as modules:
        try:
            if package and not find_spec(package):
                raise UserError(f"There is no module '{package}'. The name of a file must end with .py.")
            module = _execute_file(file) if file else import_module(name)
        except SyntaxError as error:
            raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        except (Exception, SystemExit) as error:
            origin = file or ((spec := find_spec(str(package))) and spec.origin)
            message = describe_plugin_error(error, (Path(origin),)) if origin else None
            raise UserError(message or f"Cannot load '{name}': {error}") from error
    modules = list(dict.fromkeys([module, *modules]))
    files = tuple(
        Path(each.__file__) for each in modules if getattr(each, "__file__", None) and each.__file__
    )
    content_hash = hash_json([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])
    return module, modules, PluginSource(files, content_hash)


def _execute_file(file: Path) -> ModuleType:
    """Execute `file` under a module name that cannot shadow another module."""
    module: Any = ModuleType(f"personascope_plugin_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module


@contextmanager
def _isolate_user_modules(directory: Path, package: str | None) -> Iterator[list[ModuleType]]:
    """Make the block import the modules in `directory`, and those of `package`, from their current source.

    A notebook or Dagster's daemon would otherwise keep running the code from before an edit. The yielded list
    is filled with those modules when the block ends.
    """

    def remove_user_modules() -> dict[str, ModuleType]:
        packages = {package} | {
            name
            for name in {path.stem for path in directory.iterdir()} & sys.modules.keys()
            if _is_imported_from(sys.modules[name], name, directory)
        }
        names = [name for name in sys.modules if name.partition(".")[0] in packages - {"personascope"}]
        return {name: sys.modules.pop(name) for name in sorted(names)}

    modules: list[ModuleType] = []
    previous_modules, dont_write_bytecode = remove_user_modules(), sys.dont_write_bytecode
    # Cached bytecode is validated by size and by whole seconds, so it can hide an edit.
    sys.dont_write_bytecode = True
    sys.path.append(str(directory))
    invalidate_caches()
    try:
        yield modules
    finally:
        modules += remove_user_modules().values()
        sys.path.remove(str(directory))
        sys.modules.update(previous_modules)
        sys.dont_write_bytecode = dont_write_bytecode


def _is_imported_from(module: ModuleType, name: str, directory: Path) -> bool:
    """Whether the top-level `module` is `directory/NAME.py` or the package `directory/NAME`."""
    locations = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    expected = (directory / name, directory / f"{name}.py")
    return name != "__main__" and any(Path(location).absolute() in expected for location in locations)
