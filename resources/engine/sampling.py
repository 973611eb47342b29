"""Token selection and criteria criteria for a batch of generation requests."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .budget import get_chunk_size
from .calls import Completion, Generate
from .checks import check_finite


@dataclass(frozen=True)
class StoppingCriteria:
    """The end tokens and stop strings that finish a completion before `max_tokens`."""

    end_tokens: frozenset[int]
    stop_strings: Sequence[str]
    decode: Callable[[Sequence[int]], str] | None

    def has_stop_string(self, tokens: list[int]) -> bool:
        if not self.stop_strings or self.decode is None:
            return False
        # A token is at least one byte. The margin is for decoders that strip the start of a text.
        window = 8 + max(len(string.encode()) for string in self.stop_strings)
        tail = self.decode(tokens[-window:])
        return any(string in tail and string in self.decode(tokens) for string in self.stop_strings)


class GenerationState:
    """The tokens generated so far for one batch, and its finished completions."""

    def __init__(
        self, requests: Sequence[Generate], names: Sequence[str], criteria: StoppingCriteria
    ) -> None:
        self.requests, self.names, self.criteria = requests, names, criteria
        self.tokens: list[list[int]] = [[] for _ in requests]
        self.finished: dict[int, Completion] = {}
        self.generators = {
            row: np.random.default_rng(request.seed % 2**128)
            for row, request in enumerate(requests)
            if request.temperature > 0
        }

    def select_tokens(self, logits: Tensor, rows: Sequence[int]) -> Tensor:
        """Select the next token of `rows[i]` from `logits[i]`. Tokens of finished rows are not recorded."""
        indices = [index for index, row in enumerate(rows) if row in self.generators]
        max_logits, next_tokens = logits.max(dim=-1)
        if indices:
            temperatures = [self.requests[rows[index]].temperature for index in indices]
            generators = [self.generators[rows[index]] for index in indices]
            next_tokens[indices] = sample_tokens(logits, indices, temperatures, generators)
        is_finite = max_logits.isfinite().cpu().numpy()
        if not is_finite.all():
            check_finite([self.names[row] for row in rows], is_finite)
        for row, token in zip(rows, next_tokens.tolist(), strict=True):
            if row not in self.finished:
                self.append_token(row, token)
        return next_tokens

    def count_completed_tokens(self) -> int:
        """Count the generated tokens for progress reporting. A finished row counts as its `max_tokens`."""
        return sum(
            request.max_tokens if row in self.finished else len(self.tokens[row])
            for row, request in enumerate(self.requests)
        )

    def append_token(self, row: int, token: int) -> None:
        tokens = self.tokens[row]
        if token in self.criteria.end_tokens:
            self.finished[row] = Completion(tokens, "end")
            return
        tokens.append(token)
        if self.criteria.has_stop_string(tokens):
            self.finished[row] = Completion(tokens, "stop")
        elif len(tokens) == self.requests[row].max_tokens:
            self.finished[row] = Completion(tokens, "length")


def sample_tokens(
    logits: Tensor,
    indices: Sequence[int],
    temperatures: Sequence[float],
    generators: Sequence[np.random.Generator],
) -> Tensor:
    """Sample from softmax(logits / temperature) for each row in `indices`, with that row's generator.

    Gumbel-max selects one of sqrt(V) groups of tokens by total probability, then a token in that group. This
    is exact, needs 2 sqrt(V) random numbers, and is less sensitive to rounding than a cumulative sum.
    """
    vocab_size = logits.shape[1]
    size = math.isqrt(vocab_size - 1) + 1  # Both the number of groups and the tokens per group.
    # Draw the noise first, while the GPU is still computing the logits.
    noise = np.stack([rng.standard_exponential((2, size), dtype=np.float32) for rng in generators])
    gumbel = -torch.from_numpy(noise).to(logits.device).clamp_min(1e-30).log()
    index, divisors = torch.tensor(indices, device=logits.device), gumbel.new_tensor(temperatures)[:, None]
    tokens = []
    for chunk in torch.arange(len(indices), device=logits.device).split(get_chunk_size(logits)):
        scores = gumbel.new_empty(len(chunk), size * size)
        scores[:, vocab_size:] = -math.inf
        torch.div(logits.index_select(0, index[chunk]), divisors[chunk], out=scores[:, :vocab_size])
        groups = scores.view(-1, size, size)
        group = (groups.logsumexp(dim=-1) + gumbel[chunk, 0]).argmax(dim=-1)
        offset = (groups[chunk - chunk[0], group] + gumbel[chunk, 1]).argmax(dim=-1)
        tokens.append(group * size + offset)
    return torch.cat(tokens)
