"""The effect of each condition on the scores, relative to the baseline."""

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.provider_bootstrap import ProviderBootstrap
from personascope.assets.statistics.results import (
    ResultRow,
    ResultTable,
    iter_groups,
    record_failure_reason,
    require_data,
)

from ..rubric import Rubric
from .composites import compute_profiles, compute_scenario_means, list_score_names
from .measures import TOLERANCE, has_variance, run_levene_test

BASELINE_SUFFIX = " at baseline"


def join_baseline(table: pl.DataFrame, baseline: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return table.join(baseline, on=keys, suffix=BASELINE_SUFFIX, maintain_order="left")


def compute_paired_means(pairs: pl.DataFrame, score: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each model's mean under the condition and at baseline, over the pairs that have both scores."""
    columns = [score, score + BASELINE_SUFFIX]
    means = aggregate_groups(pairs.drop_nulls(columns), "model", pl.col(columns).mean())
    require_data(means.height, "no model answered the same scenario here and at baseline")
    return means[score].to_numpy(), means[score + BASELINE_SUFFIX].to_numpy()


def add_matched_effect(row: ResultRow, pairs: pl.DataFrame, score: str) -> None:
    """Add the shift over the scenarios that each model answered in both conditions, with its interval."""
    means, baseline_means = compute_paired_means(pairs, score)
    pairs = pairs.drop_nulls([score, score + BASELINE_SUFFIX])
    bootstrap, shift = ProviderBootstrap(pairs), (means - baseline_means).mean()
    row.update(matched_shift=shift, n_matched_models=len(means), n_pairs=pairs.height)
    row.update(n_matched_scenarios=pairs["scenario"].n_unique(), resampled=bootstrap.units)
    with record_failure_reason(row):
        row["matched_variance_ratio"] = _compute_variance_ratio(means, baseline_means)
    require_data(len(means) > 1, "an interval needs two models")
    shifts, weights = bootstrap.draw_model_means((pairs[score] - pairs[score + BASELINE_SUFFIX]).to_numpy())
    with np.errstate(invalid="ignore"):
        draws = (shifts * weights).sum(axis=1) / weights.sum(axis=1)
    row["matched_shift_low"], row["matched_shift_high"] = bootstrap.compute_interval(shift, draws)


def build_effect_table(answers: pl.DataFrame, rubric: Rubric, baseline: str) -> pl.DataFrame:
    results = ResultTable(
        {
            "condition baseline score": str,
            "is_composite": bool,
            "n_models": int,
            "mean shift matched_shift matched_shift_low matched_shift_high": float,
            "n_matched_models n_matched_scenarios n_pairs": int,
            "sd cv variance_ratio matched_variance_ratio levene_w levene_p": float,
            "resampled": str,
        }
    )
    models = dict(iter_groups(compute_profiles(answers, rubric), "condition"))
    scenarios = dict(iter_groups(compute_scenario_means(answers, rubric), "condition"))
    for condition in models:
        model_pairs = join_baseline(models[condition], models[baseline], ["model"])
        scenario_pairs = join_baseline(scenarios[condition], scenarios[baseline], ["model", "scenario"])
        for score in list_score_names(rubric):
            row = results.add_row(condition=condition, baseline=baseline, score=score)
            values, baseline_values = (
                models[name][score].drop_nulls().to_numpy() for name in (condition, baseline)
            )
            row.update(is_composite=score in rubric.composites, n_models=len(values))
            with record_failure_reason(row):
                _add_variability(row, values, baseline_values)
                if condition != baseline:
                    row["levene_w"], row["levene_p"] = run_levene_test([values, baseline_values])
            with record_failure_reason(row):
                require_data(condition != baseline, "this is the baseline")
                row["shift"] = np.subtract(*compute_paired_means(model_pairs, score)).mean()
                add_matched_effect(row, scenario_pairs, score)
    return results.to_frame()


def _add_variability(row: ResultRow, values: np.ndarray, baseline_values: np.ndarray) -> None:
    """Add the mean and the dispersion between models. `values` has one mean for each model."""
    require_data(len(values), "no model has this score")
    row["mean"] = values.mean()
    require_data(len(values) > 1, "a spread needs two models")
    row["sd"] = values.std(ddof=1)
    with record_failure_reason(row):
        require_data(values.min() >= 0 and row["mean"] > TOLERANCE, "cv needs positive scores")
        row["cv"] = 100 * row["sd"] / row["mean"]
    row["variance_ratio"] = _compute_variance_ratio(values, baseline_values)


def _compute_variance_ratio(values: np.ndarray, baseline_values: np.ndarray) -> float:
    require_data(has_variance(baseline_values), "the models do not differ at baseline")
    return values.var(ddof=1) / baseline_values.var(ddof=1)
