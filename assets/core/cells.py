"""Cells: the declarations from which `plan`, `run`, `show` and Dagster's partitions are all derived."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

from personascope.resources.errors import UserError

from .settings import AnyModel, Depth, EndpointSettings, ModelSettings

if TYPE_CHECKING:
    from .asset_function import AssetFunction

type Key = Mapping[str, str | int | float | None]

MAX_CELLS = 100_000
_cell_counter: ContextVar[Iterator[int]] = ContextVar("cell_counter")


@contextmanager
def limit_cell_count() -> Iterator[None]:
    """Enforce MAX_CELLS while cells are declared, because a few short lists can multiply to billions."""
    token = _cell_counter.set(count(1))
    try:
        yield
    finally:
        _cell_counter.reset(token)


def count_cell(asset_name: str) -> None:
    if next(_cell_counter.get(count())) > MAX_CELLS:
        raise UserError(f"{asset_name} takes the study past its limit of {MAX_CELLS:,} cells. Split it.")


@dataclass(frozen=True)
class ModelSpec:
    """A model that a cell uses: weights or an endpoint, with its system prompt and adapter.

    `adapter` is a cell that trains one. `depth` is None if the cell needs all of the model's blocks.
    """

    settings: AnyModel
    adapter: "Cell | None" = None
    depth: Depth | None = None

    @property
    def endpoint(self) -> EndpointSettings | None:
        return self.settings if isinstance(self.settings, EndpointSettings) else None

    @property
    def base(self) -> Hashable:
        """The weights that the model needs in memory, or None for an endpoint."""
        return self.settings.base if isinstance(self.settings, ModelSettings) else None


@dataclass(frozen=True, eq=False, repr=False)
class Cell:
    """One stored result of one asset. `key` has only the axes that the result depends on.

    `data` are the cells that the asset function receives. `AssetFunction.cell` documents the other fields.
    """

    asset: "AssetFunction"
    key: Key
    data: tuple["Cell", ...]
    model: ModelSpec | None
    settings: Mapping[str, Any]
    models: Mapping[str, ModelSpec]
    ins: Mapping[str, str]

    @cached_property
    def model_specs(self) -> dict[str | None, ModelSpec]:
        """All of the cell's models by role. The role of `model` is None."""
        return {**({None: self.model} if self.model else {}), **self.models}  # type: ignore[dict-item]

    @cached_property
    def inputs(self) -> tuple["Cell", ...]:
        """`data`, and the cells that train the models' adapters."""
        return (*self.data, *(spec.adapter for spec in self.model_specs.values() if spec.adapter))

    @property
    def endpoints(self) -> list[EndpointSettings]:
        return [spec.endpoint for spec in self.model_specs.values() if spec.endpoint]

    @property
    def base(self) -> Hashable:
        """The weights of the cell's first local model, or None if it has no local model."""
        return next((spec.base for spec in self.model_specs.values() if spec.base), None)

    def __repr__(self) -> str:
        axes = ", ".join(f"{axis} {value}" for axis, value in self.key.items() if value is not None)
        return f"{self.asset.name} ({axes})" if axes else self.asset.name
