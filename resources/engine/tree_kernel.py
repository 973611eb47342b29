"""A forward-only GPU attention kernel for many short branches. Importing this module requires Triton.

Flash attention uses a whole tile for each sequence's few new tokens. Here a tile is any `TILE_SIZE` adjacent
tokens of the packed row, which attend only to each other and to the ancestors of the first one.
"""

import math

import numpy as np
import torch
import triton  # type: ignore[import, unused-ignore]
import triton.language as tl  # type: ignore[import, unused-ignore]
from torch import Tensor

from .packing import Packing

TILE_SIZE, KEY_BLOCK_SIZE, WARP_COUNT, STAGE_COUNT = 64, 32, 4, 3


class TreeAttention:
    def __init__(self, packing: Packing, device: torch.device) -> None:
        tile_starts = np.arange(0, len(packing.tokens), TILE_SIZE)
        sequence_indices = np.searchsorted(packing.starts, tile_starts, side="right") - 1
        paths = [
            packing.slots[index][: packing.positions[start]]
            for index, start in zip(sequence_indices, tile_starts, strict=True)
        ]
        ends = packing.compute_subtree_ends()
        arrays = np.concatenate([*paths, [0]]), np.cumsum([0, *map(len, paths)]), ends
        self.tree = [torch.as_tensor(array, dtype=torch.int32, device=device) for array in arrays]

    def __call__(self, _: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        token_count, head_count, head_dim = query.shape
        output = query.new_empty(query.shape)
        with torch.cuda.device_of(query):
            attend_tile[(head_count * math.ceil(token_count / TILE_SIZE),)](
                *(query, key, value, output),
                *(query.stride(), key.stride(), value.stride()),
                *(array.to(query.device) for array in self.tree),
                token_count,
                (scale or head_dim**-0.5) * math.log2(math.e),
                *(head_count, head_count // key.shape[1], head_dim, TILE_SIZE, KEY_BLOCK_SIZE),
                num_warps=WARP_COUNT,
                num_stages=STAGE_COUNT,
                enable_fp_fusion=True,  # The default is False from Triton 3.10.
            )
        return output


@triton.jit
def load_head(
    states: tl.tensor, strides: tl.tuple, slots: tl.tensor, head: tl.tensor, head_dim: tl.constexpr
) -> tl.tensor:
    rows = slots.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]
    return tl.load(states + rows[:, None] + tl.arange(0, head_dim) * strides[2])


@triton.jit(do_not_specialize=["token_count"])
def attend_tile(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    output: tl.tensor,
    query_strides: tl.tuple,
    key_strides: tl.tuple,
    value_strides: tl.tuple,
    paths: tl.tensor,
    path_starts: tl.tensor,
    ends: tl.tensor,
    token_count: tl.tensor,
    scale: tl.tensor,
    head_count: tl.constexpr,
    group_size: tl.constexpr,
    head_dim: tl.constexpr,
    tile_size: tl.constexpr,
    key_block_size: tl.constexpr,
) -> None:
    """Compute one head of one tile with the online softmax of flash attention, in base 2."""
    tile, head = tl.program_id(0) // head_count, tl.program_id(0) % head_count
    rows = tile * tile_size + tl.arange(0, tile_size)
    queries = load_head(query, query_strides, tl.minimum(rows, token_count - 1), head, head_dim)
    path_start = tl.load(path_starts + tile)
    depth = tl.load(path_starts + tile + 1) - path_start
    row_max = tl.full([tile_size], -1e30, tl.float32)
    row_sum = tl.zeros([tile_size], tl.float32)
    accumulator = tl.zeros([tile_size, head_dim], tl.float32)
    for key_start in range(0, depth + tile_size, key_block_size):
        offsets = key_start + tl.arange(0, key_block_size)
        ancestors = tl.load(paths + path_start + offsets, mask=offsets < depth, other=0)
        slots = tl.where(offsets < depth, ancestors, tile * tile_size + offsets - depth)
        key_slots = tl.minimum(slots, token_count - 1)  # Out-of-range slots are masked below.
        is_visible = (slots[None, :] <= rows[:, None]) & (rows[:, None] < tl.load(ends + key_slots)[None, :])
        keys = load_head(key, key_strides, key_slots, head // group_size, head_dim)
        scores = tl.where(is_visible, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, rescale = tl.exp2(scores - new_max[:, None]), tl.exp2(row_max - new_max)
        values = load_head(value, value_strides, key_slots, head // group_size, head_dim)
        accumulator = tl.dot(weights.to(values.dtype), values, accumulator * rescale[:, None])
        row_sum, row_max = row_sum * rescale + tl.sum(weights, 1), new_max
    output_offsets = (rows.to(tl.int64)[:, None] * head_count + head) * head_dim + tl.arange(0, head_dim)
    tl.store(output + output_offsets, accumulator / row_sum[:, None], mask=rows[:, None] < token_count)
