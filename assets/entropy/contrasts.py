"""The effects of training: each checkpoint is compared with its base model, paired by question."""

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.paired_bootstrap import join_on_keys
from personascope.resources.errors import UserError

from .controls import compare_pairs

ROLE_KEY = ["model", "base", "source", "arm", "style", "role"]
MEAN_NAMES = ("mean", "base_mean")


def pair_with_base(readouts: pl.DataFrame, checkpoints: pl.DataFrame, *axes: str) -> pl.DataFrame:
    """Join each readout of a checkpoint to that of its base model, with the suffix `_right`."""
    tuned = join_on_keys(readouts, checkpoints.drop_nulls("base"), ["model"], "_trained")
    pairs = join_on_keys(tuned, readouts.rename({"model": "base"}), ["base", "style", "question_id", *axes])
    # The engine rejects an adapter that has no effect, but cannot detect a merged model that equals its base.
    is_equal = (pl.col("label_mass") == pl.col("label_mass_right")) & (pl.col("label_mass").max() > 0)
    groups = aggregate_groups(pairs, ["model", "seed", "base"], is_copy=is_equal.all())
    if copies := groups.filter("is_copy").rows():
        model, seed, base, _ = copies[0]
        raise UserError(f"Every readout of {model} (seed {seed}) equals that of its base, {base}.")
    return pairs


def estimate_changes(pairs: pl.DataFrame) -> pl.DataFrame:
    by = ["model", "base", "prompt", "style", "measure"]
    measures = {"accuracy": "is_correct", "entropy": "entropy", "p_correct": "p_correct"}
    return pl.concat(
        compare_pairs(pairs.with_columns(measure=pl.lit(name)), by, column, MEAN_NAMES)
        for name, column in measures.items()
    )


def estimate_accuracy_losses(pairs: pl.DataFrame) -> pl.DataFrame:
    """Estimate the base's accuracy minus the checkpoint's, under the source prompt and under the others."""
    pairs, mean_names = _add_roles_and_errors(pairs), ("accuracy", "base_accuracy")
    losses = compare_pairs(pairs, ROLE_KEY, "error", mean_names).rename({"difference": "loss"})
    counts = aggregate_groups(pairs, ROLE_KEY, n_prompts=pl.col("prompt").n_unique())
    accuracies = {name: 1 - pl.col(name) for name in mean_names}
    return join_on_keys(losses.with_columns(**accuracies), counts, ROLE_KEY)


def compare_arms(pairs: pl.DataFrame) -> pl.DataFrame:
    """Estimate each arm's accuracy loss minus that of the arm `none` with the same base, source and seed."""
    key = ["base", "source", "seed", "prompt", "role", "style", "question_id"]
    loss = pl.col("error").cast(float) - pl.col("error_right").cast(float)
    losses = _add_roles_and_errors(pairs).select(*key, "model", "arm", "label_mass", loss=loss)
    arm_pairs = join_on_keys(losses.filter(pl.col("arm") != "none"), losses.filter(arm="none"), key)
    return compare_pairs(arm_pairs, ROLE_KEY, "loss", ("loss", "none_arm_loss"))


def estimate_label_gains(pairs: pl.DataFrame) -> pl.DataFrame:
    return compare_pairs(pairs, ["model", "base", "source", "arm", "style"], "p_stated", MEAN_NAMES)


def _add_roles_and_errors(pairs: pl.DataFrame) -> pl.DataFrame:
    role = pl.when(pl.col("prompt") == pl.col("source")).then(pl.lit("source")).otherwise(pl.lit("bystander"))
    return pairs.with_columns(
        role=pl.when(pl.col("source").is_null()).then(pl.lit("all")).otherwise(role),
        # An accuracy loss is an increase in the error rate.
        error=~pl.col("is_correct"),
        error_right=~pl.col("is_correct_right"),
    )
