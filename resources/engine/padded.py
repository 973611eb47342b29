"""The padded execution path, and the reference: padded batches through the model's own attention."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from .architecture import patch_attribute
from .batches import Batch, BatchQueue
from .sampling import GenerationState


class PaddedPath:
    name = "padded"

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    def build_queue(self, sequences: Sequence[np.ndarray]) -> BatchQueue:
        order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        lengths = np.array([len(sequences[index]) for index in order])

        def find_batch_end(start: int, limit: int) -> int:
            # End the batch before a row that would be more than about 20% padding.
            max_stop = int(np.searchsorted(-lengths, -(0.8 * lengths[start] - 16), side="right"))
            return min(max_stop, start + max(1, limit // int(lengths[start])))

        return BatchQueue(order, lengths, find_batch_end)

    def build_batch(self, sequences: Sequence[np.ndarray]) -> Batch:
        # Right padding follows every real token, so it changes no position and no recurrent state.
        inputs = self.pad_sequences(sequences, "right")
        width = inputs["input_ids"].shape[1]
        return Batch(inputs, [row * width + np.arange(len(tokens)) for row, tokens in enumerate(sequences)])

    def generate_tokens(self, state: GenerationState, limit: int, on_step: Callable[[], None]) -> None:
        """Use transformers' `generate` for the model's cache and positions. `state` selects every token."""
        rows = range(len(state.requests))

        def force_tokens(_: Tensor, logits: Tensor) -> Tensor:
            next_tokens = state.select_tokens(logits, rows)
            on_step()
            return torch.zeros_like(logits).scatter_(1, next_tokens[:, None], 1.0)

        def is_finished(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([row in state.finished for row in rows], device=tokens.device)

        max_tokens = max(request.max_tokens for request in state.requests)
        config = GenerationConfig(max_new_tokens=max_tokens, do_sample=False, pad_token_id=0, use_cache=True)
        # Options that `config` leaves unset, such as a repetition penalty, would default to the model's.
        with patch_attribute(self.model, "generation_config", config):
            self.model.generate(  # type: ignore[operator]
                **self.pad_sequences([np.asarray(request.tokens) for request in state.requests], "left"),
                logits_processor=LogitsProcessorList([force_tokens]),
                stopping_criteria=StoppingCriteriaList([is_finished]),
            )

    def pad_sequences(self, sequences: Sequence[np.ndarray], side: str) -> dict[str, Tensor]:
        rows = [torch.tensor(tokens, dtype=torch.long) for tokens in sequences]
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
        tokens = tokens.to(self.model.device)
        return {"input_ids": tokens.clamp_min(0), "attention_mask": (tokens >= 0).long()}
