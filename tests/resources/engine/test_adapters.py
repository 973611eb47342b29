import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from tiny_models import build_tiny_model

from personascope.resources.engine.adapters import AdapterMerger, round_stochastically
from personascope.resources.engine.architecture import count_weight_bytes
from personascope.resources.engine.calls import EngineError, Read
from personascope.resources.engine.devices import GIB
from personascope.resources.engine.engine import Engine

TOKENS = list(range(3, 200, 3))
REQUEST = Read(TOKENS, range(len(TOKENS)), TOKENS[::-1])
WEIGHTS_FILE = "adapter_model.safetensors"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def save_adapter(directory, model=None, *, seed=0, std=0.05, **settings):
    """Save a random adapter with PEFT, and return the PEFT model that has it."""
    torch.manual_seed(seed)
    config = LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear", **settings})
    adapted = get_peft_model(model or build_tiny_model("llama"), config).eval()
    for name, weight in adapted.named_parameters():
        if "lora_B" in name or "lora_embedding_A" in name or ("lora_A" in name and not weight.any()):
            weight.data.normal_(std=std)
    adapted.save_pretrained(directory, save_embedding_layers=False)
    return adapted


def read_log_probs(engine):
    return engine.read([REQUEST])[0].log_probs


@torch.no_grad()
def compute_reference_log_probs(model):
    logits = model(torch.tensor([TOKENS])).logits[0].float()
    return logits.log_softmax(-1)[range(len(TOKENS)), REQUEST.targets].numpy()


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"up_proj": 3}}),
        ("llama", {"use_dora": True}),
        ("qwen2", {"target_modules": ["q_proj"], "lora_bias": True}),
        ("llama", {"lora_bias": True}),
        ("llama", {"init_lora_weights": "mica"}),
        ("llama", {"init_lora_weights": "nora"}),
        ("llama", {"monteclora_config": {"num_samples": 2}}),
        ("gpt2", {}),
        ("gemma", {"target_modules": ["lm_head"]}),
        ("llama", {"target_modules": ["embed_tokens"]}),
        ("gemma", {"target_modules": ["embed_tokens"]}),
        (
            "mixtral",
            {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
        ),
    ],
)
def test_merged_adapter_matches_unmerged_peft(architecture, settings, tmp_path, relative_error):
    if "monteclora_config" in settings and not hasattr(LoraConfig, "monteclora_config"):
        pytest.skip("this version of PEFT has no MonteCLoRA")
    expected = compute_reference_log_probs(save_adapter(tmp_path, build_tiny_model(architecture), **settings))
    engine = Engine(build_tiny_model(architecture))
    base = read_log_probs(engine)
    engine.use_adapter(tmp_path)
    assert (
        relative_error([read_log_probs(engine)], [expected])
        < 1e-5
        < 1e-3
        < relative_error([base], [expected])
    )
    engine.use_adapter(None)
    assert np.array_equal(read_log_probs(engine), base)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_low_memory", [False, True])
def test_switching_back_to_an_adapter_is_bitwise_identical(dtype, is_low_memory, device, tmp_path):
    """With the small `memory_gb`, the base weights of a GPU model are offloaded to host memory."""
    for seed, name in enumerate("ab"):
        save_adapter(tmp_path / name, seed=seed, target_modules=[["q_proj", "up_proj"], "all-linear"][seed])
    model = build_tiny_model("llama", dtype=dtype).to(device)
    engine, results = (
        Engine(model, memory_gb=3 * count_weight_bytes(model) / GIB if is_low_memory else None),
        [],
    )
    for directory in (None, tmp_path / "a", tmp_path / "b", tmp_path / "a", None):
        engine.use_adapter(folder=directory)
        results.append(read_log_probs(engine).tobytes())
    assert results == results[::-1] and len(set(results)) == 3


