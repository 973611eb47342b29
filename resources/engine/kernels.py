"""Faster `forward` implementations for the model's modules, installed for the duration of one call."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .architecture import get_decoder_blocks, get_text_config
from .devices import has_triton, is_ampere_or_newer

# Thresholds on the forward FLOPs of one call. Earlier calls do not count, because compiled kernels
# round differently and a repeated call must be bitwise identical.
MIN_FLOPS_TO_COMPILE = 1e15
MIN_TRAINING_FLOPS_TO_COMPILE = 3e16


class Kernels:
    """Assigns kernels to modules once, because traversing the modules takes longer than a small call."""

    def __init__(self, model: PreTrainedModel) -> None:
        # accelerate overrides `forward` on the modules that it dispatches, to move their inputs.
        modules = [module for module in model.modules() if "forward" not in vars(module)]
        blocks = get_decoder_blocks(model)
        self.eager = [MethodType(run_fused_norm, module) for module in modules if is_rms_norm(module)]
        if has_onednn(model):
            linear_layers = [module for module in modules if type(module) is nn.Linear]
            self.eager += [MethodType(run_onednn_linear, layer) for layer in linear_layers]
            for module in blocks.modules():
                if type(module) is nn.Linear:  # Column-major weights decode 1.5 times as fast.
                    module.weight.data = module.weight.data.T.contiguous().T
        # A mixture of experts is not compiled, because its shapes depend on the data.
        has_experts = hasattr(get_text_config(model), "num_experts_per_tok")
        can_compile = is_ampere_or_newer(model.device) and blocks[0] in modules and not has_experts
        self.compiled = [MethodType(run_compiled_block, block) for block in blocks if can_compile]
        self.flops_per_token = 2 * sum(weight.numel() for weight in blocks.parameters())

    @contextmanager
    def use_kernels(self, token_count: int, *, training: bool) -> Iterator[None]:
        """Install the kernels for a call that computes `token_count` tokens."""
        min_flops = MIN_TRAINING_FLOPS_TO_COMPILE if training else MIN_FLOPS_TO_COMPILE
        is_large = token_count * self.flops_per_token >= min_flops
        kernels = self.eager + (self.compiled if self.compiled and is_large and has_triton() else [])
        try:
            for kernel in kernels:
                vars(kernel.__self__)["forward"] = kernel
            yield
        finally:
            for kernel in kernels:
                vars(kernel.__self__).pop("forward", None)


def run_compiled_block(block: Any, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Run `block` with its element-wise operations fused. All blocks share one compilation."""
    forward = type(block).forward
    would_recompile = block.mlp._forward_hooks or hidden.requires_grad != torch.is_grad_enabled()
    # The last block has hooks, and the first has no input gradient in training. Each would recompile.
    if hidden.shape[1] >= 64 and not would_recompile:
        forward = compile_function(forward)
    return forward(block, hidden, *args, **kwargs)


@cache
def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)


def is_rms_norm(module: nn.Module) -> bool:
    """Return whether `module` is a standard RMSNorm. Gemma's, which adds 1 to its weight, is not."""
    return type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")


def run_fused_norm(norm: Any, hidden: Tensor) -> Tensor:
    return nn.functional.rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def has_onednn(model: PreTrainedModel) -> bool:
    return (
        model.device.type == "cpu"
        and model.dtype == torch.float32
        and platform.machine() in ("x86_64", "AMD64")
        and torch.backends.mkldnn.is_available()
    )


def run_onednn_linear(module: nn.Linear, inputs: Tensor) -> Tensor:
    """Run `module` with oneDNN. torch's float32 default, MKL, is under half as fast on AMD processors."""
    linear = FrozenLinear.apply if inputs.requires_grad else FrozenLinear.forward
    return linear(inputs, module.weight, module.bias)


class FrozenLinear(torch.autograd.Function):
    """A linear layer whose weights need no gradient."""

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return FrozenLinear.forward(gradient, ctx.saved_tensors[0].T, None), None, None
