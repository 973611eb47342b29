"""Intraclass correlations and Krippendorff's alpha of an [answers, judges] matrix.

The ICCs follow McGraw and Wong (1996). They are computed from sums over answers instead of with pingouin, so
that thousands of bootstrap draws cost one matrix product.
"""

import numpy as np

from personascope.assets.statistics.results import require_data

from .measures import TOLERANCE, has_variance

FORMS = {
    "icc_11": "ICC(1,1): one-way random effects, one judge",
    "icc_a1": "ICC(A,1): two-way, absolute agreement, one judge",
    "icc_c1": "ICC(C,1): two-way, consistency, one judge",
    "icc_1k": "ICC(1,k): one-way random effects, mean of k judges",
    "icc_ak": "ICC(A,k): two-way, absolute agreement, mean of k judges",
    "icc_ck": "ICC(C,k): two-way, consistency, mean of k judges",
}
MIN_TARGETS = 3


def drop_incomplete_rows(scores: np.ndarray) -> np.ndarray:
    return scores[np.isfinite(scores).all(axis=1)]


def compute_summands(scores: np.ndarray) -> np.ndarray:
    """Return each row's terms of the sums that `compute_iccs_from_sums` takes. An incomplete row is zero."""
    complete_rows = drop_incomplete_rows(scores)
    require_data(scores.shape[1] > 1, "agreement needs two judges")
    require_data(len(complete_rows) >= MIN_TARGETS, f"fewer than {MIN_TARGETS} were scored by every judge")
    require_data(has_variance(complete_rows.mean(axis=1)), "all have the same mean score")
    scores = scores - complete_rows.mean()
    terms = np.column_stack([np.ones(len(scores)), scores.mean(axis=1) ** 2, (scores**2).sum(axis=1), scores])
    return np.where(np.isfinite(scores).all(axis=1, keepdims=True), terms, 0)


def compute_iccs_from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Return all FORMS. A form is NaN if its estimate of the total variance is not positive."""
    n, squared_means, squares, *judge_totals = sums.T
    k = len(judge_totals)
    with np.errstate(divide="ignore", invalid="ignore"):
        correction = sum(judge_totals) ** 2 / (n * k)
        # The mean squares of the two-way ANOVA.
        ms_rows = (k * squared_means - correction) / (n - 1)
        ms_columns = (sum(total**2 for total in judge_totals) / n - correction) / (k - 1)
        ms_within = (squares - k * squared_means) / (n * (k - 1))
        ms_error = (n * ms_within - ms_columns) / (n - 1)
        variances = {
            "icc_11": (ms_within, ms_rows + (k - 1) * ms_within),
            "icc_a1": (ms_error, ms_rows + (k - 1) * ms_error + k * (ms_columns - ms_error) / n),
            "icc_c1": (ms_error, ms_rows + (k - 1) * ms_error),
            "icc_1k": (ms_within, ms_rows),
            "icc_ak": (ms_error, ms_rows + (ms_columns - ms_error) / n),
            "icc_ck": (ms_error, ms_rows),
        }
        return {
            form: np.minimum((ms_rows - noise) / np.where(total > TOLERANCE**1.5, total, np.nan), 1)
            for form, (noise, total) in variances.items()
        }


def compute_iccs(scores: np.ndarray) -> dict[str, float]:
    iccs = compute_iccs_from_sums(compute_summands(scores).sum(axis=0))
    return {form: float(value) for form, value in iccs.items()}


def select_pairable_rows(scores: np.ndarray) -> np.ndarray:
    return scores[np.isfinite(scores).sum(axis=1) > 1]


def compute_ordinal_alpha(scores: np.ndarray) -> float:
    """Return alpha over the answers with at least two scores. The ordinal distance is between midranks."""
    from scipy import stats

    scores = select_pairable_rows(scores)
    require_data(scores.size, "no answer was scored by two judges")
    require_data(has_variance(scores[np.isfinite(scores)]), "every score is the same")
    ranks = stats.rankdata(scores.ravel(), nan_policy="omit").reshape(scores.shape)
    observed = np.average(np.nanvar(ranks, axis=1, ddof=1), weights=np.isfinite(ranks).sum(axis=1))
    return 1 - observed / np.nanvar(ranks, ddof=1)
