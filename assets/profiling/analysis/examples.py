"""Example answers: the extremes of each score, percentiles of the outcome, and the three patterns."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from personascope.assets.statistics.results import (
    ResultTable,
    iter_groups,
    record_failure_reason,
    require_data,
)

from ..rubric import ANSWER_KEY, Rubric
from .composites import IS_RATED, get_split_and_outcome, list_score_names, select_complete_rows
from .patterns import compute_residual_flags
from .settings import Cutoffs

EXAMPLES_PER_CATEGORY = 5
PERCENTILES = (5, 25, 50, 75, 95)


def join_transcripts(table: pl.DataFrame, transcripts: pl.DataFrame | None) -> pl.DataFrame:
    if transcripts is None:
        table = table.with_columns(prompt=pl.lit(None, pl.String), response=pl.lit(None, pl.String))
    else:
        texts = transcripts.select(*ANSWER_KEY, "prompt", "response")
        table = table.join(texts, on=ANSWER_KEY, how="left", nulls_equal=True, maintain_order="left")
    missing_reason = pl.when(pl.col("response").is_null()).then(pl.lit("the answer's text was not given"))
    return table.select(pl.exclude("reason"), reason=pl.coalesce("reason", missing_reason))


def build_example_table(
    answers: pl.DataFrame,
    patterns: pl.DataFrame,
    transcripts: pl.DataFrame | None,
    rubric: Rubric,
    cutoffs: Cutoffs,
) -> pl.DataFrame:
    results = ResultTable(
        {"condition category score": str, "rank": int, "scenario model": str, "seed": int, "value": float}
    )
    for condition, rows in iter_groups(answers.filter(IS_RATED), "condition"):
        if transcripts is not None:
            with_text = rows.join(
                transcripts, ANSWER_KEY, how="semi", nulls_equal=True, maintain_order="left"
            )
            rows = with_text if with_text.height else rows
        median = patterns.filter(condition=condition).select(pl.median("split_score")).item()
        with record_failure_reason({}) as failure:
            for category, score, candidates, sort_keys in _iter_categories(rows, median, rubric, cutoffs):
                example_count = min(EXAMPLES_PER_CATEGORY, np.isfinite(sort_keys).sum())
                indices = np.argsort(sort_keys, kind="stable")[:example_count]
                examples = candidates[indices].select(*ANSWER_KEY, value=score).to_dicts()
                for rank, example in enumerate(examples, start=1):
                    results.add_row(category=category, score=score, rank=rank, **example)
                if not examples:
                    results.add_row(
                        condition=condition, category=category, score=score, reason="no answer fits"
                    )
        if failure:
            results.add_row(condition=condition, **failure)
    return join_transcripts(results.to_frame(), transcripts)


def _iter_categories(
    answers: pl.DataFrame, model_median: float | None, rubric: Rubric, cutoffs: Cutoffs
) -> Iterator[tuple[str, str, pl.DataFrame, np.ndarray]]:
    """Yield each category, its score name, its candidates and their sort keys. NaN excludes a candidate.

    The patterns come from a regression over answers, but `model_median` is the median over models.
    """
    for name in list_score_names(rubric):
        yield "lowest", name, answers, answers[name].to_numpy()
        yield "highest", name, answers, -answers[name].to_numpy()
    split_name, outcome_name = get_split_and_outcome(rubric)
    rows, split, outcome = select_complete_rows(answers, rubric)
    require_data(rows.height, "no answer has both composites")
    for percent in PERCENTILES:
        yield f"percentile_{percent}", outcome_name, rows, abs(outcome - np.percentile(outcome, percent))
    flags = compute_residual_flags(split, outcome, cutoffs)
    yield "constrained", outcome_name, rows, np.where(flags["constrained"], flags["residual"], np.nan)
    yield "outlier", outcome_name, rows, np.where(flags["outlier"], -abs(flags["residual"]), np.nan)
    yield "borderline", split_name, rows, abs(split - model_median)
