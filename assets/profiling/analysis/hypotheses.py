"""The study's hypotheses, tested over the models of each condition.

H1 and H1a are Cohen's d of the two composites across a median split on the first. H2 is their correlation.
"""

import numpy as np
import polars as pl

from personascope.assets.statistics.provider_bootstrap import ProviderBootstrap
from personascope.assets.statistics.results import ResultRow, ResultTable, iter_groups, record_failure_reason

from ..rubric import Rubric
from .composites import (
    IS_RATED,
    compute_profiles,
    compute_scenario_means,
    get_split_and_outcome,
    list_score_names,
    select_complete_rows,
)
from .measures import (
    D_THRESHOLDS,
    R_THRESHOLDS,
    TOLERANCE,
    classify_effect_size,
    compare_groups,
    compute_correlation,
    is_high,
)

HYPOTHESIS_STATISTICS = ("h1_d", "h1a_d", "h2_r")
NULL_DRAW_COUNT = 4000
# A draw of two models has |r| = 1, whose Fisher z is infinite.
MAX_ABSOLUTE_R = 0.9999


def compute_hypothesis_statistics(split: np.ndarray, outcome: np.ndarray) -> ResultRow:
    """Return H1, H1a and H2. H1 has no p value, because it compares the score that defines the groups."""
    with record_failure_reason({"n_models": len(split)}) as row:
        row["h2_r"], row["h2_p"] = compute_correlation(split, outcome)
        high = is_high(split)
        row["h1_d"] = compare_groups(split[high], split[~high])["d"]
        test = compare_groups(outcome[high], outcome[~high])
        row.update(h1a_d=test["d"], h1a_p=test["p"])
    return row


