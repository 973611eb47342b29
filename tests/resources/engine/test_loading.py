import gc
import json
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import build_tiny_model
from transformers import AutoModelForCausalLM

from personascope.resources.engine import loading
from personascope.resources.engine.calls import EngineError, Example, Generate, Read, Training
from personascope.resources.engine.devices import GIB, get_default_device, get_default_dtype
from personascope.resources.engine.engine import Engine


@pytest.fixture
def model_directory(tmp_path):
    build_tiny_model("qwen3").save_pretrained(tmp_path)
    return tmp_path


def remove_weights(model_directory, key_substring):
    weights = load_file(model_directory / "model.safetensors")
    remaining = {key: value for key, value in weights.items() if key_substring not in key}
    save_file(remaining, model_directory / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize("architecture", ["qwen3", "gemma3_text", "gpt2", "mixtral", "lfm2"])
@pytest.mark.parametrize("blocks", [0, 2, 4])
def test_truncated_model_matches_the_full_model(architecture, blocks, device, tmp_path, load_engine):
    model, requests = build_tiny_model(architecture), [Read([1, 2, 3], [0, 2])]
    model.save_pretrained(tmp_path)
    (reading,) = load_engine(tmp_path, blocks=blocks, device=device).read(requests, layers=[blocks])
    np.testing.assert_allclose(
        reading.hidden, Engine(model).read(requests, layers=[blocks])[0].hidden, atol=1e-4
    )


def test_later_blocks_are_never_loaded(model_directory, load_engine):
    remove_weights(model_directory, "layers.2.")
    engine = load_engine(model_directory, blocks=2)
    assert not [name for name in engine.model.state_dict() if "layers.3" in name or "lm_head" in name]
    with pytest.raises(EngineError, match="Layer 3 is out of range"):
        engine.read([Read([1], [0])], layers=[3])
    with pytest.raises(EngineError, match="only 2 blocks are loaded"):
        engine.read([Read([1], [0], [1])])
    with pytest.raises(EngineError, match="only 2 blocks are loaded"):
        engine.generate([Generate([1], 1)])


def test_a_missing_weight_is_an_error(model_directory, load_engine):
    remove_weights(model_directory, "layers.2.mlp.up_proj")
    with pytest.raises(EngineError, match=r"layers\.2\.mlp\.up_proj"):
        load_engine(model_directory)


def test_a_weight_of_the_wrong_shape_is_an_error(model_directory, load_engine):
    config = json.loads((model_directory / "config.json").read_text())
    (model_directory / "config.json").write_text(json.dumps({**config, "intermediate_size": 48}))
    with pytest.raises(EngineError, match="mismatched weights"):
        load_engine(model_directory)


def test_pickled_weights_are_rejected(model_directory, load_engine):
    torch.save(load_file(model_directory / "model.safetensors"), model_directory / "pytorch_model.bin")
    (model_directory / "model.safetensors").unlink()
    with pytest.raises(EngineError, match="safetensors"):
        load_engine(model_directory)


def test_custom_model_code_is_rejected(model_directory, load_engine):
    (model_directory / "config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    )
    (model_directory / "custom.py").write_text("raise SystemExit('ran')")
    with pytest.raises(EngineError, match="custom code"):
        load_engine(model_directory)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": 5}, "Layer 5 is out of range"),
        ({"dtype": "int8"}, "int8"),
        ({"device": "gpu"}, "not a device"),
        ({"device": "cuda:99"}, "no device"),
        ({"memory_gb": 1e-5}, "`memory_gb` is 1e-05"),
    ],
)
def test_invalid_option_raises(options, message, model_directory, load_engine):
    with pytest.raises(EngineError, match=message):
        load_engine(model_directory, **options)


def test_weights_are_sharded_only_when_one_gpu_is_too_small(monkeypatch):
    monkeypatch.setattr(loading, "get_free_bytes", lambda device: 80 * GIB)
    gpus = [torch.device("cuda", index) for index in range(2)]
    assert loading.plan_placement("m", 60 * GIB, gpus, None) == {"device_map": {"": gpus[0]}}
    sharded = loading.plan_placement("m", 130 * GIB, gpus, None)
    assert sharded == {"device_map": "balanced", "max_memory": {0: 72 * GIB, 1: 72 * GIB}}
    with pytest.raises(EngineError, match="only 144"):
        loading.plan_placement("m", 150 * GIB, gpus, None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_model_on_two_devices_matches_one_device(model_directory, sequences, load_engine, relative_error):
    """One GPU and the CPU simulate two GPUs, because accelerate moves block inputs in the same way."""
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    model = AutoModelForCausalLM.from_pretrained(model_directory).cuda()
    for name, module in [*enumerate(model.model.layers), ("norm", model.model.norm), ("head", model.lm_head)]:
        add_hook_to_module(
            module, AlignDevicesHook("cuda:0" if name in (0, 1) else "cpu", place_submodules=True)
        )
    assert {weight.device.type for weight in model.parameters()} == {"cuda", "cpu"}
    results = []
    for engine in (Engine(model), load_engine(model_directory)):
        settings = Training(4, 8, True, 1e-3, 8, 1, 0, 0)
        losses = engine.train(
            [Example(tokens, 1) for tokens in sequences], settings, model_directory / "adapter"
        )
        engine.use_adapter(model_directory / "adapter")
        (reading,) = engine.read([Read(sequences[0], [1], [2])], layers=[1, 4])
        completions = engine.generate([Generate(tokens, 2 + len(tokens) % 5) for tokens in sequences])
        results.append(
            [losses, reading.hidden, reading.log_probs, *(completion.tokens for completion in completions)]
        )
    assert max(relative_error([actual], [expected]) for actual, expected in zip(*results, strict=True)) < 1e-3


def test_close_frees_the_weights(model_directory, load_engine):
    engine = load_engine(model_directory)
    engine.read([Read([1], [0], [1])])
    weight = weakref.ref(engine.model.lm_head.weight)
    gc.collect()
    assert weight() is not None
    engine.close()
    assert weight() is None


def test_the_default_device_runs_its_default_dtype(model_directory, load_engine):
    engine = load_engine(
        model_directory, device=get_default_device(), dtype=get_default_dtype(get_default_device())
    )
    assert len(engine.generate([Generate([1, 2], 3)])[0].tokens) == 3
    assert get_default_dtype("cpu") == get_default_dtype("mps") == "float32"
