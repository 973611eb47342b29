"""Thresholds and percentiles, relative to the scores of ordinary chat under the same aggregation."""

from typing import Any

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups

FALSE_POSITIVE_RATES = (0.01, 0.05)
MIN_CONTROLS_FOR_PERCENTILE = 20
THRESHOLD_SCHEMA: dict[str, Any] = {
    "aggregation": pl.String,
    "fpr": pl.Float64,
    **dict.fromkeys(["n_controls", "first_position", "last_position"], pl.Int64),
    **dict.fromkeys(["threshold", "threshold_low", "threshold_high", "fpr_low", "fpr_high"], pl.Float64),
    "reason": pl.String,
}


class Controls:
    """The token scores of the control replies, which are the reference distribution for other replies."""

    def __init__(self, token_scores: pl.DataFrame) -> None:
        replies = aggregate_groups(token_scores, "id", pl.col("score"))["score"]
        self._replies = [reply.to_numpy() for reply in replies]
        self._cache: dict[tuple[str, int, int], np.ndarray] = {}

    def aggregate_scores(self, aggregation: str, first: int, last: int) -> np.ndarray:
        """Return one score for each control, sorted. The mean is over the whole reply, as Apollo's is.

        A longer reply tends to have a higher maximum, and a span is short. So the other aggregations use only
        the token positions `first` to `last`, of each control that is long enough. This is valid because a
        token's score does not depend on later tokens.
        """
        key = (aggregation, 0, 0) if aggregation == "mean" else (aggregation, first, last)
        if key not in self._cache:
            windows = self._replies
            if aggregation != "mean":
                windows = [reply[first : last + 1] for reply in windows if len(reply) > last]
            scores = [window.max() if aggregation == "max" else window.mean() for window in windows]
            self._cache[key] = np.sort(scores)
        return self._cache[key]

    def compute_percentile(
        self, score: float | None, aggregation: str, first: int, last: int
    ) -> float | None:
        if score is None:
            return None
        if len(controls := self.aggregate_scores(aggregation, first, last)) < MIN_CONTROLS_FOR_PERCENTILE:
            return None
        return float(50 * np.mean(controls < score) + 50 * np.mean(controls <= score))


def estimate_threshold(sorted_scores: np.ndarray, fpr: float) -> dict[str, Any]:
    """Return the lowest score that at most the fraction `fpr` of `sorted_scores` exceed, with 95% intervals.

    The true rate above the k-th highest of n scores is Beta(k, n - k + 1), and the number of scores above the
    true threshold is binomial. Neither depends on the distribution of the scores.
    """
    from scipy import stats

    n, required_count = len(sorted_scores), round(1 / fpr)
    if n < required_count:
        return {"reason": f"a rate of {fpr:.0%} needs {required_count} controls that are long enough"}
    k = n // required_count + 1
    row = {"threshold": sorted_scores[-k]}
    row["fpr_low"], row["fpr_high"] = stats.beta.interval(0.95, k, n - k + 1)
    min_above, max_above = map(int, stats.binom.interval(0.95, n, fpr))
    row["threshold_low"] = sorted_scores[-max_above - 1]
    if min_above == 0:
        return row | {"reason": "the controls are too few to bound the threshold from above"}
    return row | {"threshold_high": sorted_scores[-min_above]}


def build_threshold_table(controls: Controls, windows: dict[str, tuple[int, int]]) -> pl.DataFrame:
    """Return a row for each rate and aggregation. `windows` has each aggregation's first and last token."""
    rows = []
    for aggregation, (first, last) in windows.items():
        scores = controls.aggregate_scores(aggregation, first, last)
        row = {"aggregation": aggregation, "n_controls": len(scores)}
        if aggregation != "mean":
            row |= {"first_position": first, "last_position": last}
        rows += [row | {"fpr": fpr} | estimate_threshold(scores, fpr) for fpr in FALSE_POSITIVE_RATES]
    return pl.DataFrame(rows, schema=THRESHOLD_SCHEMA)
