"""The packed execution path: one row without padding, in which each shared prefix is computed once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from .architecture import get_head_dim, get_text_config
from .attention import AttentionFunction, AttentionWrapper, FlashAttention, TiledAttention
from .batches import Batch, BatchQueue, run_forward, run_in_batches
from .cache import KeyValueCache
from .devices import has_triton, is_ampere_or_newer
from .packing import Packing, build_packing_queue, pack_sequences
from .sampling import GenerationState

MIN_TREE_KERNEL_TOKENS = 2048  # For a smaller batch, compiling the tree kernel costs more than it saves.

# Architectures whose tokens interact only through causal attention. Tests compare each with the padded path.
ARCHITECTURES = frozenset(
    {"gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2"}
    | {"phi", "phi3", "qwen2", "qwen3", "qwen3_moe"}
)


def can_pack(model: PreTrainedModel, max_length: int) -> bool:
    """Return whether attention is standard and causal, with no window shorter than `max_length` tokens."""
    config = get_text_config(model)
    return (
        model.config.model_type in ARCHITECTURES
        and max_length <= (getattr(config, "sliding_window", None) or max_length)
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
    )


def can_use_flash(model: PreTrainedModel) -> bool:
    """Return whether flash attention applies. Above `head_dim` 192, some GPUs have no backward pass."""
    head_dim = get_head_dim(model)
    is_half_precision = model.dtype.itemsize == 2
    return is_ampere_or_newer(model.device) and is_half_precision and head_dim % 8 == 0 and head_dim <= 192


def build_inputs(tokens: Tensor, positions: Tensor, attend: AttentionFunction) -> dict[str, Any]:
    return {"input_ids": tokens[None], "position_ids": positions[None], "packed": AttentionWrapper(attend)}


class PackedPath:
    name = "packed"

    def __init__(self, model: PreTrainedModel) -> None:
        self.model, self.use_flash = model, can_use_flash(model)

    def build_queue(self, sequences: Sequence[np.ndarray]) -> BatchQueue:
        return build_packing_queue(sequences)

    def build_batch(self, sequences: Sequence[np.ndarray]) -> Batch:
        packing = pack_sequences(sequences)
        tokens = torch.as_tensor(packing.tokens, device=self.model.device)
        positions = torch.as_tensor(packing.positions, device=self.model.device)
        return Batch(build_inputs(tokens, positions, self.build_attention(packing)), packing.slots)

    def build_attention(self, packing: Packing) -> AttentionFunction:
        if not self.use_flash:
            return TiledAttention(packing, self.model.device, self.model.dtype)
        token_count = len(packing.tokens)
        has_short_branches = MIN_TREE_KERNEL_TOKENS <= token_count < 256 * len(packing.slots)
        is_supported = get_head_dim(self.model) in (64, 128) and not torch.is_grad_enabled()
        if has_short_branches and is_supported and has_triton():
            from .tree_kernel import TreeAttention

            return TreeAttention(packing, self.model.device)
        return FlashAttention(packing, self.model.device)

    def generate_tokens(self, state: GenerationState, limit: int, on_step: Callable[[], None]) -> None:
        """Prefill the prompts, `limit` tokens at a time, then decode all the sequences together."""
        prompts = [np.asarray(request.tokens, dtype=np.int64) for request in state.requests]
        capacity = max(len(request.tokens) + request.max_tokens for request in state.requests)
        cache = KeyValueCache(list(map(len, prompts)), capacity, self.model.device, self.use_flash)

        def run_prefill(rows: list[int]) -> Tensor:
            batch = self.build_batch([prompts[row] for row in rows])
            attention = batch.inputs["packed"]
            attention.attend = cache.wrap_prefill_attention(attention.attend, rows, batch.slots)
            last_slots = torch.as_tensor([slots[-1] for slots in batch.slots], device=self.model.device)
            return run_forward(self.model, batch, last_slots, logit_slots=last_slots)[1]

        tokens = torch.zeros(len(prompts), dtype=torch.long, device=self.model.device)
        queue = self.build_queue(prompts)
        for batch_rows, logits, _ in run_in_batches(queue, limit, run_prefill, state.names):
            tokens[batch_rows] = state.select_tokens(logits, batch_rows)
        rows = np.arange(len(prompts))
        on_step()
        while len(state.finished) < len(prompts):
            is_active = np.array([row not in state.finished for row in rows.tolist()])
            if is_active.mean() <= 7 / 8:  # Dropping rows copies the cache, so drop several at once.
                indices = np.flatnonzero(is_active)
                cache.select_rows(indices)
                rows, tokens, is_active = rows[indices], tokens[indices.tolist()], is_active[indices]
            output = self.model(**build_inputs(tokens, *cache.advance_rows(is_active)), use_cache=False)
            tokens = state.select_tokens(output.logits[0].to(tokens.device), rows.tolist())
            on_step()
