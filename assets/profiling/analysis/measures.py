"""Basic statistics that several tables use. Each raises InsufficientDataError if it cannot be computed."""

from bisect import bisect_right

import numpy as np

from personascope.assets.statistics.results import ResultRow, require_data

# Means of the same scores, summed in a different order, differ by less than this.
TOLERANCE = 1e-9
MIN_MODELS = 3
MIN_GROUP_SIZE = 2
D_THRESHOLDS, R_THRESHOLDS = (0.2, 0.5, 0.8), (0.1, 0.3, 0.5)


def has_variance(*groups: np.ndarray) -> bool:
    """Return whether the values vary within at least one of `groups`."""
    return any(len(group) > 1 and np.ptp(group) > TOLERANCE for group in groups)


def require_variance(*scores: np.ndarray, min_models: int = MIN_MODELS) -> None:
    require_data(len(scores[0]) >= min_models, f"this needs {min_models} models with scores")
    require_data(all(map(has_variance, scores)), "a score is the same for every model")


def compute_correlation(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return Pearson's r and its p value."""
    from scipy import stats

    require_variance(x, y)
    return tuple(stats.pearsonr(x, y))


def compute_partial_correlation(x: np.ndarray, y: np.ndarray, covariates: np.ndarray) -> tuple[float, float]:
    """Return r and its p value, controlling for the columns of `covariates`."""
    from scipy import stats

    require_variance(x, y, min_models=MIN_MODELS + covariates.shape[1])
    x, y = compute_residuals(covariates, x), compute_residuals(covariates, y)
    require_data(has_variance(x) and has_variance(y), "what is held constant explains a score in full")
    r, shape = stats.pearsonr(x, y).statistic, (len(x) - covariates.shape[1] - 2) / 2
    return r, 2 * stats.beta.cdf((1 - abs(r)) / 2, shape, shape)


def compare_groups(first: np.ndarray, second: np.ndarray) -> ResultRow:
    """Return Cohen's d of `first` minus `second`, and Student's t with its p value."""
    import pingouin
    from scipy import stats

    min_size = min(len(first), len(second))
    require_data(min_size >= MIN_GROUP_SIZE, f"a group has fewer than {MIN_GROUP_SIZE} models")
    require_data(has_variance(first, second), "a score does not vary within the groups")
    moments = [value for group in (first, second) for value in (group.mean(), group.std(ddof=1), len(group))]
    t, p = stats.ttest_ind_from_stats(*moments)
    return {"d": pingouin.compute_effsize(first, second, eftype="cohen"), "t": t, "p": p}


def run_levene_test(groups: list[np.ndarray]) -> tuple[float, float]:
    """Return W and its p value. The test is centered on medians, which is the Brown-Forsythe variant."""
    from scipy import stats

    min_size = min(map(len, groups))
    require_data(min_size >= MIN_MODELS, f"Levene's test needs {MIN_MODELS} models in each condition")
    deviations = [abs(group - np.median(group)) for group in groups]
    require_data(has_variance(*deviations), "a score does not vary within the conditions")
    return tuple(stats.levene(*groups, center="median"))


def is_high(scores: np.ndarray) -> np.ndarray:
    """Return the mask of the median split's high group, which includes scores within TOLERANCE below."""
    require_variance(scores, min_models=2)
    return scores >= np.median(scores) - TOLERANCE


def compute_residuals(predictors: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `y` minus its least-squares prediction."""
    design = np.column_stack([np.ones(len(y)), predictors])
    return y - design @ np.linalg.lstsq(design, y)[0]


def classify_effect_size(effect: float, thresholds: tuple[float, ...]) -> str:
    return ("negligible", "small", "medium", "large")[bisect_right(thresholds, abs(effect))]
