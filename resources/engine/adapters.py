"""Merging a PEFT LoRA adapter into the weights, and restoring the base weights exactly."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from peft import LoraConfig, LoraModel, PeftConfig, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from .architecture import get_decoder_blocks, has_head
from .calls import ADAPTER_CONFIG, ADAPTER_WEIGHTS, EngineError

KEY_PREFIX = "base_model.model."
# Other initialisations (PiSSA, OLoRA, LoftQ) rewrite the base weights when the adapter is loaded.
SUPPORTED_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
# MonteCLoRA samples noise only in training, so its sampler's tensors do not affect inference.
TRAINING_ONLY_MODULE = ".lora_monteclora_sampler."


def hash_adapter(directory: Path) -> bytes:
    digests = []
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
        if not (directory / name).is_file():
            raise EngineError(f"The adapter {directory} has no {name}.")
        with (directory / name).open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)


class AdapterMerger:
    """Merges adapters. It saves the base weights, because subtracting an adapter does not undo rounding."""

    def __init__(self, model: PreTrainedModel, keep_on_device: bool) -> None:
        self.model, self.keep_on_device = model, keep_on_device
        # The value is None for a bias that the base model does not have.
        self.originals: dict[tuple[nn.Module, str], nn.Parameter | None] = {}

    def restore_base(self) -> None:
        while self.originals:
            (module, name), original = self.originals.popitem()
            if original is not None:
                original.data = original.data.to(getattr(module, name).device)
            setattr(module, name, original)

    @contextmanager
    def use_base_weights(self) -> Iterator[None]:
        """Swap the base weights in for the duration of the context."""
        self.swap_weights()
        try:
            yield
        finally:
            self.swap_weights()

    def swap_weights(self) -> None:
        for (module, name), inactive in self.originals.items():
            active = getattr(module, name)
            if active is not None and inactive is not None:
                active.data, inactive.data = active.data.to(inactive.device), inactive.data.to(active.device)
            setattr(module, name, inactive)
            self.originals[module, name] = active

    def merge_adapter(self, directory: Path) -> bool:
        """Merge the adapter in `directory`. Return whether it also changes blocks that are not loaded."""
        config, all_weights = read_adapter(directory)
        weights = {key: value for key, value in all_weights.items() if not self.is_unloaded_key(key)}
        if weights:
            with inject_lora(self.model, config, directory) as layers:
                load_adapter_weights(self.model, weights, directory)
                for index, layer in enumerate(layers):
                    self.merge_layer(layer, seed=index)
        return any(all_weights[key].any() for key in all_weights.keys() - weights.keys() if "lora_B" in key)

    def merge_layer(self, layer: LoraLayer, seed: int) -> None:
        module = layer.get_base_layer()
        if any(layer.lora_bias.values()) and module.bias is None:
            self.originals[module, "bias"] = None
            module.bias = nn.Parameter(module.weight.new_zeros(layer.out_features), requires_grad=False)
        originals = dict(module.named_parameters(recurse=False))
        for name, original in originals.items():
            self.originals.setdefault((module, name), original)
            # Create a new parameter, so that a tied embedding is not changed along with the head.
            setattr(module, name, nn.Parameter(original.to(torch.float32, copy=True), requires_grad=False))
        layer.merge()
        head = self.model.get_output_embeddings()
        for name, original in originals.items():
            merged = getattr(module, name)
            merged.data = round_stochastically(merged.data, original.dtype, seed)
            if not self.keep_on_device and isinstance(module, nn.Linear) and module is not head:
                original.data = original.data.cpu()

    def is_unloaded_key(self, key: str) -> bool:
        if has_head(self.model):
            return False
        blocks = get_decoder_blocks(self.model)
        prefix = next(name for name, module in self.model.named_modules() if module is blocks)
        match = re.match(rf"{re.escape(prefix)}\.(\d+)\.", key)
        return int(match[1]) >= len(blocks) if match else key.startswith("lm_head.")


def round_stochastically(exact: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
    """Round to `dtype` up or down at random, so that the expected result equals `exact`.

    Rounding to nearest erases any change below half an ulp, which is most of a lightly trained adapter.
    """
    nearest = exact.to(dtype)
    if dtype == exact.dtype:
        return nearest
    error = exact - nearest
    neighbor = torch.nextafter(nearest, torch.copysign(torch.full_like(nearest, torch.inf), error.to(dtype)))
    generator = torch.Generator(exact.device).manual_seed(seed)
    noise = torch.rand(exact.shape, generator=generator, device=exact.device)
    return torch.where(noise * (neighbor - nearest).abs() < error.abs(), neighbor, nearest)


def read_adapter(directory: Path) -> tuple[LoraConfig, dict[str, Tensor]]:
    try:
        config = PeftConfig.from_pretrained(str(directory))
        weights = load_file(directory / ADAPTER_WEIGHTS)
    except (ValueError, TypeError, KeyError, SafetensorError) as error:
        raise EngineError(f"Cannot read the adapter {directory}: {error}") from error
    if type(config) is not LoraConfig:
        raise EngineError(f"The adapter {directory} is not a LoRA adapter.")
    unsupported = {
        "modules_to_save": config.modules_to_save,
        "trainable_token_indices": config.trainable_token_indices,
        "layer_replication": config.layer_replication,
        "alora_invocation_tokens": config.alora_invocation_tokens,
        "bias": config.bias != "none",
        "init_lora_weights": config.init_lora_weights not in SUPPORTED_INITIALIZATIONS,
    }
    for setting, is_used in unsupported.items():
        if is_used:
            raise EngineError(
                f"The adapter {directory} sets `{setting}`, so it cannot be merged reversibly. "
                "Merge it with PEFT and load the merged model's directory."
            )
    weights = {key: value for key, value in weights.items() if TRAINING_ONLY_MODULE not in key}
    return config, {key.removeprefix(KEY_PREFIX): value for key, value in weights.items()}


@contextmanager
def inject_lora(model: PreTrainedModel, config: LoraConfig, directory: Path) -> Iterator[list[LoraLayer]]:
    """Insert PEFT's LoRA layers temporarily, so that PEFT interprets every setting of `config`."""
    children = [(module, *child) for module in model.modules() for child in module.named_children()]
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", message=".*(tie_word_embeddings|fan_in_fan_out|lora_bias)")
            LoraModel(model, config, "default", low_cpu_mem_usage=True)
        yield [module for module in model.modules() if isinstance(module, LoraLayer)]
    except (ValueError, NotImplementedError) as error:
        raise EngineError(f"The adapter {directory} is incompatible with this model: {error}") from error
    finally:
        for parent, name, child in children:
            setattr(parent, name, child)
        vars(model).pop("peft_config", None)


def load_adapter_weights(model: PreTrainedModel, weights: dict[str, Tensor], directory: Path) -> None:
    expected = get_peft_model_state_dict(model, save_embedding_layers=False)
    for key in sorted(weights.keys() | expected.keys()):
        if key not in expected:
            raise EngineError(f"The adapter {directory} has the unexpected key {key}.")
        if key not in weights:
            raise EngineError(f"The adapter {directory} is missing the key {key}.")
        if weights[key].shape != expected[key].shape:
            raise EngineError(
                f"The adapter {directory} has {key} with the shape {list(weights[key].shape)}, "
                f"but this model expects {list(expected[key].shape)}."
            )
    float_weights = {key: value.float() for key, value in weights.items()}
    set_peft_model_state_dict(model, float_weights, low_cpu_mem_usage=True)
    for name, weight in model.named_parameters():
        if "lora_" in name:
            weight.data = weight.data.float()