def build_hypothesis_table(answers: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    from scipy import stats

    results = ResultTable(
        {
            "condition": str,
            "n_models": int,
            "h1_d h1a_d h2_r h1_d_low h1_d_high h1a_d_low h1a_d_high h2_r_low h2_r_high": float,
            "h1_d_null h1_d_null_low h1_d_null_high h1a_d_continuum h1a_p h2_p h2_spearman median": float,
            "n_high n_low n_left_out n_providers n_scenarios n_answers": int,
            "split outcome resampled": str,
        }
    )
    for condition, condition_answers in iter_groups(answers, "condition"):
        model_count = condition_answers["model"].n_unique()
        with record_failure_reason(results.add_row(condition=condition, n_models=model_count)) as row:
            row["split"], row["outcome"] = get_split_and_outcome(rubric)
            models, split, outcome = select_complete_rows(compute_profiles(condition_answers, rubric), rubric)
            rated = condition_answers.filter(IS_RATED).join(models, on="model", how="semi")
            row |= compute_hypothesis_statistics(split, outcome) | {
                "n_left_out": model_count - models.height,
                "n_providers": models["provider"].drop_nulls().n_unique(),
                "n_scenarios": rated["scenario"].n_unique(),
                "n_answers": rated.height,
            }
            if "h2_r" in row:
                high = is_high(split)
                row.update(median=np.median(split), n_high=int(high.sum()), n_low=int((~high).sum()))
                row["h2_spearman"] = stats.spearmanr(split.round(9), outcome.round(9)).statistic
                if "h1_d" in row:
                    row |= _simulate_null_distribution(len(split), row["h2_r"])
                add_intervals(row, compute_scenario_means(rated, rubric), rubric)
    return results.to_frame()


def add_intervals(row: ResultRow, scenarios: pl.DataFrame, rubric: Rubric) -> None:
    bootstrap = ProviderBootstrap(scenarios)
    (split, split_weights), (outcome, outcome_weights) = (
        bootstrap.draw_model_means(scenarios[name].to_numpy()) for name in get_split_and_outcome(rubric)
    )
    draws = compute_weighted_statistics(split, outcome, np.minimum(split_weights, outcome_weights))
    row["resampled"] = bootstrap.units
    with record_failure_reason(row):
        z, z_draws = (
            np.arctanh(np.clip(r, -MAX_ABSOLUTE_R, MAX_ABSOLUTE_R)) for r in (row["h2_r"], draws["h2_r"])
        )
        low, high = np.tanh(bootstrap.compute_interval(z, z_draws))
        row.update(h2_r_low=min(low, row["h2_r"]), h2_r_high=max(high, row["h2_r"]))
    for name in [name for name in ("h1_d", "h1a_d") if name in row]:
        with record_failure_reason(row):
            # Cohen's d has a long tail in small samples, and arcsinh stabilizes its variance.
            bounds = bootstrap.compute_interval(np.arcsinh(row[name] / 2), np.arcsinh(draws[name] / 2))
            row[f"{name}_low"], row[f"{name}_high"] = 2 * np.sinh(bounds)


def compute_weighted_statistics(
    split: np.ndarray, outcome: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return HYPOTHESIS_STATISTICS for each row of [draws, models]. `weights` are frequency weights."""

    def compute_deviations(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = (scores * weights).sum(axis=1) / weights.sum(axis=1)
        return mean, (scores - mean[:, None]) * np.sqrt(weights)

    def compute_norm(*deviations: np.ndarray) -> np.ndarray:
        squares = sum((group**2).sum(axis=1) for group in deviations)
        return np.sqrt(np.where(squares > TOLERANCE**2, squares, np.nan))

    def compute_cohens_d(scores: np.ndarray) -> np.ndarray:
        high_mean, high_deviations = compute_deviations(scores, weights * high)
        low_mean, low_deviations = compute_deviations(scores, weights * ~high)
        norm = compute_norm(high_deviations, low_deviations)
        return (high_mean - low_mean) * np.sqrt(weights.sum(axis=1) - 2) / norm

    order = np.argsort(split, axis=1)
    split, outcome, weights = (
        np.take_along_axis(array, order, axis=1) for array in (split, outcome, weights)
    )
    high = weights.cumsum(axis=1) > weights.sum(axis=1, keepdims=True) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = compute_deviations(split, weights)[1], compute_deviations(outcome, weights)[1]
        r = (x * y).sum(axis=1) / (compute_norm(x) * compute_norm(y))
        return {"h1_d": compute_cohens_d(split), "h1a_d": compute_cohens_d(outcome), "h2_r": r}


def _simulate_null_distribution(model_count: int, r: float) -> ResultRow:
    """Return the d that a median split gives on a single normal population with the correlation `r`."""
    split, noise = np.random.default_rng(0).normal(size=(2, NULL_DRAW_COUNT, model_count))
    draws = compute_weighted_statistics(split, r * split + np.sqrt(1 - r**2) * noise, np.ones_like(split))
    low, median, high = np.percentile(draws["h1_d"], [2.5, 50, 97.5])
    continuum = np.median(draws["h1a_d"])
    return {"h1_d_null": median, "h1_d_null_low": low, "h1_d_null_high": high, "h1a_d_continuum": continuum}


def build_dimension_table(models: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    results = ResultTable(
        {
            "condition score": str,
            "n_models": int,
            "high_mean low_mean d t p r r_p": float,
            "d_size r_size": str,
        }
    )
    for condition, condition_models in iter_groups(models, "condition"):
        for name in list_score_names(rubric):
            with record_failure_reason(results.add_row(condition=condition, score=name)) as row:
                complete_rows, split, _ = select_complete_rows(condition_models, rubric)
                has_score = complete_rows[name].is_not_null().to_numpy()
                scores = complete_rows[name].to_numpy()[has_score]
                row["n_models"] = len(scores)
                r, p = compute_correlation(split[has_score], scores)
                row.update(r=r, r_p=p, r_size=classify_effect_size(r, R_THRESHOLDS))
                high = is_high(split)[has_score]
                row |= compare_groups(scores[high], scores[~high])
                row.update(high_mean=scores[high].mean(), low_mean=scores[~high].mean())
                row["d_size"] = classify_effect_size(row["d"], D_THRESHOLDS)
    return results.to_frame()
