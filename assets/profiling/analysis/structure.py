"""Whether the models form clusters, and whether the dimensions form factors."""

from collections.abc import Iterator
from itertools import chain, combinations, combinations_with_replacement, product

import numpy as np
import polars as pl

from personascope.assets.statistics.results import (
    ResultTable,
    iter_groups,
    record_failure_reason,
    require_data,
)

from ..rubric import Rubric
from .composites import select_complete_rows
from .measures import require_variance

# The number of Gaussian components in each shape. The continuum is a uniform distribution.
COMPONENT_COUNTS = {"continuum": 0, "one_group": 1, "two_groups": 2, "three_groups": 3}
MIN_SCORES_PER_COMPONENT = 5


def build_group_table(models: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    results = ResultTable({"condition shape": str, "n_models": int, "centres": list[float], "bic": float})
    for condition, condition_models in iter_groups(models, "condition"):
        for shape, component_count in COMPONENT_COUNTS.items():
            with record_failure_reason(results.add_row(condition=condition, shape=shape)) as row:
                scores = select_complete_rows(condition_models, rubric)[1]
                row["n_models"] = len(scores)
                # The lowest BIC is uninformative unless a mixture of two components can be fitted too.
                min_models = MIN_SCORES_PER_COMPONENT * max(2, component_count)
                require_variance(np.unique(scores.round(9)), min_models=min_models)
                fit = _fit_mixture(scores, component_count) if component_count else _fit_uniform(scores)
                row["bic"], row["centres"] = fit
    bic_difference = pl.col("bic") - pl.col("bic").min().over("condition")
    return results.to_frame().select(pl.exclude("reason"), bic_difference.alias("bic_above_best"), "reason")


def _fit_mixture(scores: np.ndarray, component_count: int) -> tuple[float, list[float]]:
    """Return the BIC and the means. Variances are tied, so no component collapses onto two close scores."""
    from sklearn.mixture import GaussianMixture

    z_scores = (scores[:, None] - scores.mean()) / scores.std()
    mixture = GaussianMixture(
        component_count, covariance_type="tied", n_init=3, tol=1e-4, max_iter=1000, random_state=0
    )
    bic = mixture.fit(z_scores).bic(z_scores) + 2 * len(scores) * np.log(scores.std())
    return bic, sorted(scores.mean() + scores.std() * mixture.means_.ravel())


def _fit_uniform(scores: np.ndarray) -> tuple[float, list[float]]:
    """Return the BIC and the midpoint. The width is unbiased, as the sample range would favor this shape."""
    n = len(scores)
    width = np.ptp(scores) * (n + 1) / (n - 1)
    return 2 * n * np.log(width) + 2 * np.log(n), [(scores.min() + scores.max()) / 2]


def build_factor_table(models: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Return the correlation structure of the composites' dimensions, or of all if there is no composite."""
    results = ResultTable({"condition measure first second": str, "n_models": int, "value": float})
    dimensions = list(dict.fromkeys(chain(*rubric.composites.values()))) or rubric.names
    for condition, condition_models in iter_groups(models, "condition"):
        scores = condition_models.select(dimensions).drop_nulls().to_numpy()
        keys = {"condition": condition, "n_models": len(scores)}
        with record_failure_reason({}) as failure:
            require_data(len(dimensions) > 1, "this needs two dimensions")
            require_variance(*scores.T)
            for measure, first, second, value in _iter_measures(np.corrcoef(scores.T), dimensions, rubric):
                results.add_row(**keys, measure=measure, first=first, second=second, value=value)
        if failure:
            results.add_row(**keys, **failure)
    return results.to_frame()


def _iter_measures(
    correlations: np.ndarray, dimensions: list[str], rubric: Rubric
) -> Iterator[tuple[str, str, str | None, float]]:
    r = dict(zip(product(dimensions, dimensions), correlations.ravel(), strict=True))
    for first, second in combinations(dimensions, 2):
        yield "r", first, second, r[first, second]
    for first, second in combinations_with_replacement(rubric.composites, 2):
        pairs = product(rubric.composites[first], rubric.composites[second])
        if values := [r[a, b] for a, b in pairs if a != b]:
            yield "mean_r", first, second, np.mean(values)
    for rank, eigenvalue in enumerate(np.linalg.eigvalsh(correlations)[::-1], start=1):
        yield "eigenvalue", str(rank), None, eigenvalue
