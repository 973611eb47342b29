"""The request and result types of `read`, `generate` and `train`. This module does not import torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

type Progress = Callable[[float, float], None]
"""A callback that receives (completed, total), in a unit that is proportional to time."""

# The files in a PEFT adapter's directory.
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


class EngineError(Exception):
    """A failure whose cause a user can act on."""


@dataclass(frozen=True)
class Read:
    """A request to read a sequence at `positions`, which may repeat.

    With one target per position, `log_probs[i]` is log P(targets[i] | tokens[:positions[i] + 1]).
    """

    tokens: Sequence[int]
    positions: Sequence[int]
    targets: Sequence[int] = ()
    name: str = ""


@dataclass(frozen=True)
class Reading:
    """The float32 result of a `Read`. `hidden` is [layers, positions, width], with 1 position for a mean."""

    hidden: np.ndarray | None
    log_probs: np.ndarray | None


@dataclass(frozen=True)
class Generate:
    """A request to continue a prompt: greedily at temperature 0, else by sampling the full vocabulary."""

    tokens: Sequence[int]
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    name: str = ""


@dataclass(frozen=True)
class Completion:
    """The generated tokens. They exclude the end token, but include a token that completed a stop string."""

    tokens: list[int]
    finish: Literal["end", "stop", "length"]


@dataclass(frozen=True)
class Example:
    """A training row, with loss on `tokens[loss_from:]`. Token 0 is never predicted, so 0 is treated as 1."""

    tokens: Sequence[int]
    loss_from: int
    name: str = ""


@dataclass(frozen=True)
class Training:
    """Settings for LoRA on every linear layer of the blocks, trained by AdamW without weight decay.

    The learning rate rises over the `warmup` fraction of the steps, then decays linearly. The field names and
    their order are hashed into fingerprints.
    """

    rank: int
    alpha: float
    rslora: bool
    learning_rate: float
    batch_size: int
    epochs: int
    warmup: float
    seed: int
