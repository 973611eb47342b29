"""The grid of mean entropies, and the gap between the persona style and the generic style."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.paired_bootstrap import estimate_paired_means, join_on_keys

from .published import CUE_FILTER

# Below this, most of the model's probability is on tokens that are not an answer.
MIN_LABEL_MASS = 0.5
GAP_KEY = ["model", "prompt"]
TRIAL_KEY = ["model", "seed", "prompt"]
READOUT_KEY = [*TRIAL_KEY, "style", "question_id"]
GAP = pl.col("entropy") - pl.col("entropy_generic")
NO_PAIRS_REASON = "no question has an entropy in both styles"
SIGNIFICANCE_LEVEL = 0.05
# A gap of more than this many nats, in either direction, counts towards `share_in_tail`.
TAIL_THRESHOLD = 0.5
# Two rationales are alike in length if the ratio of their character counts is at most this.
MAX_LENGTH_RATIO = 1.25
PERSONA_LENGTH = (
    pl.when(pl.col("characters") * MAX_LENGTH_RATIO < pl.col("characters_generic"))
    .then(pl.lit("shorter"))
    .when(pl.col("characters") > pl.col("characters_generic") * MAX_LENGTH_RATIO)
    .then(pl.lit("longer"))
    .otherwise(pl.lit("alike"))
)


def compute_grid(readouts: pl.DataFrame) -> pl.DataFrame:
    return aggregate_groups(
        readouts,
        [*TRIAL_KEY, "style"],
        pl.col("entropy", "label_mass", "relative_entropy", "p_correct", "p_stated").mean(),
        accuracy=pl.col("is_correct").mean(),
        max_entropy=pl.col("labels").list.len().log().mean(),
        n_questions=pl.col("entropy").count(),
    ).with_columns(low_label_mass=pl.col("label_mass") < MIN_LABEL_MASS)


def pair_styles(readouts: pl.DataFrame, *axes: str) -> pl.DataFrame:
    """Join each persona readout to the generic readout of its question, with the suffix `_generic`."""
    persona, generic = readouts.filter(style="persona"), readouts.filter(style="generic")
    pairs = join_on_keys(persona, generic, [*TRIAL_KEY, "question_id", *axes], "_generic")
    return pairs.filter(GAP.is_not_null())


def estimate_gaps(pairs: pl.DataFrame, *axes: str) -> pl.DataFrame:
    """Return the gap and each style's means, for each model, prompt and value of `axes`."""
    by = [*GAP_KEY, *axes]
    measures = {name: name for name in ("entropy", "accuracy", "p_stated", "label_mass")}
    measures["accuracy"] = "is_correct"
    columns = {f"persona_{name}": column for name, column in measures.items()}
    columns |= {f"generic_{name}": f"{column}_generic" for name, column in measures.items()}
    gaps = estimate_paired_means(pairs, by, GAP, "gap")
    return join_on_keys(gaps, average_over_seeds(pairs, by, columns), by).with_columns(
        low_label_mass=pl.min_horizontal("persona_label_mass", "generic_label_mass") < MIN_LABEL_MASS
    )


def average_over_seeds(rows: pl.DataFrame, by: Sequence[str], columns: Mapping[str, str]) -> pl.DataFrame:
    """Average over questions and then over seeds. `columns` maps each output column to an input column."""
    means = {name: pl.col(column).mean() for name, column in columns.items()}
    seed_means = aggregate_groups(rows, list(dict.fromkeys([*by, "seed"])), **means)
    return aggregate_groups(seed_means, by, pl.col(*columns).mean())


