"""Scores several continuations of one prompt with as few reads as possible."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..engine.calls import Read


@dataclass(frozen=True)
class Readout:
    """The reads for one prompt. Target j of read i belongs to continuation `continuation_indices[i][j]`."""

    reads: list[Read]
    continuation_indices: list[list[int]]

    def sum_log_probs(self, log_probs: Sequence[Sequence[float]]) -> np.ndarray:
        """Return the log-probability of each continuation, given those of each read's targets."""
        return np.bincount(np.concatenate(self.continuation_indices), weights=np.concatenate(log_probs))


def plan_readout(prompt: list[int], continuations: Sequence[tuple[int, ...]], name: str) -> Readout:
    """Build the reads. Continuations share a read if the context of one is a prefix of the other's."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index in sorted(range(len(continuations)), key=lambda index: -len(continuations[index])):
        context = continuations[index][:-1]
        shared_context = next((other for other in groups if other[: len(context)] == context), context)
        groups.setdefault(shared_context, []).append(index)
    reads, continuation_indices = [], []
    for context, members in groups.items():
        predictions = [
            (index, len(prompt) - 1 + offset, token)
            for index in members
            for offset, token in enumerate(continuations[index])
        ]
        indices, positions, targets = zip(*predictions, strict=True)
        reads.append(Read([*prompt, *context], positions, targets, name))
        continuation_indices.append(list(indices))
    return Readout(reads, continuation_indices)
