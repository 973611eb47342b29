"""Training a LoRA adapter on every linear layer of the blocks, and saving it in PEFT's format."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from .adapters import KEY_PREFIX
from .architecture import get_decoder_blocks
from .batches import run_in_batches
from .calls import ADAPTER_CONFIG, ADAPTER_WEIGHTS, EngineError, Example, Read, Training
from .checks import get_request_names
from .packed import PackedPath
from .padded import PaddedPath
from .reading import read_tensors

type ExecutionPath = PackedPath | PaddedPath


def split_into_steps(row_count: int, settings: Training) -> list[np.ndarray]:
    """Return the row indices of each step. The rows are reshuffled in each epoch."""
    rng = np.random.default_rng(settings.seed % 2**64)
    splits = range(settings.batch_size, row_count, settings.batch_size)
    return [step for _ in range(settings.epochs) for step in np.split(rng.permutation(row_count), splits)]


def compute_lr_factor(step: int, step_count: int, warmup: float) -> float:
    """Follow transformers' linear schedule, whose warm-up starts at 0. The last step is never warm-up."""
    warmup_steps = min(math.ceil(warmup * step_count), step_count - 1)
    return step / warmup_steps if step < warmup_steps else (step_count - step) / (step_count - warmup_steps)


def convert_to_read(example: Example, name: str) -> Read:
    start = max(example.loss_from, 1)
    return Read(example.tokens, range(start - 1, len(example.tokens) - 1), example.tokens[start:], name)


def optimize_weights(
    path: ExecutionPath,
    weights: list[nn.Parameter],
    examples: Sequence[Example],
    settings: Training,
    limit: int,
) -> Iterator[float]:
    """Train `weights`, yielding each step's loss. Splitting a step into batches preserves its gradient."""
    rows = list(map(convert_to_read, examples, get_request_names(examples)))
    steps = split_into_steps(len(rows), settings)
    optimizer = torch.optim.AdamW(weights, lr=settings.learning_rate, weight_decay=0.0, fused=True)
    for index, step in enumerate(steps):
        loss = set_gradients(path, weights, [rows[row] for row in step], limit)
        if not math.isfinite(loss):
            raise EngineError(f"The loss is not finite at step {index + 1}. Lower `learning_rate`.")
        lr_factor = compute_lr_factor(index, len(steps), settings.warmup)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * lr_factor
        optimizer.step()
        yield loss


def set_gradients(
    path: ExecutionPath, weights: list[nn.Parameter], rows: Sequence[Read], limit: int
) -> float:
    """Set each `weight.grad` to the gradient of the mean loss over the targets, and return that loss."""
    sequences = [np.array(row.tokens[:-1], dtype=np.int64) for row in rows]
    target_count = sum(len(row.targets) for row in rows)

    def compute_gradients(indices: list[int]) -> tuple[Tensor, Sequence[Tensor]]:
        batch = path.build_batch([sequences[index] for index in indices])
        loss = -read_tensors(path.model, batch, [rows[index] for index in indices])[1].sum() / target_count
        # backward() would leave a partial gradient in `weight.grad` after an out-of-memory error.
        return loss.detach(), torch.autograd.grad(loss, weights, materialize_grads=True)

    for weight in weights:
        weight.grad = None
    total_loss = 0.0
    queue, names = path.build_queue(sequences), [row.name for row in rows]
    for _, (loss, gradients), _ in run_in_batches(queue, limit, compute_gradients, names):
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.contiguous() if weight.grad is None else weight.grad + gradient
        total_loss += loss.item()
    return total_loss


class LoraLinear(nn.Module):
    """A LoRA layer with PEFT's arithmetic and initialisation, but no float32 copy of inputs and outputs."""

    def __init__(self, base: nn.Linear | Conv1D, settings: Training, generator: torch.Generator) -> None:
        super().__init__()
        fan_out, fan_in = base.weight.T.shape if isinstance(base, Conv1D) else base.weight.shape
        down = torch.empty(settings.rank, fan_in).uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=generator)
        self.base = base
        self.down = nn.Parameter(down.to(base.weight.device))
        self.up = nn.Parameter(torch.zeros(fan_out, settings.rank, device=base.weight.device))
        self.scale = settings.alpha / (math.sqrt(settings.rank) if settings.rslora else settings.rank)

    @property
    def weight(self) -> Tensor:
        raise EngineError("This architecture reads linear weights directly, which would bypass LoRA.")

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(0, -2)
        low_rank = flat @ self.down.to(flat.dtype).T
        outputs = self.base(flat).addmm_(low_rank, self.up.to(flat.dtype).T, alpha=self.scale)
        return outputs.unflatten(0, inputs.shape[:-1])


@contextmanager
def attach_new_adapter(model: PreTrainedModel, settings: Training) -> Iterator[dict[str, LoraLinear]]:
    generator = torch.Generator().manual_seed(settings.seed % 2**64)
    block_modules = set(get_decoder_blocks(model).modules())
    layers = {
        name: LoraLinear(module, settings, generator)
        for name, module in model.named_modules()
        if module in block_modules and isinstance(module, nn.Linear | Conv1D)
    }
    try:
        for name, layer in layers.items():
            model.set_submodule(name, layer)
        yield layers
    finally:
        for name, layer in layers.items():
            model.set_submodule(name, layer.base)


def save_adapter(layers: dict[str, LoraLinear], settings: Training, directory: Path) -> None:
    # PEFT's `save_pretrained` records the base model's path, and lists the modules in no fixed order.
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": settings.rank,
        "lora_alpha": settings.alpha,
        "use_rslora": settings.rslora,
        "fan_in_fan_out": any(isinstance(layer.base, Conv1D) for layer in layers.values()),
        "target_modules": list(layers),
    }
    weights = {
        f"{KEY_PREFIX}{name}.{matrix_name}.weight": weight.detach().cpu()
        for name, layer in layers.items()
        for matrix_name, weight in (("lora_A", layer.down), ("lora_B", layer.up))
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    save_file(weights, directory / ADAPTER_WEIGHTS, metadata={"format": "pt"})
