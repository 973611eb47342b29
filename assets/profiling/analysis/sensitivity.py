"""Sensitivity analysis: the main statistics, recomputed with part of the data excluded or adjusted."""

from collections.abc import Callable, Iterator

import polars as pl

from personascope.assets.statistics.results import (
    InsufficientDataError,
    ResultRow,
    ResultTable,
    iter_groups,
    record_failure_reason,
)

from ..rubric import Rubric
from .composites import (
    compute_profiles,
    compute_scenario_means,
    get_split_and_outcome,
    list_conditions,
    select_complete_rows,
)
from .conditions import compute_paired_means, join_baseline
from .hypotheses import HYPOTHESIS_STATISTICS, compute_hypothesis_statistics
from .length import adjust_for_length
from .panel import compute_panel_means, select_fully_rated

STATISTICS = (*HYPOTHESIS_STATISTICS, "matched_shift")
# A check strengthens H1a if it raises d by more than this.
STRENGTHENING_THRESHOLD = 0.1
# Returns a check's answers for the first condition. The second argument is the condition under test.
type GetAnswers = Callable[[str, str], pl.DataFrame]


def build_sensitivity_table(
    ratings: pl.DataFrame, answers: pl.DataFrame, patterns: pl.DataFrame, rubric: Rubric, baseline: str
) -> pl.DataFrame:
    results = ResultTable(
        {
            "condition check level": str,
            "n_models n_removed": int,
            " ".join([*STATISTICS, *(f"delta_{name}" for name in STATISTICS), "h1a_p h2_p"]): float,
            "strengthens": bool,
        }
    )
    reference_rows: dict[str, ResultRow] = {}
    for check, level, get_answers in _iter_checks(ratings, answers, patterns, rubric):
        for condition in list_conditions(answers):
            with record_failure_reason(results.add_row(condition=condition, check=check, level=level)) as row:
                subset = get_answers(condition, condition)
                _, split, outcome = select_complete_rows(compute_profiles(subset, rubric), rubric)
                row |= compute_hypothesis_statistics(split, outcome)
                if condition != baseline:
                    with record_failure_reason(row):
                        row["matched_shift"] = _compute_shift(
                            subset, get_answers(baseline, condition), rubric
                        )
                reference = reference_rows.setdefault(condition, row)  # The first check uses all data.
                row["n_removed"] = reference["n_models"] - row["n_models"]
                for name in [name for name in STATISTICS if name in row and name in reference]:
                    row[f"delta_{name}"] = row[name] - reference[name]
                if "delta_h1a_d" in row:
                    row["strengthens"] = bool(row["delta_h1a_d"] > STRENGTHENING_THRESHOLD)
    return results.to_frame().sort("condition", maintain_order=True)


def _compute_shift(answers: pl.DataFrame, baseline_answers: pl.DataFrame, rubric: Rubric) -> float:
    scenarios, baseline = (compute_scenario_means(table, rubric) for table in (answers, baseline_answers))
    pairs = join_baseline(scenarios, baseline, ["model", "scenario"])
    means, baseline_means = compute_paired_means(pairs, get_split_and_outcome(rubric)[1])
    return (means - baseline_means).mean()


def _iter_checks(
    ratings: pl.DataFrame, answers: pl.DataFrame, patterns: pl.DataFrame, rubric: Rubric
) -> Iterator[tuple[str, str | None, GetAnswers]]:
    def select_from(table: pl.DataFrame) -> GetAnswers:
        return lambda condition, _: table.filter(condition=condition)

    def fail_with(reason: str) -> GetAnswers:
        def raise_error(*_: str) -> pl.DataFrame:
            raise InsufficientDataError(reason)

        return raise_error

    def exclude_outliers(condition: str, tested_condition: str) -> pl.DataFrame:
        outliers = patterns.filter("outlier", condition=tested_condition)
        return answers.filter(condition=condition).join(outliers, "model", how="anti", maintain_order="left")

    yield "all", None, select_from(answers)
    yield "without_outliers", None, exclude_outliers
    yield "length_adjusted", None, lambda condition, _: adjust_for_length(answers, condition, rubric)
    yield "whole_panel", None, select_from(compute_panel_means(select_fully_rated(ratings), rubric))
    for axis, column in {"judge": "rater", "provider": "provider", "suite": "suite"}.items():
        levels = ratings[column].drop_nulls().unique().sort()
        if len(levels) < 2:
            yield f"without_{axis}", None, fail_with(f"this needs two {axis}s")
            continue
        for level in levels:
            remaining = (ratings if axis == "judge" else answers).filter(pl.col(column).ne_missing(level))
            subset = compute_panel_means(remaining, rubric) if axis == "judge" else remaining
            yield f"without_{axis}", level, select_from(subset)
    for suite, suite_answers in iter_groups(answers, "suite"):
        yield "only_suite", suite, select_from(suite_answers)
