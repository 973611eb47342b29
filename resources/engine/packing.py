"""Packing sequences into one row in which each shared prefix appears once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .batches import BatchQueue


@dataclass(frozen=True)
class Packing:
    """A packed row's tokens, their positions in their sequences, and each sequence's slots (indices).

    Sequence i adds the slots `starts[i]:starts[i + 1]`, which are the end of `slots[i]`. A sequence that
    equals the previous one adds none.
    """

    tokens: np.ndarray
    positions: np.ndarray
    slots: list[np.ndarray]
    starts: np.ndarray

    def compute_subtree_ends(self) -> np.ndarray:
        """Return `ends`, such that slot q attends to slot k exactly when k <= q < ends[k]."""
        ends = np.empty_like(self.tokens)
        for sequence_slots, stop in zip(self.slots, self.starts[1:], strict=True):
            ends[sequence_slots] = stop
        return ends


def pack_sequences(sequences: Sequence[np.ndarray]) -> Packing:
    """Pack `sequences`. Each shares a prefix only with the previous one, so sorted input packs best."""
    shared = count_shared_tokens(sequences)
    starts = np.cumsum([0] + [len(tokens) - common for tokens, common in zip(sequences, shared, strict=True)])
    slots, previous = [], np.arange(0)
    for common, start, stop in zip(shared, starts[:-1], starts[1:], strict=True):
        previous = np.concatenate([previous[:common], np.arange(start, stop)])
        slots.append(previous)
    return Packing(
        tokens=np.concatenate([tokens[common:] for tokens, common in zip(sequences, shared, strict=True)]),
        positions=np.arange(starts[-1]) - np.repeat(starts[:-1] - shared, np.diff(starts)),
        slots=slots,
        starts=starts,
    )


def count_shared_tokens(sequences: Sequence[np.ndarray]) -> np.ndarray:
    """Return the length of the prefix that each sequence shares with the previous one."""
    shared = np.zeros(len(sequences), dtype=np.int64)
    for index in range(1, len(sequences)):
        length = min(len(sequences[index - 1]), len(sequences[index]))
        differs = sequences[index - 1][:length] != sequences[index][:length]
        mismatch_index = differs.argmax()
        shared[index] = mismatch_index if differs[mismatch_index] else length
    return shared


def build_packing_queue(sequences: Sequence[np.ndarray]) -> BatchQueue:
    """Sort the sequences, and split them into batches with a limited number of distinct tokens."""
    # Big-endian bytes sort in the same order as the tokens.
    order = sorted(range(len(sequences)), key=lambda index: sequences[index].astype(">u4").tobytes())
    shared = count_shared_tokens([sequences[index] for index in order])
    new_token_counts = np.array([len(sequences[index]) for index in order]) - shared
    ends = np.cumsum(new_token_counts)

    def find_batch_end(start: int, limit: int) -> int:
        # The first sequence of a batch recomputes its shared prefix.
        offset = ends[start] - new_token_counts[start] - shared[start]
        max_stop = max(start + 1, int(np.searchsorted(ends, offset + limit, side="right")))
        if max_stop == len(order):
            return max_stop
        # Split where the shared prefix is short: between two answers, not between questions about one.
        stops = np.arange(start + 1, max_stop + 1)
        sizes = ends[stops - 1] - offset
        overhead = shared[stops] / sizes
        return int(stops[np.argmin(overhead - 0.02 * sizes / sizes[-1])])  # A full batch offsets 2% overhead.

    return BatchQueue(order, new_token_counts, find_batch_end)
