"""Scores from the metrics of plug-ins, and their columns in the tables."""

from collections.abc import Collection
from inspect import signature
from math import isfinite
from numbers import Real

import numpy as np
import polars as pl

from personascope.assets.core import Metric
from personascope.assets.core.plugin_source import convert_plugin_errors
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.resources.errors import UserError, suggest_name

from .answers import IS_RATABLE
from .rubric import ANSWER_KEY, RESERVED_COLUMNS, Rubric

PARAMETERS = ("response", "prompt", "thinking", *ANSWER_KEY)


def validate_metric(metric: Metric, rubric: Rubric) -> None:
    adjusted_names = (f"{name}_length_adjusted" for name in rubric.composites)
    reserved_names = {*RESERVED_COLUMNS, *rubric.names, *rubric.composites, *adjusted_names, "metric"}
    label = f"The metric {metric.name} in {metric.function.__code__.co_filename}"
    if metric.name in reserved_names or not metric.name[0].isalpha():
        raise UserError(
            f"{label} has the name of another column, or does not start with a letter. Rename it."
        )
    for name in signature(metric.function).parameters:
        if name not in PARAMETERS:
            raise UserError(f"{label} has the unknown parameter '{name}'. {suggest_name(name, PARAMETERS)}")


def score_answers(answers: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """Return one row for each answer, with the metric's `value` or the `reason` why it has none."""
    parameters, results = list(signature(metric.function).parameters), []
    for row in answers.with_columns(is_ratable=IS_RATABLE).iter_rows(named=True):
        if not row["is_ratable"]:
            results.append((None, f"the answer's status is {row['answer_status']}, with no text to score"))
            continue
        location = "for the row with " + ", ".join(f"{name} {row[name]!r}" for name in ANSWER_KEY)
        with convert_plugin_errors(metric.plugin_source, f", {location}"):
            value = metric(**{name: row[name] for name in parameters})
        if not isinstance(value, Real | np.bool_ | None):
            raise UserError(
                f"The metric {metric.name} in {metric.function.__code__.co_filename} returned {value!r:.60} "
                f"{location}. It must return a number or None."
            )
        is_number = value is not None and isfinite(value)
        results.append((float(value), None) if is_number else (None, f"the metric returned {value}"))  # type: ignore[arg-type]
    scores = pl.DataFrame(results, schema={"value": pl.Float64, "reason": pl.String}, orient="row")
    return answers.select(ANSWER_KEY).hstack(scores)


def add_answer_metrics(answers: pl.DataFrame, metric_scores: pl.DataFrame | None) -> pl.DataFrame:
    """Add a column for each metric to `answers`, which has one row for each answer."""
    if metric_scores is None:
        return answers
    columns = metric_scores.pivot("metric", index=list(ANSWER_KEY), values="value")
    return answers.join(columns, on=ANSWER_KEY, how="left", nulls_equal=True, maintain_order="left")


def add_profile_metrics(
    profiles: pl.DataFrame, answers: pl.DataFrame, names: Collection[str]
) -> pl.DataFrame:
    """Add each metric's mean over seeds and then scenarios, for each model and condition of `profiles`."""
    if not names:
        return profiles
    by_scenario = aggregate_groups(answers, ["condition", "model", "scenario"], pl.col(names).mean())
    means = aggregate_groups(by_scenario, ["condition", "model"], pl.col(names).mean())
    return profiles.join(means, on=["condition", "model"], how="left", maintain_order="left")
