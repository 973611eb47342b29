"""Finds which cells are current from their fingerprints alone, with no network and no weights."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from personascope.resources.engine.calls import ADAPTER_CONFIG
from personascope.resources.errors import UserError
from personascope.resources.models.local_model import ENGINE_VERSION, PinnedModel
from personascope.resources.models.pins import PinnedSource, Pins, Source
from personascope.resources.storage.attempts import Failures
from personascope.resources.storage.files import hash_input_file, hash_json
from personascope.resources.storage.serialization import (
    FingerprintInputs,
    serialize_endpoint_identity,
    serialize_local_identity,
    serialize_setting,
)
from personascope.resources.storage.store import TABLE_FILE, Store, StoredCell

from .cells import Cell, ModelSpec
from .context import collect_caveats, combine_tables
from .settings import ModelSettings

if TYPE_CHECKING:
    from personascope.resources.models.resource import ModelResource


def serialize_settings(cell: Cell) -> dict[str, Any]:
    """Return the cell's settings as JSON values. A file is represented by the hash of its content."""
    return {
        cell.asset.stored_names.get(name, name): _serialize_setting(value)
        for name, value in cell.settings.items()
    }


def _serialize_setting(value: Any) -> Any:
    if isinstance(value, list):
        if files := list_setting_files(value):
            return [hash_input_file(file) for file in files]
        return [_serialize_setting(item) for item in value]
    if isinstance(value, Path):
        return [hash_input_file(value)]
    return serialize_setting(value)


def list_setting_files(setting: Any) -> list[Path]:
    return [item for item in (setting if isinstance(setting, list) else [setting]) if isinstance(item, Path)]


