"""Loading a model from a Hub id or a directory onto its devices."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from .architecture import count_weight_bytes
from .calls import EngineError
from .devices import GIB, get_free_bytes

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    source: str,
    revision: str | None,
    dtype: str,
    device: str,
    memory_gb: float | None,
    cache_dir: str | None,
    blocks: int | None,
) -> PreTrainedModel:
    if dtype not in DTYPES:
        raise EngineError(f"The dtype '{dtype}' is not one of {', '.join(DTYPES)}.")
    devices = resolve_devices(device)
    hub_options: dict[str, Any] = {"revision": revision, "cache_dir": cache_dir, "trust_remote_code": False}
    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    # transformers would log each weight of the dropped blocks as unexpected. Missing weights raise below.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(source, **hub_options)
        is_truncated = blocks is not None and truncate_config(config.get_text_config(), blocks, source)
        with torch.device("meta"):
            template = AutoModelForCausalLM.from_config(config, dtype=DTYPES[dtype], trust_remote_code=False)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source,
            config=config,
            dtype=DTYPES[dtype],
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **plan_placement(source, count_weight_bytes(template), devices, memory_gb),
            **hub_options,
        )
    except EngineError:
        raise
    # The exceptions of transformers, huggingface_hub and its HTTP clients have no common base class.
    except Exception as error:
        raise EngineError(f"Cannot load {source}: {error}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()
    model, loading_info = loaded
    missing = sorted([*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])])
    if missing:
        raise EngineError(f"{source} has {len(missing)} missing or mismatched weights, such as {missing[0]}.")
    if is_truncated:
        model.set_output_embeddings(None)
    return model


def truncate_config(config: Any, blocks: int, source: str) -> bool:
    """Truncate `config` to its first `blocks` blocks. Return whether any block was dropped."""
    depth = config.num_hidden_layers
    if not 0 <= blocks <= depth:
        raise EngineError(f"Layer {blocks} is out of range: {source} has layers 0 to {depth}.")
    block_count = max(blocks, 1)  # Layer 0 is read at the first block's input.
    config.num_hidden_layers = block_count
    for name, value in list(vars(config).items()):
        if name.endswith("layer_types") and value:
            setattr(config, name, value[:block_count])
    return block_count < depth


def resolve_devices(name: str) -> list[torch.device]:
    """Return the devices that `name` refers to. "cuda" without an index means every visible GPU."""
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise EngineError(f"'{name}' is not a device. Use cpu, cuda, cuda:N or mps.") from error
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= counts.get(device.type, 0):
        raise EngineError(f"This machine has no device '{name}' that torch can use.")
    return [torch.device("cuda", index) for index in range(counts["cuda"])] if name == "cuda" else [device]


def plan_placement(
    source: str, required_bytes: int, devices: Sequence[torch.device], memory_gb: float | None
) -> dict[str, Any]:
    """Return `from_pretrained` arguments: the first device if the weights fit on it, else all devices."""
    if memory_gb is not None and required_bytes >= memory_gb * GIB:
        raise EngineError(
            f"The weights of {source} take {required_bytes / GIB:.2f} GiB, but `memory_gb` is {memory_gb:g}."
        )
    if required_bytes < 0.9 * get_free_bytes(devices[0]):  # The other 10% is for batches.
        return {"device_map": {"": devices[0]}}
    max_memory = {device.index: int(0.9 * get_free_bytes(device)) for device in devices}
    if required_bytes >= sum(max_memory.values()):
        raise EngineError(
            f"The weights of {source} take {required_bytes / GIB:.2f} GiB, "
            f"but only {sum(max_memory.values()) / GIB:.2f} GiB is available on {devices[0].type}."
        )
    return {"device_map": "balanced", "max_memory": max_memory}
