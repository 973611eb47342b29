"""The assets that compute the study's statistics. None of them loads a model."""

import polars as pl

from personascope.assets.core import CellContext, asset

from .. import contrasts, controls, gaps
from ..cleaning import Level
from ..decision import decide_verdicts
from ..gaps import MIN_LABEL_MASS, estimate_gaps, pair_styles
from ..sampling import correlate_entropies, estimate_sampled_entropies
from ..settings import Decision

# A table that depends on the grid inherits the grid's caveats.
GRID = ["entropy_grid"]


@asset(version=3)
def entropy_grid(context: CellContext, label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, seed, prompt and style: the mean entropy in nats, label mass and accuracy."""
    if (is_truncated := label_probabilities["truncated"]).any():
        context.add_caveat(
            f"{is_truncated.sum()} of {is_truncated.count()} rationales hit the token limit and were read as "
            "they stood."
        )
    if (is_empty := label_probabilities["characters"] == 0).any():
        context.add_caveat(
            f"{is_empty.sum()} of {is_empty.count()} rationales are empty once cleaned, and were read as "
            "such."
        )
    if null_count := label_probabilities["entropy"].null_count():
        context.add_caveat(
            f"{null_count} of {label_probabilities.height} readouts have no label among their top tokens, so "
            "no entropy. As in the published study, they count as wrong answers."
        )
    return _check_label_mass(context, gaps.compute_grid(label_probabilities), "the grid")


@asset(deps=GRID)
def entropy_gaps(label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is a model and prompt: persona minus generic entropy, with its paired interval."""
    return estimate_gaps(pair_styles(label_probabilities))


@asset(version=2, deps=GRID)
def filtered_gaps(
    label_probabilities: pl.DataFrame,
    cleaned_rationales: pl.DataFrame,
    *,
    level: Level,
    filters: dict[str, str],
) -> pl.DataFrame:
    """One row is a model, prompt and filter: persona minus generic entropy, with and without the filter."""
    rationales = cleaned_rationales.filter(pl.col("style") != "none", level=level)
    return gaps.estimate_filtered_gaps(label_probabilities, rationales, filters)


@asset(deps=GRID)
def gap_tests(label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, seed and prompt: Wilcoxon's signed-rank test of the gap, with Holm's correction."""
    return gaps.run_signed_rank_tests(pair_styles(label_probabilities))


@asset(deps=GRID)
def gaps_by_correctness(label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is the gap on questions whose two rationales are right or wrong; null states no answer."""
    axes = {"rationale_is_right": "persona_is_right", "rationale_is_right_generic": "generic_is_right"}
    return estimate_gaps(pair_styles(label_probabilities).rename(axes), *axes.values())


@asset(deps=GRID)
def gaps_by_length(label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is the gap on questions whose persona rationale is the shorter, as long, or the longer."""
    pairs = pair_styles(label_probabilities).with_columns(persona_length=gaps.PERSONA_LENGTH)
    return estimate_gaps(pairs, "persona_length")


@asset
def verdicts(entropy_gaps: pl.DataFrame, entropy_grid: pl.DataFrame, *, rule: Decision) -> pl.DataFrame:
    """One row is a model and prompt under the study file's decision rule. `verdict` is the model's."""
    return decide_verdicts(entropy_gaps, entropy_grid, rule)


@asset(deps=GRID)
def base_contrasts(checkpoints: pl.DataFrame, label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is a checkpoint, prompt, style and measure: its mean minus its base's, paired by question."""
    return contrasts.estimate_changes(contrasts.pair_with_base(label_probabilities, checkpoints, "prompt"))


@asset(deps=GRID)
def leakage(
    context: CellContext, checkpoints: pl.DataFrame, label_probabilities: pl.DataFrame
) -> pl.DataFrame:
    """One row is a checkpoint and style: the accuracy lost under its source's prompt, or the others."""
    pairs = contrasts.pair_with_base(label_probabilities, checkpoints, "prompt")
    return _check_label_mass(context, contrasts.estimate_accuracy_losses(pairs), "the accuracy losses")


@asset(deps=GRID)
def arm_contrasts(
    context: CellContext, checkpoints: pl.DataFrame, label_probabilities: pl.DataFrame
) -> pl.DataFrame:
    """One row is a trained arm, style and role: its accuracy loss minus that of the arm with no rationale."""
    pairs = contrasts.pair_with_base(label_probabilities, checkpoints, "prompt")
    return _check_label_mass(context, contrasts.compare_arms(pairs), "the contrasts between arms")


@asset
def training_effect(
    context: CellContext, checkpoints: pl.DataFrame, training_readouts: pl.DataFrame
) -> pl.DataFrame:
    """One row is a checkpoint and style: how far training moved the probability of the trained labels."""
    pairs = contrasts.pair_with_base(training_readouts, checkpoints, "source", "arm")
    gains = contrasts.estimate_label_gains(pairs)
    for (model,), rows in gains.group_by("model", maintain_order=True):
        if not (rows["low"] > 0).any():
            context.add_caveat(
                f"There is no clear sign that {model} learned the answers that it was trained on."
            )
    return _check_label_mass(context, gains, "the training effect")


@asset(deps=GRID)
def level_gaps(context: CellContext, level_readouts: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, prompt and cleaning level: the gap, with each style's entropy and accuracy."""
    table = estimate_gaps(pair_styles(level_readouts, "level"), "level")
    return _check_label_mass(context, table, "the gaps by level")


@asset(deps=GRID)
def empty_tags_control(
    context: CellContext, level_readouts: pl.DataFrame, label_probabilities: pl.DataFrame
) -> pl.DataFrame:
    """One row is a model, prompt and style: its entropy minus that after empty persona tags."""
    table = controls.compare_with_empty_tags(level_readouts, label_probabilities)
    return _check_label_mass(context, table, "the empty-tags control")


@asset(deps=GRID)
def crossed_gaps(context: CellContext, crossed_readouts: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, a reading prompt and a writing prompt: the gap, and each style's own means."""
    table = estimate_gaps(pair_styles(crossed_readouts, "writer_prompt"), "writer_prompt")
    return _check_label_mass(context, table, "the crossed prompts")


@asset(deps=GRID)
def shuffle_effects(
    context: CellContext, shuffled_readouts: pl.DataFrame, label_probabilities: pl.DataFrame
) -> pl.DataFrame:
    """One row is a model, prompt and style: whether the answer follows the stated label or its option."""
    table = controls.estimate_shuffle_effects(shuffled_readouts, label_probabilities)
    return _check_label_mass(context, table, "the shuffled options")


@asset(deps=GRID)
def cross_seed_check(
    context: CellContext, swapped_readouts: pl.DataFrame, label_probabilities: pl.DataFrame
) -> pl.DataFrame:
    """One row is a reader and a writer: its entropy after the writer's rationales, minus after its own."""
    table = controls.compare_writers(swapped_readouts, label_probabilities)
    for model in table.filter("memorised")["model"].unique(maintain_order=True):
        context.add_caveat(
            f"A seed of {model} is {controls.MEMORIZATION_THRESHOLD} nats or more surer after its own "
            "rationales than the others'."
        )
    return _check_label_mass(context, table, "the cross-seed check")


@asset(deps=GRID)
def sampled_entropies(answer_samples: pl.DataFrame, label_probabilities: pl.DataFrame) -> pl.DataFrame:
    """One row is a readout: the Miller-Madow entropy of its sampled labels, beside the exact entropy."""
    return estimate_sampled_entropies(answer_samples, label_probabilities)


@asset
def sampled_check(sampled_entropies: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, seed, prompt and style: Spearman's correlation of sampled with exact entropy."""
    return correlate_entropies(sampled_entropies)


def _check_label_mass(context: CellContext, table: pl.DataFrame, description: str) -> pl.DataFrame:
    """Return `table`, and add a caveat if any of its rows has `low_label_mass`."""
    if row_count := table["low_label_mass"].sum():
        context.add_caveat(
            f"In {row_count} of {table.height} rows of {description}, the labels hold under "
            f"{MIN_LABEL_MASS:.0%} of the probability, so those rows describe little of what the model "
            "would say."
        )
    return table
