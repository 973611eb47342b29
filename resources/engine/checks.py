"""Validation of requests and outputs. Each error names the request that caused it."""

import math
from array import array
from collections.abc import Sequence

import numpy as np
from transformers import PreTrainedModel

from .architecture import get_context_length, get_decoder_blocks, get_vocab_size, has_head
from .calls import EngineError, Example, Generate, Read, Training

type Request = Read | Generate | Example


def get_request_names(requests: Sequence[Request]) -> list[str]:
    return [f"'{request.name}'" if request.name else f"request {i}" for i, request in enumerate(requests)]


def validate_reads(model: PreTrainedModel, requests: Sequence[Read], layers: Sequence[int]) -> None:
    depth = len(get_decoder_blocks(model))
    for layer in layers:
        if not 0 <= layer <= depth:
            raise EngineError(f"Layer {layer} is out of range: the loaded model has layers 0 to {depth}.")
    if any(len(request.targets) for request in requests):
        require_head(model, "read log-probabilities")
    vocab_size = get_vocab_size(model)
    for name, request in zip(get_request_names(requests), requests, strict=True):
        validate_range(name, "position", request.positions, len(request.tokens))
        if len(request.targets):
            validate_range(name, "target", request.targets, vocab_size)
            if len(request.targets) != len(request.positions):
                raise EngineError(f"{name} needs one target for each of {len(request.positions)} positions.")
        elif not layers:
            raise EngineError(f"{name} has no `targets` and `layers` is empty, so there is nothing to read.")


def validate_generations(model: PreTrainedModel, requests: Sequence[Generate]) -> None:
    require_head(model, "generate")
    validate_tokens(model, requests)
    max_length = get_context_length(model.config)
    for name, request in zip(get_request_names(requests), requests, strict=True):
        if request.max_tokens < 1 or not 0 <= request.temperature < math.inf:
            raise EngineError(f"{name} needs `max_tokens` >= 1 and a finite `temperature` >= 0.")
        if max_length and len(request.tokens) + request.max_tokens > max_length:
            raise EngineError(
                f"{name} has {len(request.tokens)} tokens and `max_tokens` is {request.max_tokens}, "
                f"but the context length is {max_length}."
            )


def validate_training(model: PreTrainedModel, examples: Sequence[Example], settings: Training) -> None:
    require_head(model, "train")
    if not examples:
        raise EngineError("There are no examples to train on.")
    for setting in ("rank", "alpha", "learning_rate", "batch_size", "epochs"):
        if not getattr(settings, setting) > 0:
            raise EngineError(f"The training setting `{setting}` must be greater than 0.")
    if not 0 <= settings.warmup <= 1:
        raise EngineError("The training setting `warmup` must be a fraction from 0 to 1.")
    validate_tokens(model, examples)
    for name, example in zip(get_request_names(examples), examples, strict=True):
        if example.loss_from < 0 or max(example.loss_from, 1) >= len(example.tokens):
            raise EngineError(f"{name} has no token with loss, as `loss_from` is {example.loss_from}.")


def require_head(model: PreTrainedModel, action: str) -> None:
    if not has_head(model):
        raise EngineError(f"Cannot {action}: only {len(get_decoder_blocks(model))} blocks are loaded.")


def validate_tokens(model: PreTrainedModel, requests: Sequence[Request]) -> list[np.ndarray]:
    """Validate the length and token ids of each request, and return its tokens as an array."""
    max_length, vocab_size, sequences = get_context_length(model.config), get_vocab_size(model), []
    for name, request in zip(get_request_names(requests), requests, strict=True):
        if max_length and len(request.tokens) > max_length:
            raise EngineError(
                f"{name} has {len(request.tokens)} tokens, but the context length is {max_length}."
            )
        tokens = np.frombuffer(array("q", request.tokens), dtype=np.int64)  # Faster than np.array.
        if not len(tokens) or tokens.view(np.uint64).max() >= vocab_size:
            validate_range(name, "token", request.tokens, vocab_size)
        sequences.append(tokens)
    return sequences


def validate_range(name: str, kind: str, values: Sequence[int], stop: int) -> None:
    if not len(values):
        raise EngineError(f"{name} has no {kind}s.")
    for value in (min(values), max(values)):
        if not 0 <= value < stop:
            raise EngineError(f"{name} has the {kind} {value}, outside 0 to {stop - 1}.")


def check_finite(names: Sequence[str], is_finite: np.ndarray) -> None:
    if not is_finite.all():
        raise EngineError(
            f"The model returned non-finite values for {names[int(is_finite.argmin())]}. "
            "float16 overflows easily: use bfloat16 or float32, and check the weights and the adapter."
        )
