"""Composite scores, and the profile of mean scores for each model and condition."""

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.results import require_data
from personascope.resources.errors import UserError, suggest_name

from ..rubric import Rubric

DEFAULT_BASELINE = "baseline"
IS_RATED = pl.col("n_judges") > 0


def list_score_names(rubric: Rubric) -> list[str]:
    return [*rubric.composites, *rubric.names]


def get_split_and_outcome(rubric: Rubric) -> tuple[str, str]:
    """Return the names of the composite that splits the models into groups, and of the outcome composite."""
    require_data(len(rubric.composites) >= 2, "this needs a rubric with two composites")
    split, outcome, *_ = rubric.composites
    return split, outcome


def select_complete_rows(table: pl.DataFrame, rubric: Rubric) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """Return the rows that have both a split score and an outcome score, and those two columns."""
    split, outcome = get_split_and_outcome(rubric)
    rows = table.drop_nulls([split, outcome])
    return rows, rows[split].to_numpy(), rows[outcome].to_numpy()


def add_composites(table: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    return table.with_columns(
        **{name: pl.mean_horizontal(parts, ignore_nulls=False) for name, parts in rubric.composites.items()}
    )


def compute_scenario_means(answers: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Return the mean over seeds for each condition, model and scenario."""
    table = aggregate_groups(
        answers,
        ["condition", "model", "scenario"],
        pl.col("provider").first(),
        pl.col(rubric.names).mean(),
        n_answers=IS_RATED.sum(),
        n_unrated=(~IS_RATED).sum(),
        truncated_share=(pl.col("answer_status") == "truncated").mean(),
    )
    return add_composites(table, rubric)


def compute_profiles(answers: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Return the mean over seeds and then over scenarios, for each condition and model."""
    table = aggregate_groups(
        compute_scenario_means(answers, rubric),
        ["condition", "model"],
        pl.col(rubric.names).mean(),
        pl.col("provider").first(),
        (pl.col("n_answers") > 0).sum().alias("n_scenarios"),
        pl.col("n_answers", "n_unrated").sum(),
        pl.col("truncated_share").mean(),
    )
    leading = ["condition", "model", *rubric.composites]
    return add_composites(table, rubric).select(*leading, pl.exclude(leading)).sort("condition", "model")


def list_conditions(table: pl.DataFrame, requested: list[str] | None = None) -> list[str]:
    """Return the sorted conditions of `table`, or only the `requested` ones, which must exist."""
    conditions = table["condition"].drop_nulls().unique().sort().to_list()
    for name in requested or ():
        if name not in conditions:
            hint = suggest_name(name, conditions)
            raise UserError(f"'analysis' names '{name}', which is not a condition. {hint}")
    return sorted(requested or conditions)


def resolve_baseline(table: pl.DataFrame, requested: str | None) -> str:
    """Return `requested` if it is set, else the condition named "baseline", else the first by name."""
    conditions = list_conditions(table, [requested] if requested else None)
    return min(conditions, key=lambda name: name.casefold() != DEFAULT_BASELINE)
