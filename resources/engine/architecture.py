"""Accessors for the modules and dimensions of a transformers causal language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from .calls import EngineError


def get_text_config(model: PreTrainedModel) -> Any:
    return model.config.get_text_config()


def get_decoder_blocks(model: PreTrainedModel) -> nn.ModuleList:
    depth = get_text_config(model).num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise EngineError(f"{type(model).__name__} has no list of {depth} blocks, so the engine cannot run it.")


def has_head(model: PreTrainedModel) -> bool:
    """Return whether the model has its output head, which a model loaded with fewer `blocks` does not."""
    return model.get_output_embeddings() is not None


def get_vocab_size(model: PreTrainedModel) -> int:
    return int(get_text_config(model).vocab_size)


def get_head_dim(model: PreTrainedModel) -> int:
    config = get_text_config(model)
    head_count = getattr(config, "num_attention_heads", 1)
    return getattr(config, "head_dim", None) or config.hidden_size // head_count


def get_context_length(model_config: PreTrainedConfig) -> int | None:
    config = model_config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Beyond this length LongRoPE changes the frequencies of the whole batch, short rows included.
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None)


def get_end_tokens(model: PreTrainedModel) -> set[int]:
    tokens = model.generation_config.eos_token_id
    if tokens is None:
        tokens = getattr(get_text_config(model), "eos_token_id", None)
    return {tokens} if isinstance(tokens, int) else set(tokens or ())


def count_weight_bytes(module: nn.Module) -> int:
    return sum(weight.nbytes for weight in module.parameters())


@contextmanager
def patch_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute `name` of `owner` to `value` for the duration of the context."""
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)