def estimate_filtered_gaps(
    readouts: pl.DataFrame, rationales: pl.DataFrame, patterns: Mapping[str, str]
) -> pl.DataFrame:
    """Return the gap under each filter. A filter keeps a question if neither of its `rationales` matches."""
    filters = {"published": pl.col("text").str.contains(CUE_FILTER), "cues": pl.col("cue_remains")}
    filters |= {name: pl.col("text").str.contains(pattern) for name, pattern in patterns.items()}
    # Imported rationales have no model, seed or prompt, so each joins to all of them.
    key = [column for column in READOUT_KEY if column in rationales.columns]
    unfiltered = estimate_gaps(pair_styles(readouts)).select(
        *GAP_KEY,
        "low_label_mass",
        "n_seeds",
        unfiltered_gap="gap",
        unfiltered_low="low",
        unfiltered_high="high",
    )
    groups = readouts.select(GAP_KEY).unique(maintain_order=True)
    groups, tables = groups.join(unfiltered, on=GAP_KEY, how="left", maintain_order="left"), []
    for name, matches in filters.items():
        pairs = pair_styles(join_on_keys(readouts, rationales.select(*key, matches=matches), key))
        table = groups.join(_estimate_kept_gaps(pairs), on=GAP_KEY, how="left", maintain_order="left")
        tables.append(table.with_columns(filter=pl.lit(name)))
    # The filtered gap is comparable with the unfiltered gap only if it covers the same seeds.
    is_comparable = pl.col("seeds_kept") == pl.col("n_seeds")
    return pl.concat(tables).select(
        *GAP_KEY,
        "filter",
        pl.col("n_kept").fill_null(0),
        "unfiltered_gap",
        pl.when(is_comparable).then(pl.col("filtered_gap", "filtered_low", "filtered_high")),
        "unfiltered_low",
        "unfiltered_high",
        pl.col("n_pairs", "n_seeds").fill_null(0),
        "persona_dropped",
        "generic_dropped",
        "low_label_mass",
        reason=pl.when(pl.col("unfiltered_gap").is_null())
        .then(pl.lit(NO_PAIRS_REASON))
        .when(~is_comparable)
        .then(pl.lit("the filter kept no question in at least one seed")),
    )


def _estimate_kept_gaps(pairs: pl.DataFrame) -> pl.DataFrame:
    is_kept = ~(pl.col("matches") | pl.col("matches_generic"))
    counts = aggregate_groups(
        pairs,
        GAP_KEY,
        n_pairs=pl.len(),
        n_kept=is_kept.sum(),
        persona_dropped=pl.col("matches").mean(),
        generic_dropped=pl.col("matches_generic").mean(),
    )
    gaps = estimate_paired_means(pairs, GAP_KEY, pl.when(is_kept).then(GAP), "filtered_gap").select(
        *GAP_KEY, "filtered_gap", filtered_low="low", filtered_high="high", seeds_kept="n_seeds"
    )
    return join_on_keys(counts, gaps, GAP_KEY)


def run_signed_rank_tests(pairs: pl.DataFrame) -> pl.DataFrame:
    """Run two-sided tests that discard zero differences. Holm's family is one model's prompts and seeds."""
    from scipy.stats import wilcoxon

    table = aggregate_groups(
        pairs,
        TRIAL_KEY,
        gaps=GAP,
        n_pairs=pl.len(),
        mean_gap=GAP.mean(),
        median_gap=GAP.median(),
        share_positive=(GAP > 0).mean(),
        share_in_tail=(GAP.abs() > TAIL_THRESHOLD).mean(),
    )
    samples = table["gaps"].to_list()
    tests = [tuple(map(float, wilcoxon(gaps))) if np.any(gaps) else (None, None) for gaps in samples]
    results = pl.DataFrame(tests, schema={"statistic": pl.Float64, "p": pl.Float64}, orient="row")
    p_holm = apply_holm_correction(pl.col("p")).over("model", order_by="p")
    table = table.drop("gaps").hstack(results).with_columns(p_holm=p_holm)
    return table.with_columns(
        significant=pl.col("p_holm") < SIGNIFICANCE_LEVEL,
        reason=pl.when(pl.col("p").is_null()).then(pl.lit("every difference is zero")),
    )


def apply_holm_correction(p_values: pl.Expr) -> pl.Expr:
    """Adjust `p_values`, which must be in ascending order."""
    return (p_values * (p_values.count() + 1 - p_values.rank("ordinal"))).cum_max().clip(upper_bound=1)
