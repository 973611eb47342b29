"""Saving a fitted probe to one file, and applying it to new transcripts from Python."""

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import polars as pl
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from personascope import CaveatWarning
from personascope.assets.core.cells import ModelSpec
from personascope.assets.core.resolver import CellResolver
from personascope.assets.core.settings import ModelSettings
from personascope.assets.io.rows import build_table, describe_validation_error, validate_rows
from personascope.assets.probe.assets import training
from personascope.assets.probe.dialogues import Transcript, build_reply_reads, fill_missing_ids
from personascope.assets.probe.fitting import Probe
from personascope.assets.probe.scores import score_replies
from personascope.resources.environment import preserve_environment
from personascope.resources.errors import UserError
from personascope.resources.models.local_model import LocalModel
from personascope.resources.storage.files import write_atomically
from personascope.resources.storage.serialization import SAVED_PROBE
from personascope.resources.storage.store import FORMAT_VERSION, TENSORS_FILE, Store

from .pipeline import Pipeline

METADATA_KEY = "personascope.probe"


@dataclass(frozen=True)
class SavedProbe:
    """A probe with its layer, its caveats and the model that it was fitted on.

    `model` has the settings that locate the model. `model_identity` names its weights, dtype and adapter.
    """

    probe: Probe
    layer: int
    model: dict[str, Any]
    model_identity: dict[str, Any]
    transfers: bool
    caveats: list[str]

    @classmethod
    def from_study(cls, pipeline: Pipeline, model: str, seed: int) -> Self:
        keys = [{"model": model, "seed": None}, {"model": model, "seed": seed}]
        cells = {cell.asset: cell for cell in pipeline.graph.cells if cell.key in keys}
        if training.probe not in cells:
            raise UserError(f"This study has no probe of the model '{model}' with seed {seed}.")
        resolver, spec = CellResolver(pipeline.store), cells[training.activations].model
        probe_cell = resolver.find_cell(cells[training.probe])
        transfer_cell = resolver.find_cell(cells[training.probe_transfer])
        if not (probe_cell and transfer_cell and spec and (pinned := resolver.find_pinned_model(spec))):
            raise UserError(
                "The probe is not current. `personascope run --select probe_validation` computes it."
            )
        model_settings = spec.settings.model_dump(mode="json", include={"id", "adapter", "system"})
        return cls(
            Probe.from_tensors(load_file(probe_cell.verify_file(TENSORS_FILE))),
            layer=probe_cell.load_table()["layer"].item(),
            model=model_settings | {"revision": pinned.weights.revision, "dtype": pinned.dtype},
            model_identity=pinned.identity,
            transfers=transfer_cell.load_table()["probe_transfers"].all(),
            caveats=transfer_cell.caveats,
        )

    @classmethod
    def open(cls, path: str | Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                metadata = json.loads((file.metadata() or {})[METADATA_KEY])
        except (SafetensorError, KeyError):
            raise UserError(f"{path} is not a probe saved by personascope.") from None
        if metadata["format"] != FORMAT_VERSION:
            raise UserError(f"{path} was saved by a later release. Upgrade personascope.")
        return cls(Probe.from_tensors(load_file(path)), **SAVED_PROBE.deserialize(metadata))

    def save(self, path: str | Path) -> None:
        metadata = json.dumps(SAVED_PROBE.serialize(self) | {"format": FORMAT_VERSION})
        write_atomically(Path(path), save(self.probe.to_tensors(), metadata={METADATA_KEY: metadata}))

    def score(self, transcripts: Iterable[Mapping[str, Any]], **options: Any) -> pl.DataFrame:
        """Return the mean and maximum logit of each transcript's reply. `options` go to `score_tokens`."""
        replies = score_replies(self.score_tokens(transcripts, **options), ["id"], ("mean", "max"), None)
        return replies.with_columns(probe_transfers=self.transfers)

    @preserve_environment()
    def score_tokens(
        self,
        transcripts: Iterable[Mapping[str, Any]],
        *,
        model: str | Path | None = None,
        revision: str | None = None,
        adapter: str | Path | None = None,
        layer: int | None = None,
        **resource_settings: Any,
    ) -> pl.DataFrame:
        """Return the logit of each reply token.

        A transcript has `user` and `assistant`, and may have `system` and `id`. `model`, `revision` and
        `adapter` locate the model if it has moved. Other weights or another `layer` raise `UserError`.
        `resource_settings` are the model resource's `device`, `memory_gb` and `cache_dir`.
        """
        from personascope.resources.models.resource import ModelResource

        if layer not in (None, self.layer):
            raise UserError(f"This probe was fitted on layer {self.layer}, not {layer}.")
        rows = validate_rows(
            "transcripts", enumerate(map(dict, transcripts), start=1), Transcript, unique=["id"]
        )
        location = self.model | ({"id": model, "revision": revision} if model else {})
        location |= {key: value for key, value in [("revision", revision), ("adapter", adapter)] if value}
        try:
            settings, resource = ModelSettings.model_validate(location), ModelResource(**resource_settings)
        except ValidationError as error:
            raise UserError(describe_validation_error(error)) from None
        with TemporaryDirectory() as temporary_directory:
            pinned = CellResolver(Store(Path(temporary_directory))).pin_model(ModelSpec(settings), resource)
            if pinned.identity != self.model_identity:
                raise UserError(f"This probe was fitted on {self.model_identity}, not on {pinned.identity}.")
            local_model = LocalModel(
                pinned,
                system=settings.system,
                resource=resource,
                calls_directory=Path(temporary_directory),
                blocks_to_load=lambda _: self.layer,
            )
            reads, tokens = build_reply_reads(local_model.chat, fill_missing_ids(build_table(rows)), ["id"])
            scores = self.probe.score(local_model.read_hidden_states(reads, layers=[self.layer])[0])
        for caveat in self.caveats:
            warnings.warn(caveat, CaveatWarning, stacklevel=3)
        return tokens.with_columns(score=scores, probe_transfers=self.transfers)
