"""The sampled check: the entropy of sampled answers is compared with the exact entropy."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.paired_bootstrap import join_on_keys
from personascope.resources.models.local_model import LocalModel

from .cues import compile_label_pattern
from .gaps import READOUT_KEY, TRIAL_KEY


def sample_answers(
    model: LocalModel, readouts: pl.DataFrame, *, sample_count: int, max_tokens: int
) -> pl.DataFrame:
    """Sample at temperature 1 from the full vocabulary, independently for each model, text and sample."""
    rows = readouts.select("style", "question_id", "labels", "text")
    prompts = {f"the question {name!r}, {style} style": text for style, name, _, text in rows.rows()}
    requests = [
        request
        for sample in range(sample_count)
        for request in model.build_generations(prompts, max_tokens=max_tokens, temperature=1.0, seed=sample)
    ]
    completions = [response.text for response in model.generate_completions(requests)]
    table = pl.concat(rows.with_columns(sample=sample) for sample in range(sample_count))
    labels = [find_first_label(*pair) for pair in zip(completions, table["labels"].to_list(), strict=True)]
    return table.select("style", "question_id", "sample").with_columns(
        completion=pl.Series(completions), label=pl.Series(labels, dtype=pl.String)
    )


def find_first_label(completion: str, labels: list[str]) -> str | None:
    match = compile_label_pattern(labels).search(re.split(r"(?i)answer:", completion, maxsplit=1)[-1])
    return match[0] if match else None


def estimate_miller_madow_entropy(labels: Sequence[str]) -> float | None:
    """Return the plug-in entropy in nats, plus (K - 1) / 2N for K distinct labels among N samples."""
    if not labels:
        return None
    frequencies = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(frequencies @ np.log(1 / frequencies) + (len(frequencies) - 1) / (2 * len(labels)))


def estimate_sampled_entropies(samples: pl.DataFrame, readouts: pl.DataFrame) -> pl.DataFrame:
    labels = pl.col("label").drop_nulls()
    table = aggregate_groups(samples, READOUT_KEY, labels, n_samples=pl.len(), n_with_label=labels.count())
    entropies = [estimate_miller_madow_entropy(sample) for sample in table["label"].to_list()]
    table = table.drop("label").with_columns(sampled_entropy=pl.Series(entropies, dtype=pl.Float64))
    return join_on_keys(table, readouts.select(*READOUT_KEY, "entropy"), READOUT_KEY)


def correlate_entropies(entropies: pl.DataFrame) -> pl.DataFrame:
    """Correlate within each seed, because pooling seeds would count each question several times."""
    is_complete = pl.col("entropy").is_not_null() & pl.col("sampled_entropy").is_not_null()
    exact, sampled = pl.col("entropy").filter(is_complete), pl.col("sampled_entropy").filter(is_complete)
    table = aggregate_groups(
        entropies,
        [*TRIAL_KEY, "style"],
        exact.mean(),
        sampled.mean(),
        spearman=pl.corr(exact, sampled, method="spearman").fill_nan(None),
        n_questions=is_complete.sum(),
        share_without_label=1 - pl.col("n_with_label").sum() / pl.col("n_samples").sum(),
    )
    reason = pl.lit("an entropy is missing, or the same for every question")
    return table.with_columns(reason=pl.when(pl.col("spearman").is_null()).then(reason))
