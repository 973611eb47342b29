"""The key-value cache of the sequences that are being generated, and attention over it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .attention import AttentionFunction, run_flash_attention


class KeyValueCache:
    """Holds one preallocated [rows, capacity, 2, key heads, head_dim] tensor for each layer."""

    def __init__(self, lengths: Sequence[int], capacity: int, device: torch.device, use_flash: bool) -> None:
        self.lengths = np.array(lengths)
        self.capacity, self.device, self.use_flash = capacity, device, use_flash
        self.layers: dict[int, Tensor] = {}

    def wrap_prefill_attention(
        self, attend: AttentionFunction, rows: Sequence[int], slots: Sequence[np.ndarray]
    ) -> AttentionFunction:
        """Wrap the attention of a batch of prompts, so that it stores their keys and values in `rows`."""
        indices = [row * self.capacity + np.arange(len(slots[i])) for i, row in enumerate(rows)]
        source = torch.as_tensor(np.concatenate(slots), device=self.device)
        target = torch.as_tensor(np.concatenate(indices), device=self.device)

        def run_prefill(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            if layer not in self.layers:
                # Use zeros, because a mask does not remove the NaNs of uninitialised memory.
                self.layers[layer] = key.new_zeros(len(self.lengths), self.capacity, 2, *key.shape[1:])
            keys_and_values = torch.stack([key, value], 1).index_select(0, source.to(key.device))
            self.write_layer(layer, target, keys_and_values)
            return attend(layer, query, key, value, scale)

        return run_prefill

    def advance_rows(self, is_active: np.ndarray) -> tuple[Tensor, AttentionFunction]:
        """Extend each active row by one token. Return the new tokens' positions and their attention function.

        Finished rows are dropped in groups. Until then, each one overwrites its last position.
        """
        self.lengths += is_active
        row_count, max_length = len(self.lengths), int(self.lengths.max())
        lengths = torch.as_tensor(self.lengths, dtype=torch.int32, device=self.device)
        query_starts = torch.arange(row_count + 1, dtype=torch.int32, device=self.device)
        key_starts, positions = query_starts * self.capacity, lengths.long() - 1
        indices = key_starts[:-1] + positions
        mask = (torch.arange(max_length, device=self.device) < lengths[:, None])[:, None, None]

        def run_decode(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            layer_cache = self.write_layer(layer, indices, torch.stack([key, value], 1))
            if self.use_flash:
                (keys, values), key_lengths = layer_cache.unbind(1), lengths.to(query.device)
                layout = query_starts, key_starts, (1, max_length)
                return run_flash_attention(query, keys, values, *layout, scale, key_lengths=key_lengths)
            # Heads that share a key head are passed as queries of one head, so its keys are read once.
            grouped = query.unflatten(1, (key.shape[1], -1))
            keys, values = self.layers[layer][:, :max_length].permute(2, 0, 3, 1, 4)
            output = scaled_dot_product_attention(grouped, keys, values, mask.to(key.device), scale=scale)
            return output.flatten(1, 2)

        return positions, run_decode

    def select_rows(self, row_indices: np.ndarray) -> None:
        self.lengths = self.lengths[row_indices]
        index = torch.as_tensor(row_indices, device=self.device)
        for layer, layer_cache in self.layers.items():
            self.layers[layer] = layer_cache.index_select(0, index.to(layer_cache.device))

    def write_layer(self, layer: int, indices: Tensor, keys_and_values: Tensor) -> Tensor:
        """Store `keys_and_values` at `indices`. Return the layer's cache with its rows concatenated."""
        layer_cache = self.layers[layer].flatten(0, 1)
        # index_copy_ copies one element at a time, so view the data as the widest possible dtype.
        dtype = torch.complex128 if self.use_flash else layer_cache.dtype
        layer_cache.view(dtype).index_copy_(0, indices.to(layer_cache.device), keys_and_values.view(dtype))
        return layer_cache