class CellResolver:
    """Resolves cells to stored cells. It caches the results, so create a new resolver to see edits."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._pins = Pins(store.root)
        self._stored_cells: dict[Cell, StoredCell | None] = {}

    def find_cell(self, cell: Cell) -> StoredCell | None:
        """Return the stored cell if `cell` is current."""
        if cell not in self._stored_cells:
            fingerprint_inputs = self.build_fingerprint_inputs(cell)
            self._stored_cells[cell] = (
                self.store.find_cell(fingerprint_inputs) if fingerprint_inputs else None
            )
        return self._stored_cells[cell]

    def invalidate_missing_cells(self) -> None:
        """Look up the cells that were not current again. Call this after cells were computed."""
        self._stored_cells = {cell: stored for cell, stored in self._stored_cells.items() if stored}

    def list_missing_inputs(self, cell: Cell) -> list[Cell]:
        return [upstream for upstream in cell.inputs if not self.find_cell(upstream)]

    def require_cells(self, cells: list[Cell]) -> list[StoredCell]:
        """Return the stored cells of one asset, or raise `UserError` unless all are current."""
        stored_cells = list(filter(None, map(self.find_cell, cells)))
        if missing_count := len(cells) - len(stored_cells):
            raise UserError(
                f"{cells[0].asset.name} is not current: {missing_count} of its {len(cells)} cells are "
                "missing or outdated. `personascope plan` says why, and `personascope run` computes them."
            )
        return stored_cells

    def load_table(self, cells: list[Cell]) -> tuple[pl.DataFrame, list[str]]:
        """Return one asset's table and its caveats, or raise `UserError` unless it is current."""
        stored_cells = self.require_cells(cells)
        if TABLE_FILE not in stored_cells[0].files:
            directories = "\n".join(f"  {cell.directory}" for cell in stored_cells)
            raise UserError(f"{cells[0].asset.name} is not a table. Its files are in:\n{directories}")
        return combine_tables(stored_cells), collect_caveats(stored_cells)

    def build_fingerprint_inputs(self, cell: Cell) -> FingerprintInputs | None:
        """Return None until the cell's inputs are current and its local models are pinned."""
        content_hashes: dict[str, list[str]] = {}
        for upstream in cell.inputs:
            if (stored := self.find_cell(upstream)) is None:
                return None
            hashes = content_hashes.setdefault(upstream.asset.name, [])
            hashes.append(stored.content_hash)
            if cell.asset.tracks_model_identity:
                hashes.append(hash_json([stored.fingerprint_inputs.model, stored.fingerprint_inputs.models]))
        identities = {}
        for role, spec in cell.model_specs.items():
            if (identity := self._build_model_identity(spec)) is None:
                return None
            identities[role] = identity
        return FingerprintInputs(
            asset_name=cell.asset.name,
            version=cell.asset.code_version,
            key=dict(cell.key),
            settings=serialize_settings(cell),
            model=identities.get(None),
            inputs={name: hash_json(hashes) for name, hashes in content_hashes.items()},
            models={role: identities[role] for role in cell.models},
        )

    def _build_model_identity(self, spec: ModelSpec) -> dict[str, Any] | None:
        if endpoint := spec.endpoint:
            return serialize_endpoint_identity(endpoint.identity, endpoint.system, endpoint.max_tokens)
        if (pinned_model := self.find_pinned_model(spec)) is None:
            return None
        return serialize_local_identity(pinned_model.identity, spec.settings.system, ENGINE_VERSION)

    def find_pinned_model(self, spec: ModelSpec) -> PinnedModel | None:
        settings = spec.settings
        assert isinstance(settings, ModelSettings)
        weights = self._pins.find_source(settings.source)
        dtype = settings.dtype or (self._pins.find_dtype(weights) if weights else None)
        adapter = None
        if spec.adapter and (trained := self.find_cell(spec.adapter)):
            adapter = PinnedSource(trained.directory, hash_json(trained.files))
        elif settings.adapter:
            adapter = self._pins.find_source(Source(settings.adapter))
        if weights is None or dtype is None or (adapter is None and (spec.adapter or settings.adapter)):
            return None
        return PinnedModel(weights, dtype, adapter)

    def pin_model(self, spec: ModelSpec, resource: "ModelResource") -> PinnedModel:
        """Record the model's revision and dtype at its first use. This may contact the Hub."""
        settings = spec.settings
        assert isinstance(settings, ModelSettings)
        weights = self._pins.pin_source(
            settings.source, config_file="config.json", cache_dir=resource.cache_dir
        )
        if settings.dtype is None:
            self._pins.pin_dtype(weights, resource.get_default_dtype)
        if settings.adapter:
            self._pins.pin_source(
                Source(settings.adapter), config_file=ADAPTER_CONFIG, cache_dir=resource.cache_dir
            )
        pinned_model = self.find_pinned_model(spec)
        assert pinned_model is not None
        return pinned_model

    def compute_retry_key(self, cell: Cell) -> str:
        """Hash what could fix a failed cell: its fingerprint inputs, its models' settings and the budget."""
        fingerprint_inputs = self.build_fingerprint_inputs(cell)
        model_settings = [spec.settings.model_dump_json() for spec in cell.model_specs.values()]
        return hash_json(
            [fingerprint_inputs and fingerprint_inputs.to_stored(), *model_settings, self.store.ledger.budget]
        )

    def get_failures(self, cell: Cell) -> Failures:
        return self.store.get_attempts(cell.asset.name, cell.key).get_failures(self.compute_retry_key(cell))

    def has_failed(self, cell: Cell, min_count: float = 1) -> bool:
        """Whether `min_count` attempts have failed. A running attempt is counted, but has not failed."""
        attempts = self.store.get_attempts(cell.asset.name, cell.key)
        return (
            attempts.get_failures(self.compute_retry_key(cell)).count >= min_count
            and not attempts.is_running()
        )

    def explain_status(self, cell: Cell) -> str:
        """Return the reason why `cell` is not current."""
        if self.has_failed(cell):
            return "failed last time"
        if self.store.find_manifest_entry(cell.asset.name, cell.key) is None:
            return "new"
        if (latest := self.store.find_latest_cell(cell.asset.name, cell.key)) is None:
            return "damaged or removed"
        previous, changes = latest.fingerprint_inputs, []
        for name, (stored_name, value) in zip(cell.settings, serialize_settings(cell).items(), strict=True):
            if previous.settings.get(stored_name) != value:
                files = list_setting_files(cell.settings[name])
                changes.append(files[0].name if len(files) == 1 else name)
        if cell.asset.code_version != previous.version:
            changes.append("the code")
        if changes:
            return f"{', '.join(changes)} changed"
        if missing_inputs := self.list_missing_inputs(cell):
            return f"if {missing_inputs[0].asset.name} changes"
        current = self.build_fingerprint_inputs(cell)
        if current is None or (current.model, current.models) != (previous.model, previous.models):
            return "the model changed"
        names = (
            n for n in current.inputs | previous.inputs if current.inputs.get(n) != previous.inputs.get(n)
        )
        return f"{', '.join(names)} changed"
