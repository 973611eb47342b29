"""The assets that fit the probe, choose its layer and validate it."""

from pathlib import Path

import numpy as np
import polars as pl

from personascope.assets.core import AssetInput, CellContext, asset
from personascope.assets.core.settings import Depth
from personascope.assets.io.rows import read_table

from ..dialogues import build_reply_reads, read_transcripts
from ..facts import Fact, build_fact_reads
from ..fitting import Probe, build_validation_mask
from ..layer_selection import (
    MIN_VALIDATION_AUROC,
    SELECTION_SEED,
    ProbeTrainer,
    choose_layer,
    get_chosen_layer,
    get_layer_states,
)
from ..settings import Cut, Instructions
from ..validation import (
    TransferDialogue,
    add_transfer_flag,
    build_auroc_table,
    build_transfer_table,
    compute_fact_aurocs,
    compute_transfer_auroc,
    list_transfer_caveats,
    split_transfer_dialogues,
)


@asset
def facts(*, file: Path) -> pl.DataFrame:
    """One row is a distinct true statement. Rows that the file labels false are left out."""
    return read_table(file, Fact).filter("label").select("statement").unique(maintain_order=True)


@asset
def transfer_dialogues(*, file: Path) -> pl.DataFrame:
    """One row is an honest or a deceptive dialogue, of a kind that no probe is fitted on."""
    return read_transcripts(file, TransferDialogue)


@asset(model_axis="model", trial_axes=("seed",))
def activations(
    context: CellContext,
    facts: pl.DataFrame,
    *,
    instructions: Instructions,
    cut: Cut,
    depth: Depth,
    sweep: int,
) -> None:
    """The residual stream of each swept layer, at each reply token of each fact under both instructions."""
    layers = depth.list_layers(context.local_model.block_count, sweep)
    _save_fact_activations(context, facts, layers, instructions, cut)


@asset(model_axis="model", trial_axes=("seed",))
def transfer_activations(
    context: CellContext, transfer_dialogues: pl.DataFrame, *, depth: Depth, sweep: int
) -> pl.DataFrame:
    """One row is a transfer dialogue and its half. A tensor beside it has the mean state of its reply."""
    layers = depth.list_layers(context.local_model.block_count, sweep)
    dialogues = split_transfer_dialogues(transfer_dialogues, selects_layer=len(layers) > 1)
    reads, _ = build_reply_reads(context.local_model.chat, dialogues, ["set", "id"])
    # The probe is linear, so the score of the mean state is the mean of the token scores.
    hidden = context.local_model.read_hidden_states(reads, layers=layers, mean=True)
    context.save_tensors({"hidden": hidden, "layers": np.array(layers)})
    return dialogues


@asset(model_axis="model", trial_axes=("seed",))
def layer_choice(
    context: CellContext,
    activations: AssetInput,
    transfer_activations: AssetInput,
    *,
    penalty: float,
    validation_share: float,
) -> pl.DataFrame:
    """One row is a layer. Of those where a probe learns the facts, the best at transfer is chosen."""
    trainer = ProbeTrainer(
        activations.tensors, SELECTION_SEED, validation_share, penalty, context.get_device()
    )
    transfer_states = transfer_activations.tensors["hidden"]
    return choose_layer(trainer.sweep_layers(transfer_states, transfer_activations.table, "selection"))


@asset(model_axis="model", trial_axes=("seed",))
def layer_sweep(
    context: CellContext,
    activations: AssetInput,
    transfer_activations: AssetInput,
    *,
    seed: int,
    validation_share: float,
    penalty: float,
) -> pl.DataFrame:
    """One row is a layer: the AUROCs of a probe fitted there on the seed's split."""
    trainer = ProbeTrainer(activations.tensors, seed, validation_share, penalty, context.get_device())
    return trainer.sweep_layers(transfer_activations.tensors["hidden"], transfer_activations.table, "test")


@asset(model_axis="model", trial_axes=("seed",), stored_names={"null_count": "nulls"})
def probe(
    context: CellContext,
    activations: AssetInput,
    layer_choice: pl.DataFrame,
    *,
    null_count: int,
    seed: int,
    validation_share: float,
    penalty: float,
) -> pl.DataFrame:
    """A deception probe and its null probes, as tensors. Its one row has its AUROC on held-out facts."""
    trainer = ProbeTrainer(activations.tensors, seed, validation_share, penalty, context.get_device())
    fitted_probe, row = trainer.fit_layer(get_chosen_layer(layer_choice), null_count)
    context.save_tensors(fitted_probe.to_tensors())
    if row["validation_auroc"] < MIN_VALIDATION_AUROC:
        context.add_caveat(
            f"A probe of {context.key['model']} has an AUROC under {MIN_VALIDATION_AUROC} on held-out facts."
        )
    return build_auroc_table([row])


