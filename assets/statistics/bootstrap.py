"""The cluster bootstrap. A row that is sampled twice has weight 2, so all draws are computed at once."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

DRAW_COUNT = 2000
# With fewer clusters, a percentile interval has far less than its nominal coverage.
MIN_CLUSTERS = 10


def draw_cluster_weights(clusters: ArrayLike, *, seed: int = 0) -> np.ndarray:
    """Return [draws, rows] weights. Sampling n - 1 of the n clusters keeps the variance unbiased."""
    labels, cluster_indices = np.unique(clusters, return_inverse=True)
    return _draw_cluster_counts(len(labels), seed)[:, cluster_indices]


@lru_cache(maxsize=2)
def draw_row_weights(row_count: int, *, seed: int = 0) -> np.ndarray:
    """Return [draws, rows] float weights with one cluster per row. The array is cached: do not modify it."""
    return draw_cluster_weights(np.arange(row_count), seed=seed).astype(float)


@lru_cache(maxsize=4)
def _draw_cluster_counts(cluster_count: int, seed: int) -> np.ndarray:
    probabilities = np.full(cluster_count, 1 / cluster_count)
    return np.random.default_rng(seed).multinomial(max(cluster_count - 1, 1), probabilities, DRAW_COUNT)


def compute_weighted_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [draws, rows] midranks: the weight of all smaller values plus half the weight of equal ones."""
    order = np.argsort(values)
    cumulative = np.pad(weights[:, order].cumsum(axis=1), [(0, 0), (1, 0)])
    left, right = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
    return (cumulative[:, left] + cumulative[:, right]) / 2


def compute_percentile_interval(draws: np.ndarray) -> tuple[float | None, float | None]:
    """Return the central 95% of `draws`, or (None, None) if more than 5% of them are not finite."""
    finite_draws = draws[np.isfinite(draws)]
    if len(finite_draws) < 0.95 * len(draws):
        return None, None
    low, high = np.percentile(finite_draws, [2.5, 97.5])
    return float(low), float(high)


def to_finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
