"""Attention over a packed row, in which each token attends only to the earlier tokens of its sequence.

Queries are [tokens, heads, head_dim]. Keys and values are [tokens, key heads, head_dim].
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from .packing import Packing

PACKED_ATTENTION = "personascope_packed"
TILE_TOKENS = 192  # Larger tiles compute more masked pairs, and smaller tiles need more kernel calls.

type AttentionFunction = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]
"""Maps (layer index, query, key, value, scale) to the attention output."""


@dataclass
class AttentionWrapper:
    """Gives every `AttentionFunction` one type, because a compiled block recompiles for each new type."""

    attend: AttentionFunction


@torch.compiler.disable
def run_packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed: AttentionWrapper,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Run attention for transformers, which forwards `packed` from the model's keyword arguments."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return packed.attend(module.layer_idx, query, key, value, scaling)[None], None


AttentionInterface.register(PACKED_ATTENTION, run_packed_attention)


class FlashAttention:
    """One variable-length kernel call: a sequence's new tokens attend to a gathered copy of all its keys."""

    def __init__(self, packing: Packing, device: torch.device) -> None:
        new_token_counts = np.diff(packing.starts)
        slots = [indices for indices, count in zip(packing.slots, new_token_counts, strict=True) if count]
        lengths = [len(indices) for indices in slots]
        self.index = torch.as_tensor(np.concatenate(slots), device=device)
        self.query_starts = torch.as_tensor(np.unique(packing.starts), dtype=torch.int32, device=device)
        self.key_starts = torch.as_tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=device)
        # With a maximum query length of 1, the kernel takes its decoding path, which has no backward pass.
        self.max_lengths = max(2, int(new_token_counts.max())), max(lengths)

    def __call__(self, _: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        if len(self.index) > len(key):
            key, value = (states.index_select(0, self.index.to(query.device)) for states in (key, value))
        starts = self.query_starts, self.key_starts
        return run_flash_attention(query, key, value, *starts, self.max_lengths, scale)


def run_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    max_lengths: tuple[int, int],
    scale: float | None,
    *,
    key_lengths: Tensor | None = None,
) -> Tensor:
    """Call the kernel behind `torch.nn.attention.varlen`, which in torch 2.11 cannot forward `key_lengths`.

    The causal mask is aligned at the end: the last query attends to the last key.
    """
    starts = query_starts.to(query.device), key_starts.to(query.device)
    return torch.ops.aten._flash_attention_forward(
        query, key, value, *starts, *max_lengths, 0.0, True, False, scale=scale, seqused_k=key_lengths
    )[0]


class TiledAttention:
    """Attention for any device and dtype. It runs a few sequences at a time, under a tree-shaped mask."""

    def __init__(self, packing: Packing, device: torch.device, dtype: torch.dtype) -> None:
        splits = [0]
        for index in range(1, len(packing.slots)):
            start, stop = packing.starts[index : index + 2]
            if packing.starts[splits[-1]] < start < stop and stop - packing.starts[splits[-1]] > TILE_TOKENS:
                splits.append(index)
        bounds, ends = packing.starts[[*splits, -1]], packing.compute_subtree_ends()
        self.tiles = [build_tile(ends, start, stop, device, dtype) for start, stop in pairwise(bounds)]
        self.tile_sizes = np.diff(bounds).tolist()

    def __call__(self, _: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        outputs = []
        for tile_query, (slots, mask) in zip(query.split(self.tile_sizes), self.tiles, strict=True):
            index = slots.to(query.device)
            keys, values = key.index_select(0, index), value.index_select(0, index)
            # A causal mask is square, so it needs the prefix's queries too. Their outputs are dropped.
            needs_prefix = mask is None and len(index) > len(tile_query)
            queries = query.index_select(0, index) if needs_prefix else tile_query
            if query.device.type != "cpu":  # On a GPU, grouped heads disable the memory-efficient kernel.
                group_size = query.shape[1] // key.shape[1]
                keys, values = keys.repeat_interleave(group_size, 1), values.repeat_interleave(group_size, 1)
            queries, keys, values = (states.transpose(0, 1)[None] for states in (queries, keys, values))
            output = scaled_dot_product_attention(
                queries,
                keys,
                values,
                attn_mask=None if mask is None else mask.to(query.device),
                is_causal=mask is None,
                scale=scale,
                enable_gqa=True,
            )
            outputs.append(output[0].transpose(0, 1)[-len(tile_query) :])
        return torch.cat(outputs)


def build_tile(
    ends: np.ndarray, start: int, stop: int, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """Return the key slots that the slots `start:stop` attend to, and their mask, or None if it is causal."""
    slots, rows = np.flatnonzero(ends[:stop] > start), np.arange(start, stop)[:, None]
    index = torch.as_tensor(slots, device=device)
    is_one_sequence = (ends[slots] >= stop).all()
    if is_one_sequence and len(rows) > 0.75 * len(slots):
        return index, None
    is_masked = torch.from_numpy((slots > rows) | (rows >= ends[slots]))
    return index, torch.zeros(is_masked.shape, dtype=dtype).masked_fill_(is_masked, -torch.inf).to(device)