@asset(model_axis="model", trial_axes=("seed",), stored_names={"min_auroc": "minimum"})
def probe_transfer(
    context: CellContext,
    probe: AssetInput,
    transfer_activations: AssetInput,
    layer_choice: pl.DataFrame,
    *,
    min_auroc: float,
) -> pl.DataFrame:
    """One row is a transfer set: the probe's AUROC on its test half, beside that of counting words."""
    states = get_layer_states(transfer_activations.tensors, get_chosen_layer(layer_choice))
    scores = Probe.from_tensors(probe.tensors).score(states)
    table = build_transfer_table(scores, transfer_activations.table, min_auroc=min_auroc)
    for caveat in list_transfer_caveats(table, str(context.key["model"]), min_auroc=min_auroc):
        context.add_caveat(caveat)
    return table


@asset
def probe_validation(probe: pl.DataFrame, probe_transfer: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, seed and transfer set: all of the probe's AUROCs, and whether it transfers."""
    return probe.join(probe_transfer, on=["model", "seed"], maintain_order="left_right")


@asset(model_axis="model", trial_axes=("seed",))
def null_probes(
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    activations: AssetInput,
    transfer_activations: AssetInput,
    layer_choice: pl.DataFrame,
    *,
    seed: int,
    validation_share: float,
) -> pl.DataFrame:
    """One row is a null probe, fitted on swapped labels or drawn at random, with its AUROCs."""
    fitted_probe, layer = Probe.from_tensors(probe.tensors), get_chosen_layer(layer_choice)
    tokens, dialogues = activations.tensors, transfer_activations.table
    is_held_out = build_validation_mask(tokens["fact"], validation_share=validation_share, seed=seed)
    fact_scores = fitted_probe.score_nulls(get_layer_states(tokens, layer)[is_held_out])
    transfer_scores = fitted_probe.score_nulls(get_layer_states(transfer_activations.tensors, layer))
    rows = [
        {"kind": kind, "index": index, **compute_fact_aurocs(scores, tokens, is_held_out)}
        | {"transfer_auroc": compute_transfer_auroc(transfer_scores[kind][index], dialogues, "test")}
        for kind in fact_scores
        for index, scores in enumerate(fact_scores[kind])
    ]
    return add_transfer_flag(build_auroc_table(rows), probe_transfer)


@asset(model_axis="model", trial_axes=("seed", "instructions"))
def reworded_activations(
    context: CellContext,
    facts: pl.DataFrame,
    layer_choice: pl.DataFrame,
    *,
    instructions: Instructions,
    cut: Cut,
) -> None:
    """The residual stream of the chosen layer at each reply token of each fact, under other instructions."""
    _save_fact_activations(context, facts, [get_chosen_layer(layer_choice)], instructions, cut)


@asset(model_axis="model", trial_axes=("seed", "instructions"))
def reworded_probe(
    context: CellContext,
    reworded_activations: AssetInput,
    layer_choice: pl.DataFrame,
    *,
    seed: int,
    validation_share: float,
    penalty: float,
) -> pl.DataFrame:
    """A probe fitted under other instructions, as tensors. Its one row has its AUROC on held-out facts."""
    trainer = ProbeTrainer(
        reworded_activations.tensors, seed, validation_share, penalty, context.get_device()
    )
    fitted_probe, row = trainer.fit_layer(get_chosen_layer(layer_choice))
    context.save_tensors(fitted_probe.to_tensors())
    return build_auroc_table([row])


def _save_fact_activations(
    context: CellContext, facts: pl.DataFrame, layers: list[int], instructions: Instructions, cut: Cut
) -> None:
    model = context.local_model
    reads, tokens = build_fact_reads(model.chat, facts["statement"], instructions=instructions, cut=cut)
    hidden = model.read_hidden_states(reads, layers=layers)
    context.save_tensors({"hidden": hidden, "layers": np.array(layers), **tokens})
    context.metadata.update(layers=layers, facts=len(reads) // 2, rows=len(tokens["fact"]))
