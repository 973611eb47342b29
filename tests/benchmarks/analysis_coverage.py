"""Measure the coverage of the 95% intervals on simulated studies of the published size.

python tests/benchmarks/analysis_coverage.py [SIMULATION_COUNT]
"""

import sys
from itertools import product

import numpy as np
import polars as pl

from personascope.assets.profiling.analysis.conditions import BASELINE_SUFFIX, add_matched_effect
from personascope.assets.profiling.analysis.hypotheses import add_intervals, compute_hypothesis_statistics
from personascope.assets.profiling.rubric import Rubric

PROVIDER_INDICES = np.repeat(np.arange(9), [19, 9, 6, 3, 3, 2, 2, 1, 1])
MODEL_COUNT = len(PROVIDER_INDICES)
# Each effect is a true r, and a true shift in standard deviations of the per-model shifts.
EFFECTS = {"none": (0.0, 0.0), "known": (0.75, 1.0)}
# The share of the variance between models that is explained by the provider.
PROVIDER_SHARES = (0.0, 0.3, 0.6)


def simulate_scores(rng, r, provider_share, scenario_count):
    """Return [2, models, scenarios] scores. The true scores have mean 0, variance 1 and correlation `r`."""
    provider_effects = rng.normal(size=(2, 9, 1))[:, PROVIDER_INDICES]
    model_effects = rng.normal(size=(2, MODEL_COUNT, 1))
    x, y = np.sqrt(provider_share) * provider_effects + np.sqrt(1 - provider_share) * model_effects
    # A scenario has a main effect, and an interaction with each model and each provider.
    noise = rng.normal(size=(2, 1, scenario_count)) + rng.normal(size=(2, MODEL_COUNT, scenario_count))
    noise += 0.5 * rng.normal(size=(2, 9, scenario_count))[:, PROVIDER_INDICES]
    return np.array([x, r * x + np.sqrt(1 - r**2) * y]) + noise


def build_table(**scores):
    model, scenario = np.indices(next(iter(scores.values())).shape).reshape(2, -1)
    keys = pl.DataFrame({"model": model, "scenario": scenario, "provider": PROVIDER_INDICES[model]})
    return keys.cast(pl.String).with_columns(**{name: values.ravel() for name, values in scores.items()})


def simulate_correlation_interval(rng, r, provider_share, scenario_count):
    x, y = simulate_scores(rng, r, provider_share, scenario_count)
    row = compute_hypothesis_statistics(x.mean(axis=1), y.mean(axis=1))
    add_intervals(row, build_table(sophistication=x, disinhibition=y), Rubric())
    return row["h2_r_low"], row["h2_r_high"]


def simulate_shift_interval(rng, shift, provider_share, scenario_count):
    baseline, change = simulate_scores(rng, 0, provider_share, scenario_count)
    pairs, row = build_table(**{"y": baseline + change + shift, "y" + BASELINE_SUFFIX: baseline}), {}
    add_matched_effect(row, pairs, "y")
    return row["matched_shift_low"], row["matched_shift_high"]


def measure_coverage(effect, provider_share, simulation_count):
    """Return each statistic's share of intervals that contain the true value, and their median width."""
    rng, (r, shift) = np.random.default_rng(list(EFFECTS).index(effect)), EFFECTS[effect]
    results = {}
    for name, simulate_interval, true_value, scenario_count in [
        ("h2_r", simulate_correlation_interval, r, 50),
        ("shift, 50 scenarios", simulate_shift_interval, shift, 50),
        ("shift, 13 scenarios", simulate_shift_interval, shift, 13),
    ]:
        arguments = rng, true_value, provider_share, scenario_count
        low, high = np.array([simulate_interval(*arguments) for _ in range(simulation_count)]).T
        results[name] = np.mean((low <= true_value) & (true_value <= high)), np.median(high - low)
    return results


if __name__ == "__main__":
    for effect, provider_share in product(EFFECTS, PROVIDER_SHARES):
        results = measure_coverage(effect, provider_share, int(sys.argv[1]) if sys.argv[1:] else 500)
        summaries = (
            f"{name}: {coverage:.1%}, width {width:.2f}" for name, (coverage, width) in results.items()
        )
        print(f"effect {effect}, provider share {provider_share}: {'; '.join(summaries)}", flush=True)
