"""What an asset function receives: its inputs, its models, and the directory for its result."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from personascope.resources.chat_model import ChatModel
from personascope.resources.errors import UserError
from personascope.resources.models.local_model import LocalModel
from personascope.resources.storage.ledger import Ledger
from personascope.resources.storage.store import TABLE_FILE, TENSORS_FILE, StoredCell

from .cells import Key

KEY_TYPES: dict[type, type[pl.DataType]] = {int: pl.Int64, float: pl.Float64, str: pl.String}


def combine_tables(cells: list[StoredCell]) -> pl.DataFrame:
    """Concatenate the tables of one asset's cells."""
    try:
        return pl.concat([cell.load_table() for cell in cells], how="diagonal_relaxed")
    except pl.exceptions.SchemaError as error:
        name = cells[0].fingerprint_inputs.asset_name
        raise UserError(f"The cells of {name} have columns of incompatible types: {error}") from None


def collect_caveats(cells: Iterable[StoredCell]) -> list[str]:
    return list(dict.fromkeys(caveat for cell in cells for caveat in cell.caveats))


@dataclass(frozen=True)
class AssetInput:
    """The stored cells of one upstream asset. Its table and tensors are loaded on first use."""

    name: str
    cells: list[StoredCell]

    @cached_property
    def table(self) -> pl.DataFrame:
        return combine_tables(self.cells)

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        """The tensors of an input that has exactly one cell."""
        (cell,) = self.cells
        return load_file(cell.verify_file(TENSORS_FILE))


class CellContext:
    """The cell that an asset function is computing. `metadata` and `caveats` are stored with its result."""

    def __init__(
        self,
        key: Key,
        stored_inputs: list[StoredCell],
        models: Mapping[str | None, ChatModel],
        directory: Path,
        get_device: Callable[[], str],
        ledger: Ledger,
    ) -> None:
        """`get_device` is a function because resolving the device imports torch."""
        self.key = key
        self.models = models
        self.directory = directory
        self.get_device = get_device
        self.ledger = ledger
        self.metadata: dict[str, Any] = {}
        self.caveats = collect_caveats(stored_inputs)
        self.inputs: dict[str, AssetInput] = {}
        for cell in stored_inputs:
            name = cell.fingerprint_inputs.asset_name
            self.inputs.setdefault(name, AssetInput(name, [])).cells.append(cell)

    @property
    def chat_model(self) -> ChatModel:
        """The cell's `model`, whether it is local or an endpoint."""
        return self.get_chat_model(None)

    @property
    def local_model(self) -> LocalModel:
        """The cell's `model`, to read its activations or to train it."""
        if not isinstance(model := self.chat_model, LocalModel):
            raise LookupError("This cell's `model` is not a local model.")
        return model

    def get_chat_model(self, role: str | None) -> ChatModel:
        """Return the model that the cell declares for `role` in `models`."""
        if role not in self.models:
            raise LookupError(f"This cell declares no model{f' for the role {role!r}' if role else ''}.")
        return self.models[role]

    def add_caveat(self, caveat: str) -> None:
        """Record a failed validity check. It applies to this result and to everything downstream of it."""
        self.caveats.append(caveat)

    def save_table(self, table: pl.DataFrame, null_key_types: Mapping[str, type[pl.DataType]]) -> None:
        """Save `table` with the cell's key as its first columns, so that cells can be concatenated."""
        null_types: dict[str, type[pl.DataType]] = {"seed": pl.Int64, **null_key_types}
        columns = {
            axis: pl.repeat(value, table.height, dtype=dtype, eager=True)
            for axis, value in self.key.items()
            for dtype in [null_types.get(axis, pl.Null) if value is None else KEY_TYPES[type(value)]]
        }
        keyed_table = table.with_columns(**columns).select(
            *columns, pl.exclude(*columns) if columns else pl.all()
        )
        keyed_table.write_parquet(self.directory / TABLE_FILE)
        self.metadata["rows"] = table.height

    def save_tensors(self, tensors: Mapping[str, np.ndarray]) -> None:
        contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
        save_file(contiguous, self.directory / TENSORS_FILE)
        self.metadata["shapes"] = {name: list(array.shape) for name, array in tensors.items()}
