"""Reading hidden states and log-probabilities at the requested positions of one batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from .batches import Batch, run_forward
from .budget import get_chunk_size
from .calls import Read, Reading
from .checks import check_finite


def read_batch(
    model: PreTrainedModel,
    batch: Batch,
    requests: Sequence[Read],
    names: Sequence[str],
    layers: Sequence[int],
    mean: bool,
) -> list[Reading]:
    states, log_probs = read_tensors(model, batch, requests, layers)
    hidden: Sequence[np.ndarray | None] = [None] * len(requests)
    scores: Sequence[np.ndarray | None] = [None] * len(requests)
    if layers:
        stacked, counts = torch.stack(states).float(), [len(request.positions) for request in requests]
        if mean:
            stacked = torch.stack([part.mean(dim=1) for part in stacked.split(counts, dim=1)], dim=1)
            counts = [1] * len(requests)
        check_finite(np.repeat(names, counts).tolist(), stacked.isfinite().all(2).all(0).cpu().numpy())
        hidden = np.split(stacked.cpu().numpy(), np.cumsum(counts)[:-1], axis=1)
    if len(log_probs):
        values, counts = log_probs.cpu().numpy(), [len(request.targets) for request in requests]
        check_finite(np.repeat(names, counts).tolist(), np.isfinite(values))
        scores = [part if len(part) else None for part in np.split(values, np.cumsum(counts)[:-1])]
    return [Reading(*pair) for pair in zip(hidden, scores, strict=True)]


def read_top_tokens(
    model: PreTrainedModel, batch: Batch, requests: Sequence[Read], names: Sequence[str], count: int
) -> list[list[tuple[int, float]]]:
    unique_slots, inverse = np.unique([indices[-1] for indices in batch.slots], return_inverse=True)
    slots = torch.as_tensor(unique_slots, device=model.device)
    logits = run_forward(model, batch, slots, logit_slots=slots)[1]
    top_chunks = [chunk.float().log_softmax(-1).topk(count) for chunk in logits.split(get_chunk_size(logits))]
    log_probs, tokens = (torch.cat(parts).cpu().numpy()[inverse] for parts in zip(*top_chunks, strict=True))
    check_finite(names, np.isfinite(log_probs).all(axis=1))
    return [list(zip(*row, strict=True)) for row in zip(tokens.tolist(), log_probs.tolist(), strict=True)]


def read_tensors(
    model: PreTrainedModel, batch: Batch, requests: Sequence[Read], layers: Sequence[int] = ()
) -> tuple[list[Tensor], Tensor]:
    """Return each layer's states at all positions, and the log-probabilities of all targets, in order."""
    slots = [batch.slots[i][np.asarray(request.positions)] for i, request in enumerate(requests)]
    hidden_slots = torch.as_tensor(np.concatenate(slots), device=model.device)
    target_slots = [indices for indices, request in zip(slots, requests, strict=True) if len(request.targets)]
    if not target_slots:
        return run_forward(model, batch, hidden_slots, layers=layers)
    logit_slots, inverse, targets = (
        torch.as_tensor(array, dtype=torch.long, device=model.device)
        for array in (
            *np.unique(np.concatenate(target_slots), return_inverse=True),
            np.concatenate([request.targets for request in requests]),
        )
    )
    states, logits = run_forward(model, batch, hidden_slots, layers=layers, logit_slots=logit_slots)
    chunks = logits.split(get_chunk_size(logits))
    normalizers = torch.cat([chunk.float().logsumexp(dim=-1) for chunk in chunks])
    return states, logits[inverse, targets].float() - normalizers[inverse]
