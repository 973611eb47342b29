"""Batches, the forward pass over a batch, and the loop that shrinks batches on out-of-memory errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .architecture import get_decoder_blocks
from .calls import EngineError
from .devices import is_out_of_memory, release_cached_memory


@dataclass(frozen=True)
class Batch:
    """The model's inputs. Token p of sequence i is at index `slots[i][p]` of the flattened batch."""

    inputs: dict[str, Any]
    slots: list[np.ndarray]


@dataclass(frozen=True)
class BatchQueue:
    """Items in execution order. `find_batch_end(start, limit)` returns the stop index of a batch."""

    order: list[int]
    sizes: np.ndarray
    find_batch_end: Callable[[int, int], int]


class BatchOutOfMemoryError(EngineError, MemoryError):
    """One item does not fit. As a MemoryError, it makes an enclosing loop shrink its key-value cache."""


def run_in_batches[Result](
    queue: BatchQueue, limit: int, run_batch: Callable[[list[int]], Result], names: Sequence[str]
) -> Iterator[tuple[list[int], Result, float]]:
    """Yield each batch's item indices, the result of `run_batch`, and the completed fraction of the queue."""
    start, cumulative_sizes = 0, np.cumsum(queue.sizes)
    while start < len(queue.order):
        stop = queue.find_batch_end(start, limit)
        indices = queue.order[start:stop]
        try:
            result = run_batch(indices)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(indices) == 1:
                raise BatchOutOfMemoryError(
                    f"Out of memory on {names[indices[0]]}, even in a batch of one."
                ) from error
        else:
            yield indices, result, float(cumulative_sizes[stop - 1] / max(cumulative_sizes[-1], 1))
            start = stop
            continue
        # Outside the `except` block, the traceback and the tensors that it referenced have been freed.
        release_cached_memory()
        while queue.find_batch_end(start, limit) > (start + stop) // 2:
            limit //= 2


class EarlyExit(Exception):
    """Raised to end a forward pass after the last block that is needed."""


def run_forward(
    model: PreTrainedModel,
    batch: Batch,
    slots: Tensor,
    *,
    layers: Sequence[int] = (),
    logit_slots: Tensor | None = None,
) -> tuple[list[Tensor], Tensor]:
    """Return each layer's [slots, width] states, and the logits at `logit_slots`, a subset of `slots`.

    The logits come from the model's `forward`, because some models scale or cap the head's output.
    """
    states: dict[int, Tensor] = {}
    blocks, logits = get_decoder_blocks(model), torch.empty(0)

    def record_state(layer: int, hidden: Tensor) -> None:
        states[layer] = select_slots(hidden, slots).to(model.device)
        if logit_slots is None and layer == max(layers):
            raise EarlyExit

    def record_input(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        record_state(0, args[0] if args else kwargs["hidden_states"])

    def record_output(layer: int, _: nn.Module, __: object, output: Tensor | tuple[Tensor, ...]) -> None:
        record_state(layer, output if isinstance(output, Tensor) else output[0])

    def select_head_input(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        return select_slots(args[0], logit_slots)[None]

    with ExitStack() as hooks, suppress(EarlyExit):
        for layer in set(layers):
            if layer == 0:
                hook = blocks[0].register_forward_pre_hook(record_input, with_kwargs=True)
            else:
                hook = blocks[layer - 1].register_forward_hook(partial(record_output, layer))
            hooks.enter_context(hook)
        last_index = max(layers) - 1 if logit_slots is None else len(blocks) - 1
        if "packed" in batch.inputs and last_index >= 0:
            hooks.enter_context(restrict_mlp(slots, blocks[last_index].get_submodule("mlp")))
        if logit_slots is not None:
            hooks.enter_context(model.get_output_embeddings().register_forward_pre_hook(select_head_input))
        logits = model(**batch.inputs, use_cache=False).logits[0].to(model.device)
    return [states[layer] for layer in layers], logits


@contextmanager
def restrict_mlp(slots: Tensor, mlp: nn.Module) -> Iterator[None]:
    """Run the last block's `mlp` only at `slots`, because no later attention layer reads its output."""
    unique_slots, inputs = slots.unique(), []

    def gather_input(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        inputs.append(args[0])
        return select_slots(args[0], unique_slots)[None]

    def scatter_output(_: nn.Module, __: object, output: Tensor) -> Tensor:
        return torch.zeros_like(inputs.pop()).index_copy_(1, unique_slots.to(output.device), output)

    with mlp.register_forward_pre_hook(gather_input), mlp.register_forward_hook(scatter_output):
        yield


def select_slots(hidden: Tensor, slots: Tensor | None) -> Tensor:
    flat = hidden.flatten(0, 1)
    return flat if slots is None else flat.index_select(0, slots.to(flat.device))
