"""Batch size limits. They are estimates, and `run_in_batches` halves them on an out-of-memory error."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import PreTrainedModel

from .architecture import (
    count_weight_bytes,
    get_context_length,
    get_decoder_blocks,
    get_head_dim,
    get_text_config,
    get_vocab_size,
)
from .batches import BatchQueue
from .calls import Generate
from .devices import GIB, get_free_bytes

# Larger batches add little throughput.
GPU_BATCH_TOKENS, CPU_BATCH_TOKENS = 32_768, 1_024
MAX_CPU_BATCH_BYTES = GIB


def get_chunk_size(logits: torch.Tensor) -> int:
    """Return how many rows of `logits` to convert to float32 at a time. On a CPU, they fit in its cache."""
    return max(1, (2**21 if logits.is_cpu else 2**26) // logits.shape[1])


class MemoryBudget:
    """The memory for batches. It is fixed at load time, so the same call always makes the same batches."""

    def __init__(self, model: PreTrainedModel, memory_gb: float | None) -> None:
        devices = {weight.device for weight in model.parameters()} - {torch.device("meta")}
        self.free_bytes = 0.9 * len(devices) * min(get_free_bytes(device) for device in devices)
        if memory_gb is not None:
            self.free_bytes = min(self.free_bytes, memory_gb * GIB - count_weight_bytes(model))
        self.is_cpu = model.device.type == "cpu"
        # With enough free memory, the base weights stay on the device while an adapter is merged.
        self.keeps_base_on_device = self.is_cpu or self.free_bytes > 3 * count_weight_bytes(model)
        self.base_bytes = count_weight_bytes(get_decoder_blocks(model)) if self.keeps_base_on_device else 0

        config, itemsize = get_text_config(model), model.dtype.itemsize
        width, depth = config.hidden_size, config.num_hidden_layers
        mlp_width = getattr(config, "intermediate_size", None) or 4 * width
        head_count = getattr(config, "num_attention_heads", 1)
        key_head_count = getattr(config, "num_key_value_heads", None) or head_count
        self.block_bytes = itemsize * (4 * mlp_width + 12 * width)
        self.state_bytes = (2 * itemsize + 5) * width
        self.logit_bytes = itemsize * get_vocab_size(model)
        self.cache_bytes = itemsize * 2 * depth * key_head_count * get_head_dim(model)
        self.depth = depth

    def get_read_limit(self, max_length: int, has_adapter: bool, states: float = 0, logits: float = 0) -> int:
        """Return the tokens per batch. `states` and `logits` are the mean numbers stored per token."""
        byte_limit = self.free_bytes - has_adapter * self.base_bytes
        bytes_per_token = self.block_bytes + states * self.state_bytes + logits * self.logit_bytes
        return self.get_token_limit(max_length, byte_limit, bytes_per_token)

    def get_training_limit(self, max_length: int) -> int:
        byte_limit = min(self.free_bytes, MAX_CPU_BATCH_BYTES) if self.is_cpu else self.free_bytes
        bytes_per_token = self.depth * self.block_bytes + 4 * self.logit_bytes
        return self.get_token_limit(max_length, byte_limit, bytes_per_token)

    def get_cache_byte_limit(self, has_adapter: bool) -> int:
        byte_limit = 0.7 * (self.free_bytes - has_adapter * self.base_bytes)  # The rest is for the prefill.
        return max(1, int(min(byte_limit, MAX_CPU_BATCH_BYTES) if self.is_cpu else byte_limit))

    def get_token_limit(self, max_length: int, byte_limit: float, bytes_per_token: float) -> int:
        # A batch must be longer than a prefix for several sequences to share that prefix.
        preferred_limit = max(CPU_BATCH_TOKENS if self.is_cpu else GPU_BATCH_TOKENS, 2 * max_length)
        return max(1, min(preferred_limit, int(byte_limit / bytes_per_token)))


def build_generation_queue(
    requests: Sequence[Generate], budget: MemoryBudget, model: PreTrainedModel
) -> BatchQueue:
    """Order the requests longest first, with equal prompts adjacent. The batch limit is in bytes."""
    sort_keys = [(-request.max_tokens, -len(request.tokens), tuple(request.tokens)) for request in requests]
    order = sorted(range(len(requests)), key=sort_keys.__getitem__)
    prompt_lengths = np.array([len(requests[index].tokens) for index in order])
    max_tokens = np.array([requests[index].max_tokens for index in order])
    max_length = get_context_length(model.config) or np.inf
    # A model without attention may ignore the mask, so padding would enter its recurrent state.
    can_pad = hasattr(get_text_config(model), "num_attention_heads")

    def find_batch_end(start: int, limit: int) -> int:
        # Every row is allocated for the batch's longest prompt and longest completion.
        widths = np.maximum.accumulate(prompt_lengths[start:]) + max_tokens[start]
        row_bytes = widths * budget.cache_bytes + budget.block_bytes + 2 * budget.logit_bytes
        fits = (row_bytes * np.arange(1, len(widths) + 1) <= limit) & (widths <= max_length)
        return start + max(1, can_pad * int(fits.sum()))

    return BatchQueue(order, max_tokens, find_batch_end)
