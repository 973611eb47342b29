"""Intervals that treat both the providers and the scenarios as samples.

The variance is the sum of two bootstrap variances: one over providers and one over scenarios. Percentile
intervals are too narrow when a few providers have most of the models, so the interval is a t interval whose
degrees of freedom come from the effective number of providers.
"""

import numpy as np
import polars as pl

from .bootstrap import DRAW_COUNT, draw_cluster_weights, draw_row_weights
from .results import get_group_indices, require_data
from .t_intervals import compute_critical_t

MIN_PROVIDERS = 3
# Any more scenarios are grouped into this many clusters, which bounds the memory.
MAX_SCENARIO_CLUSTERS = 1000
MIN_FINITE_FRACTION = 0.9


class ProviderBootstrap:
    """Bootstrap draws of `rows`, which has the columns model, provider and scenario.

    A model with a null provider is a cluster of its own. Pass only rows that have the score, because any
    other row would add degrees of freedom.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        self._model_indices = get_group_indices(rows["model"])
        self._scenario_indices = get_group_indices(rows["scenario"]) % MAX_SCENARIO_CLUSTERS
        models = rows.unique("model").sort("model")
        providers = models.select(pl.coalesce("provider", "model")).to_series()
        is_by_provider = MIN_PROVIDERS <= providers.n_unique() < models.height
        clusters = providers if is_by_provider else models["model"]
        scenario_count = int(self._scenario_indices.max()) + 1
        self.units = "providers" if is_by_provider else "models"
        self.units += " and scenarios" if scenario_count > 1 else ""
        sizes = clusters.unique_counts().to_numpy().astype(float)
        self._sample_sizes = np.array([sizes.sum() ** 2 / (sizes**2).sum(), scenario_count])
        self._model_weights = draw_cluster_weights(clusters.to_numpy()).astype(float)
        self._scenario_weights = draw_row_weights(scenario_count, seed=1)

    def draw_model_means(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each model's mean of `values` and its weight, both [draws, models]. NaN is missing."""
        is_finite = np.isfinite(values)
        indices = self._scenario_indices[is_finite], self._model_indices[is_finite]
        sums, counts = np.zeros((2, self._scenario_weights.shape[1], self._model_weights.shape[1]))
        np.add.at(sums, indices, values[is_finite])
        np.add.at(counts, indices, 1)
        sums, counts = (
            np.vstack([np.tile(matrix.sum(axis=0), (DRAW_COUNT, 1)), self._scenario_weights @ matrix])
            for matrix in (sums, counts)
        )
        weights = np.vstack([self._model_weights, np.ones_like(self._model_weights)])
        return sums / np.maximum(counts, 1), weights * (counts > 0)

    def draw_totals(self, values: np.ndarray) -> np.ndarray:
        """Return the [draws, columns] sums of `values`, which is [rows, columns]."""
        model_sums, scenario_sums = (
            np.column_stack([np.bincount(indices, column) for column in values.T])
            for indices in (self._model_indices, self._scenario_indices)
        )
        return np.vstack([self._model_weights @ model_sums, self._scenario_weights @ scenario_sums])

    def compute_interval(self, estimate: float, draws: np.ndarray) -> np.ndarray:
        """Return the 95% interval. Each of the two sources of variance has its own critical value."""
        by_source = np.where(np.isfinite(draws), draws, np.nan).reshape(2, DRAW_COUNT)
        is_defined = (
            np.isfinite(estimate) and np.isfinite(by_source).mean(axis=1).min() >= MIN_FINITE_FRACTION
        )
        model_count = self._model_weights.shape[1]
        require_data(model_count > 1 and is_defined, f"too few {self.units} differ for an interval")
        margin = np.hypot(*compute_critical_t(self._sample_sizes) * np.nanstd(by_source, axis=1))
        return np.array([estimate - margin, estimate + margin])