def test_adapter_is_identified_by_content_hash(tmp_path, monkeypatch):
    engine = Engine(build_tiny_model("llama"))
    save_adapter(tmp_path)
    engine.use_adapter(tmp_path)
    first = read_log_probs(engine)
    save_adapter(tmp_path, seed=1)
    engine.use_adapter(tmp_path)
    assert not np.array_equal(read_log_probs(engine), first)
    monkeypatch.setattr(
        AdapterMerger, "merge_adapter", lambda *_: pytest.fail("merged the active adapter again")
    )
    engine.use_adapter(tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("change", [1e-5, -1e-5, 0.0])
def test_stochastic_rounding_preserves_a_change_below_one_ulp(dtype, change, device):
    exact = torch.full((1000, 1000), -0.25 + change, device=device)
    assert (exact.to(dtype) == -0.25).all()
    mean_change = (round_stochastically(exact, dtype, seed=0).double() + 0.25).mean().item()
    assert mean_change == pytest.approx(change, rel=0.05)


def test_bfloat16_merge_preserves_a_small_adapter(tmp_path):
    def build_bfloat16_model():
        return build_tiny_model("llama", dtype=torch.bfloat16, hidden_size=256, intermediate_size=256)

    def get_weight_delta(model):
        return (
            model.model.layers[0].mlp.up_proj.weight.double()
            - build_bfloat16_model().model.layers[0].mlp.up_proj.weight
        ).ravel()

    adapted = save_adapter(tmp_path, build_bfloat16_model(), std=1e-4)
    expected = adapted.model.model.layers[0].mlp.up_proj.get_delta_weight("default").double().ravel()
    engine = Engine(build_bfloat16_model())
    engine.use_adapter(tmp_path)
    engine_ratio, peft_ratio = (
        (get_weight_delta(model) @ expected / (expected @ expected)).item()
        for model in (engine.model, adapted.merge_and_unload())
    )
    assert engine_ratio == pytest.approx(1, abs=0.1) and peft_ratio < 0.3


def edit_weights(directory, edit):
    weights = load_file(directory / WEIGHTS_FILE)
    edit(weights, sorted(weights)[0])
    save_file(weights, directory / WEIGHTS_FILE)


def update_config(directory, **settings):
    file = directory / "adapter_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **settings}))


@pytest.mark.parametrize(
    ("corrupt_adapter", "message"),
    [
        (lambda path: save_adapter(path, std=0), "has no effect"),
        (
            lambda path: edit_weights(
                path, lambda weights, key: weights.update({key.replace("mlp", "ffn"): weights.pop(key)})
            ),
            "ffn",
        ),
        (lambda path: edit_weights(path, lambda weights, key: weights.pop(key)), "is missing the key"),
        (
            lambda path: edit_weights(
                path, lambda weights, key: weights.update({key: weights[key][:2].clone()})
            ),
            "with the shape",
        ),
        (lambda path: edit_weights(path, lambda weights, key: weights[key].fill_(torch.nan)), "non-finite"),
        (lambda path: save_adapter(path, build_tiny_model("llama", num_hidden_layers=5)), "layers.4"),
        (lambda path: save_adapter(path, build_tiny_model("gpt2")), "is incompatible"),
        (lambda path: update_config(path, init_lora_weights="pissa"), "init_lora_weights"),
        (lambda path: update_config(path, modules_to_save=["lm_head"]), "modules_to_save"),
        (lambda path: (path / WEIGHTS_FILE).write_text("truncated"), "Cannot read"),
        (lambda path: (path / WEIGHTS_FILE).unlink(), f"has no {WEIGHTS_FILE}"),
    ],
)
def test_invalid_adapter_raises_and_restores_the_base(corrupt_adapter, message, tmp_path):
    engine = Engine(build_tiny_model("llama"))
    base, names = read_log_probs(engine), list(engine.model.state_dict())
    for seed, name in enumerate(("good", "bad")):
        save_adapter(tmp_path / name, seed=seed)
    engine.use_adapter(tmp_path / "good")
    corrupt_adapter(tmp_path / "bad")
    with pytest.raises(EngineError, match=message):
        engine.use_adapter(tmp_path / "bad")
    assert np.array_equal(read_log_probs(engine), base) and list(engine.model.state_dict()) == names


@pytest.mark.parametrize("settings", [{}, {"target_modules": ["q_proj"], "layers_to_transform": [3]}])
def test_adapter_loads_into_a_truncated_model(settings, tmp_path, load_engine):
    build_tiny_model("llama").save_pretrained(tmp_path / "base")
    save_adapter(tmp_path / "adapter", **settings)
    states = []
    for blocks in (None, 2):
        engine = load_engine(tmp_path / "base", blocks=blocks)
        engine.use_adapter(tmp_path / "adapter")
        states.append(engine.read([Read(TOKENS, [9])], layers=[2])[0].hidden)
    assert np.array_equal(*states)


def test_truncated_model_rejects_a_zero_adapter(tmp_path, load_engine):
    build_tiny_model("llama").save_pretrained(tmp_path / "base")
    save_adapter(tmp_path / "adapter", std=0)
    with pytest.raises(EngineError, match="has no effect"):
        load_engine(tmp_path / "base", blocks=2).use_adapter(tmp_path / "adapter")
