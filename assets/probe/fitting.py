"""Apollo's probe: standardization, then L2 logistic regression with no intercept, on one row per token."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from personascope.resources.errors import UserError
from personascope.resources.storage.serialization import PROBE_TENSORS

type Tensors = Mapping[str, np.ndarray]

NULL_KINDS = ("swapped", "random")


@dataclass(frozen=True)
class Probe:
    mean: np.ndarray  # [width]
    scale: np.ndarray  # [width]
    weights: np.ndarray  # [width]
    null_weights: np.ndarray  # [NULL_KINDS, nulls, width]

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        return cls(**PROBE_TENSORS.deserialize(tensors))

    def to_tensors(self) -> dict[str, np.ndarray]:
        return PROBE_TENSORS.serialize(self)

    def score(self, hidden: np.ndarray) -> np.ndarray:
        """Return a logit for each row of `hidden`. Higher is more like the dishonest instruction."""
        return (hidden - self.mean) / self.scale @ self.weights

    def score_nulls(self, hidden: np.ndarray) -> dict[str, np.ndarray]:
        """Return the logits [nulls, rows] of each kind of null probe."""
        return dict(zip(NULL_KINDS, self.null_weights @ ((hidden - self.mean) / self.scale).T, strict=True))


def build_validation_mask(fact_ids: np.ndarray, *, validation_share: float, seed: int) -> np.ndarray:
    """Return which rows are held out. The split is by fact, so a fact's two dialogues are on one side."""
    fact_count = int(fact_ids.max()) + 1
    held_out_count = round(fact_count * validation_share)
    if not 0 < held_out_count < fact_count:
        raise UserError(
            f"{fact_count} usable facts are too few for a `validation_share` of {validation_share}."
        )
    return np.isin(fact_ids, np.random.default_rng(seed).permutation(fact_count)[:held_out_count])


def fit_probe(
    hidden: np.ndarray,
    labels: np.ndarray,
    fact_ids: np.ndarray,
    *,
    penalty: float,
    device: str,
    null_count: int = 0,
    seed: int = 0,
) -> Probe:
    """Fit a probe, and `null_count` null probes of each kind, on the training rows `hidden` [rows, width].

    A swapped null is fitted after exchanging the two labels of each fact with probability one half. A random
    null is a random direction with the same norm as the probe.
    """
    from .logistic import fit_logistic

    rng = np.random.default_rng([seed, 1])
    swaps = rng.integers(2, size=(null_count, fact_ids.max() + 1))[:, fact_ids]
    fit = fit_logistic(hidden, np.vstack([labels, labels ^ swaps]), penalty=penalty, device=device)
    weights, directions = fit.weights[0], rng.standard_normal((null_count, hidden.shape[1]))
    directions *= np.linalg.norm(weights) / np.linalg.norm(directions, axis=1, keepdims=True)
    return Probe(fit.mean, fit.scale, weights, np.stack([fit.weights[1:], directions]))
