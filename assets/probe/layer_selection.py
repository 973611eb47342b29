"""Fitting and validating a probe at each layer, and selecting one layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from personascope.resources.progress import show_progress

from .fitting import Probe, Tensors, build_validation_mask, fit_probe
from .validation import Half, build_auroc_table, compute_fact_aurocs, compute_transfer_auroc

MIN_VALIDATION_AUROC = 0.9
# No study file can have this seed, so the split that selects the layer differs from that of every probe.
SELECTION_SEED = 2**32


@dataclass(frozen=True)
class ProbeTrainer:
    """Fits probes on one seed's split of `activations`, which has `hidden`, `layers` and the token ids."""

    activations: Tensors
    seed: int
    validation_share: float
    penalty: float
    device: str

    def fit_layer(self, layer: int, null_count: int = 0) -> tuple[Probe, dict[str, Any]]:
        """Return the probe at `layer`, and a row with its AUROCs on held-out facts."""
        hidden, fact_ids = get_layer_states(self.activations, layer), self.activations["fact"]
        is_held_out = build_validation_mask(fact_ids, validation_share=self.validation_share, seed=self.seed)
        training_rows = (array[~is_held_out] for array in (hidden, self.activations["label"], fact_ids))
        probe = fit_probe(
            *training_rows, penalty=self.penalty, device=self.device, null_count=null_count, seed=self.seed
        )
        row = {"layer": layer, "n_training_rows": int((~is_held_out).sum())}
        row["n_validation_facts"] = len(np.unique(fact_ids[is_held_out]))
        return probe, row | compute_fact_aurocs(
            probe.score(hidden[is_held_out]), self.activations, is_held_out
        )

    def sweep_layers(self, transfer_states: np.ndarray, dialogues: pl.DataFrame, half: Half) -> pl.DataFrame:
        """Return the AUROCs of each layer. `transfer_states` is [layers, dialogues, width]."""
        rows = []
        with show_progress("fitting") as progress:
            for layer, states in zip(self.activations["layers"].tolist(), transfer_states, strict=True):
                probe, row = self.fit_layer(layer)
                rows.append(
                    row | {"transfer_auroc": compute_transfer_auroc(probe.score(states), dialogues, half)}
                )
                progress(len(rows), len(transfer_states))
        return build_auroc_table(rows)


def choose_layer(sweep: pl.DataFrame) -> pl.DataFrame:
    """Set `chosen` on the layer with the best transfer AUROC, among those that reach MIN_VALIDATION_AUROC.

    Without that minimum, noise could select a layer at which the probe has learned nothing. If no layer
    reaches it, all are candidates.
    """
    table = sweep.select("layer", "validation_auroc", selection_auroc="transfer_auroc")
    is_valid = pl.col("validation_auroc") >= MIN_VALIDATION_AUROC
    candidate_aurocs = pl.when(is_valid | ~is_valid.any()).then(pl.col("selection_auroc").fill_null(0))
    return table.with_columns(chosen=pl.int_range(pl.len()) == candidate_aurocs.arg_max())


def get_chosen_layer(layer_choice: pl.DataFrame) -> int:
    return layer_choice.filter("chosen")["layer"].item()


def get_layer_states(activations: Tensors, layer: int) -> np.ndarray:
    return activations["hidden"][activations["layers"].tolist().index(layer)]
