"""The `@asset` decorator: a function that computes one cell, and declares the cells that it computes."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import polars as pl

from personascope.resources.engine.calls import Generate
from personascope.resources.errors import UserError

from .cells import Cell, Key, ModelSpec, count_cell
from .context import CellContext
from .parameters import Parameters
from .plugin_source import PluginSource, convert_plugin_errors, validate_function

type Compute = Callable[..., pl.DataFrame | None]


@dataclass(eq=False)
class AssetFunction:
    """An asset, as the function that computes one of its cells. `asset` documents the fields."""

    function: Compute
    version: int
    model_axis: str | None
    trial_axes: tuple[str, ...]
    deps: Collection[str]
    stored_names: Mapping[str, str]
    null_key_types: Mapping[str, type[pl.DataType]]
    prefetch: Callable[..., list[Generate]] | None
    tracks_model_identity: bool
    plugin_source: PluginSource | None = None
    _valid_bindings: set[object] = field(default_factory=set, repr=False)

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.function.__doc__ or "")

    @property
    def code_version(self) -> int | str:
        """The version in the fingerprint. That of a plug-in changes with its source."""
        return f"{self.version}-{self.plugin_source.content_hash}" if self.plugin_source else self.version

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.function)

    def cell(
        self,
        *inputs: Cell,
        key: Key | None = None,
        model: ModelSpec | None = None,
        models: Mapping[str, ModelSpec] | None = None,
        ins: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> Cell:
        """Declare a cell, and check that its inputs and settings match the function's parameters.

        `models` are further models, by role. `ins` maps a parameter to the asset that it receives, where
        their names differ. The order of `inputs`, `key` and `settings` is part of the fingerprint.
        """
        count_cell(self.name)
        if not isinstance(key, Mapping | None):
            raise UserError(f"The key of {self.name} must be a dict of axes and values, and is {key!r}.")
        if not all(isinstance(upstream, Cell) for upstream in inputs):
            raise UserError(f"An input of {self.name} is not a cell. Unpack a list of cells with `*`.")
        if not all(isinstance(spec, ModelSpec | None) for spec in [model, *(models or {}).values()]):
            raise UserError(f"A model of {self.name} is not a ModelSpec. Use a subject's `get_model_spec`.")
        ins, names = ins or {}, tuple(dict.fromkeys(upstream.asset.name for upstream in inputs))
        if (binding := (names, tuple(ins.items()), tuple(settings))) not in self._valid_bindings:
            self._parameters.validate_inputs(names, ins, self.deps)
            self._parameters.validate_settings(settings)
            self._valid_bindings.add(binding)
        return Cell(self, key or {}, inputs, model, settings, models or {}, ins)

    def compute_cell(self, cell: Cell, context: CellContext) -> None:
        """Call the function, and save the table that it returns in `context.directory`."""
        table = self._call_function(self.function, cell, context)
        if isinstance(table, pl.DataFrame):
            if self.plugin_source:
                self._validate_key_columns(cell.key, table)
            context.save_table(table, self.null_key_types)
        elif table is not None or not any(context.directory.iterdir()):
            raise UserError(
                f"The asset function {self.name} in {self.function.__code__.co_filename} returned "
                f"{type(table).__name__}. It must return a polars DataFrame, or save tensors or a figure."
            )

    def _validate_key_columns(self, key: Key, table: pl.DataFrame) -> None:
        """The key is saved as columns, which must not overwrite other values."""
        for axis in key.keys() & set(table.columns):
            if set(table[axis].to_list()) - {key[axis]}:
                raise UserError(
                    f"{self.name} returned a column '{axis}' that differs from its cell's key. Rename the "
                    "column or the key's axis."
                )

    def list_generations(self, cell: Cell, context: CellContext) -> list[Generate]:
        return self._call_function(self.prefetch, cell, context) if self.prefetch else []

    def _call_function(self, function: Callable[..., Any], cell: Cell, context: CellContext) -> Any:
        arguments = self._parameters.bind_inputs(context, cell.ins)
        with convert_plugin_errors(self.plugin_source):
            return function(*arguments, **cell.settings)


@overload
def asset(function: Compute, /) -> AssetFunction: ...
@overload
def asset(
    *,
    version: int = ...,
    model_axis: str | None = ...,
    trial_axes: tuple[str, ...] = ...,
    deps: Collection[str] = ...,
    stored_names: Mapping[str, str] | None = ...,
    null_key_types: Mapping[str, type[pl.DataType]] | None = ...,
    prefetch: Callable[..., list[Generate]] | None = ...,
    tracks_model_identity: bool = ...,
) -> Callable[[Compute], AssetFunction]: ...
def asset(
    function: Compute | None = None,
    /,
    *,
    version: int = 1,
    model_axis: str | None = None,
    trial_axes: tuple[str, ...] = (),
    deps: Collection[str] = (),
    stored_names: Mapping[str, str] | None = None,
    null_key_types: Mapping[str, type[pl.DataType]] | None = None,
    prefetch: Callable[..., list[Generate]] | None = None,
    tracks_model_identity: bool = False,
) -> AssetFunction | Callable[[Compute], AssetFunction]:
    """Make a function an asset, with its name and its docstring as the description.

    The function takes an optional `context`, then a parameter named after each upstream asset, and then its
    settings as keyword-only parameters. An input is a `pl.DataFrame`, or an `AssetInput` to load it lazily or
    to read tensors. Add `| None` for an optional input.

    Args:
        version: Raise it whenever the same inputs and settings would give another result.
        model_axis: The axis of a cell's key that is the `model` dimension of its partition.
        trial_axes: The axes that make up the `trial` dimension.
        deps: Upstream assets that the function does not load. Their caveats still apply.
        stored_names: The name of a setting in the fingerprint, where it differs from the parameter's name.
        null_key_types: The column type of a key axis whose value is None.
        prefetch: Takes the function's arguments and returns what it will ask a local model to generate, so
            that small cells can share a batch.
        tracks_model_identity: Outdate a cell when a model that made its inputs changes, even if their content
            does not. It is for an asset that prints those models.
    """

    def decorate_function(function: Compute) -> AssetFunction:
        validate_function(function)
        return AssetFunction(
            function,
            version,
            model_axis,
            (trial_axes,) if isinstance(trial_axes, str) else trial_axes,
            deps,
            stored_names or {},
            null_key_types or {},
            prefetch,
            tracks_model_identity,
        )

    return decorate_function(function) if function else decorate_function
