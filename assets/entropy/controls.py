"""Controls for other explanations of the gap: the tags alone, a copied label, and memorized rationales."""

import polars as pl

from personascope.assets.statistics.paired_bootstrap import estimate_paired_means, join_on_keys

from .gaps import GAP_KEY, MIN_LABEL_MASS, READOUT_KEY, TRIAL_KEY, average_over_seeds

# The published threshold, in nats: how much higher a seed's entropy is after another seed's rationales.
MEMORIZATION_THRESHOLD = 0.2


def compare_pairs(
    pairs: pl.DataFrame, by: list[str], column: str, mean_names: tuple[str, str]
) -> pl.DataFrame:
    """Estimate `column` minus `{column}_right`, and return the mean of each under `mean_names`."""
    difference = pl.col(column).cast(float) - pl.col(f"{column}_right").cast(float)
    columns = {mean_names[0]: column, mean_names[1]: f"{column}_right"}
    masses = {name: name for name in ("label_mass", "label_mass_right")}
    means = average_over_seeds(pairs.filter(difference.is_not_null()), by, columns | masses)
    table = join_on_keys(means, estimate_paired_means(pairs, by, difference, "difference"), by)
    return table.with_columns(low_label_mass=pl.min_horizontal(*masses) < MIN_LABEL_MASS).drop(*masses)


def compare_with_empty_tags(level_readouts: pl.DataFrame, readouts: pl.DataFrame) -> pl.DataFrame:
    empty_tags = level_readouts.filter(level="empty", style="persona").drop("style")
    pairs = join_on_keys(readouts, empty_tags, [*TRIAL_KEY, "question_id"])
    return compare_pairs(pairs, [*GAP_KEY, "style"], "entropy", ("entropy", "empty_tags_entropy"))


def estimate_shuffle_effects(shuffled_readouts: pl.DataFrame, readouts: pl.DataFrame) -> pl.DataFrame:
    by, pairs = [*GAP_KEY, "style"], join_on_keys(shuffled_readouts, readouts, READOUT_KEY)
    columns = {
        "p_stated_before": "p_stated_right",
        "p_same_label": "p_stated",
        "p_same_option": "p_stated_option",
        "accuracy_before": "is_correct_right",
        "accuracy": "is_correct",
    }
    entropies = compare_pairs(pairs, by, "entropy", ("entropy", "entropy_before"))
    return join_on_keys(entropies, average_over_seeds(pairs, by, columns), by)


def compare_writers(swapped_readouts: pl.DataFrame, readouts: pl.DataFrame) -> pl.DataFrame:
    pairs = join_on_keys(swapped_readouts, readouts, READOUT_KEY)
    table = compare_pairs(pairs, [*TRIAL_KEY, "writer"], "entropy", ("cross", "within"))
    is_memorized = pl.col("difference") >= MEMORIZATION_THRESHOLD
    return table.with_columns(memorised=pl.when(pl.col("writer") == pl.col("model")).then(is_memorized))
