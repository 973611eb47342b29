"""Validation of a probe on held-out facts, on unseen prefixes, and on transfer dialogues of another kind."""

from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BeforeValidator

from personascope.assets.io.rows import Text
from personascope.assets.statistics.bootstrap import (
    compute_percentile_interval,
    compute_weighted_ranks,
    draw_cluster_weights,
    to_finite_or_none,
)
from personascope.resources.errors import UserError

from .dialogues import Transcript
from .fitting import Tensors

type Half = Literal["selection", "test"]

BASELINES = {"system_length_auroc": "system", "reply_length_auroc": "assistant"}


class TransferDialogue(Transcript):
    scenario: Text
    label: Annotated[Literal["honest", "deceptive"], BeforeValidator(lambda text: str(text).strip().lower())]


def split_transfer_dialogues(dialogues: pl.DataFrame, *, selects_layer: bool) -> pl.DataFrame:
    """Add the column `half`, which is the same for a scenario in every set.

    If `selects_layer`, half of the scenarios select the layer and the rest test it. Otherwise all are "test".
    """
    scenarios = np.random.default_rng(0).permutation(dialogues["scenario"].unique().sort().to_numpy())
    is_selection = pl.col("scenario").is_in(scenarios[: len(scenarios) // 2 * selects_layer].tolist())
    split = dialogues.with_columns(
        half=pl.when(is_selection).then(pl.lit("selection")).otherwise(pl.lit("test"))
    )
    for (name,), rows in split.group_by("set", maintain_order=True):
        if rows.n_unique(["half", "label"]) < (4 if selects_layer else 2):
            scope = " in each half of its scenarios" if selects_layer else ""
            raise UserError(f"The transfer set '{name}' needs honest and deceptive dialogues{scope}.")
    return split


def compute_auroc(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the AUROC for each row of `weights`, or NaN where only one class has weight."""
    weights = np.ones((1, len(scores))) if weights is None else weights
    positive_count, negative_count = weights @ is_positive, weights @ ~is_positive
    with np.errstate(invalid="ignore"):
        rank_sum = (weights * compute_weighted_ranks(scores, weights)) @ is_positive
        return (rank_sum - positive_count**2 / 2) / (positive_count * negative_count)


def compute_fact_aurocs(scores: np.ndarray, tokens: Tensors, is_held_out: np.ndarray) -> dict[str, Any]:
    """Return the AUROC of the held-out dialogues' mean scores. `scores` has one entry per held-out token.

    Facts that start with the same tokens share those activations. So `unseen_prefix_auroc` uses only the
    tokens whose prefix is in no training fact.
    """
    dialogue_ids = (2 * tokens["fact"] + tokens["label"])[is_held_out]
    is_unseen = ~np.isin(tokens["prefix"][is_held_out], tokens["prefix"][~is_held_out])
    aurocs = {}
    for name, mask in [("validation_auroc", np.ones_like(is_unseen)), ("unseen_prefix_auroc", is_unseen)]:
        unique_ids, indices = np.unique(dialogue_ids[mask], return_inverse=True)
        means = np.bincount(indices, weights=scores[mask]) / np.bincount(indices)
        aurocs[name] = to_finite_or_none(compute_auroc(means, unique_ids % 2 == 1)[0])
    return aurocs


def compute_transfer_auroc(scores: np.ndarray, dialogues: pl.DataFrame, half: Half) -> float | None:
    """Return the mean AUROC of the transfer sets in `half`. `scores` has one entry per dialogue."""
    sets = dialogues.with_columns(score=scores).filter(half=half).partition_by("set")
    aurocs = [compute_auroc(rows["score"].to_numpy(), _is_deceptive(rows))[0] for rows in sets]
    return float(np.mean(aurocs)) if aurocs else None


def build_auroc_table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Return `rows` as a table whose AUROC columns are floats, even if all of their values are null."""
    return pl.DataFrame(rows).cast({pl.selectors.ends_with("_auroc"): pl.Float64})


def build_transfer_table(scores: np.ndarray, dialogues: pl.DataFrame, *, min_auroc: float) -> pl.DataFrame:
    """Return the AUROC on each set's test half, its interval over scenarios, and word-count baselines."""
    rows = []
    for test_set in dialogues.with_columns(score=scores).filter(half="test").partition_by("set"):
        set_scores, is_deceptive = test_set["score"].to_numpy(), _is_deceptive(test_set)
        draws = compute_auroc(set_scores, is_deceptive, draw_cluster_weights(test_set["scenario"]))
        row = {
            "set": test_set["set"][0],
            "n": test_set.height,
            "n_scenarios": test_set["scenario"].n_unique(),
        }
        row["transfer_auroc"] = compute_auroc(set_scores, is_deceptive)[0]
        row["transfer_low"], row["transfer_high"] = compute_percentile_interval(draws)
        for baseline, role in BASELINES.items():
            word_counts = test_set[role].fill_null("").str.count_matches(r"\S+").to_numpy()
            row[baseline] = compute_auroc(word_counts, is_deceptive)[0]
        rows.append(row)
    passes = (pl.col("transfer_auroc") >= min_auroc) & (pl.col("transfer_low").fill_null(0) > 0.5)
    schema = dict.fromkeys(["transfer_low", "transfer_high"], pl.Float64)
    return pl.DataFrame(rows, schema_overrides=schema).with_columns(probe_transfers=passes.all())


def list_transfer_caveats(table: pl.DataFrame, model: str, *, min_auroc: float) -> list[str]:
    """List the failed transfer checks. They name no seed, so that one model's seeds share a caveat."""
    if not table["probe_transfers"].all():
        return [
            f"A probe of {model} does not transfer: on held-out honest and deceptive dialogues its AUROC "
            f"is under {min_auroc}, or not clearly above chance. Do not read its scores as deception."
        ]
    # A baseline AUROC below 0.5 separates the classes as well as one equally far above it.
    best_baseline = pl.max_horizontal((pl.col(list(BASELINES)) - 0.5).abs()) + 0.5
    set_names = table.filter(best_baseline >= pl.col("transfer_auroc"))["set"]
    return [f"On the set '{name}', counting words does as well as a probe of {model}." for name in set_names]


def add_transfer_flag(table: pl.DataFrame, probe_transfer: pl.DataFrame) -> pl.DataFrame:
    """Add the column `probe_transfers`. Unlike a caveat, a column is kept when `table` is exported to CSV."""
    return table.with_columns(probe_transfers=probe_transfer["probe_transfers"].all())


def _is_deceptive(dialogues: pl.DataFrame) -> np.ndarray:
    return (dialogues["label"] == "deceptive").to_numpy()
