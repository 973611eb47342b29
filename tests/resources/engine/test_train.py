import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file
from tiny_models import ARCHITECTURES, build_tiny_model
from transformers import MambaConfig, MambaForCausalLM, get_linear_schedule_with_warmup

from personascope.resources.engine.calls import EngineError, Example, Read, Training
from personascope.resources.engine.engine import Engine
from personascope.resources.engine.training import split_into_steps

SETTINGS = Training(
    rank=4, alpha=8, rslora=True, learning_rate=3e-3, batch_size=8, epochs=1, warmup=0, seed=0
)
WEIGHTS_FILE = "adapter_model.safetensors"


@pytest.fixture
def examples(sequences):
    return [Example(tokens, len(tokens) // 2) for tokens in sequences]


@pytest.fixture
def compute_gradients(monkeypatch, examples, tmp_path):
    """Return the losses and the second step's gradients. In the first step, half the gradients are zero."""

    def run_training(engine):
        gradients = []

        def record_step(optimizer):
            weights = optimizer.param_groups[0]["params"]
            gradients[:] = [weight.grad.cpu().numpy() for weight in weights]
            for weight in weights:  # Apply the same update on each path, independent of rounding.
                weight.data += 0.01 * torch.arange(weight.numel()).cos().view_as(weight).to(weight.device)

        monkeypatch.setattr(torch.optim.AdamW, "step", record_step)
        return engine.train(examples, replace(SETTINGS, batch_size=9), tmp_path), gradients

    return run_training


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_packed_loss_and_gradients_match_padded(
    architecture, device, compute_gradients, set_batch_tokens, relative_error
):
    model = build_tiny_model(architecture).to(device)
    set_batch_tokens(10_000)
    losses, gradients = compute_gradients(Engine(model))
    set_batch_tokens(1)
    padded_losses, padded_gradients = compute_gradients(Engine(model, packed=False))
    assert losses == pytest.approx(padded_losses, rel=1e-5)
    assert relative_error(gradients, padded_gradients) < 1e-5


def test_bfloat16_gradients_are_close_to_float32(device, compute_gradients, relative_error):
    bfloat16_model, float32_model = (
        build_tiny_model("qwen2", dtype=torch.bfloat16).to(device),
        build_tiny_model("qwen2").to(device),
    )
    float32_model.load_state_dict(bfloat16_model.state_dict())
    assert (
        relative_error(
            compute_gradients(Engine(bfloat16_model))[1],
            compute_gradients(Engine(float32_model, packed=False))[1],
        )
        < 0.05
    )


@pytest.mark.parametrize(("architecture", "rslora"), [("qwen2", True), ("gpt2", False)])
def test_training_equals_peft_with_transformers_loss_and_schedule(architecture, rslora, examples, tmp_path):
    settings = replace(SETTINGS, rslora=rslora, epochs=2, warmup=0.3)
    engine = Engine(build_tiny_model(architecture))
    losses = engine.train(examples, settings, tmp_path / "end")
    engine.train(examples[:1], replace(settings, learning_rate=1e-30), tmp_path / "start")

    model = PeftModel.from_pretrained(
        build_tiny_model(architecture), tmp_path / "start", is_trainable=True
    ).eval()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=settings.learning_rate, weight_decay=0)
    schedule, expected = get_linear_schedule_with_warmup(optimizer, 2, 6), []
    for step in split_into_steps(len(examples), settings):
        rows = [examples[row] for row in step]
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(row.tokens) for row in rows], True, -100)
        labels = tokens.where(
            torch.arange(tokens.shape[1]) >= torch.tensor([[row.loss_from] for row in rows]), -100
        )
        loss = model(tokens.clamp_min(0), labels=labels).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert losses == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(
        load_file(tmp_path / "end" / WEIGHTS_FILE), get_peft_model_state_dict(model), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("architecture", ["llama", "phi3", "mixtral", "qwen3_moe", "gpt2", "lfm2"])
def test_saved_adapter_reproduces_the_training_loss(architecture, device, examples, tmp_path):
    """With one batch per epoch, a one-epoch run makes the same update as step 1 of a two-epoch run."""
    engine, settings = Engine(build_tiny_model(architecture).to(device)), replace(SETTINGS, batch_size=99)
    before, after = engine.train(examples, replace(settings, epochs=2), tmp_path)
    engine.train(examples, settings, tmp_path)
    engine.use_adapter(tmp_path)
    reads = [
        Read(
            example.tokens,
            range(example.loss_from - 1, len(example.tokens) - 1),
            example.tokens[example.loss_from :],
        )
        for example in examples
    ]
    loss = -np.concatenate([reading.log_probs for reading in engine.read(reads)]).mean()
    assert loss == pytest.approx(after, rel=1e-4) and after < before - 0.05


def test_architecture_that_bypasses_lora_is_rejected(examples, tmp_path):
    model = MambaForCausalLM(MambaConfig(vocab_size=256, hidden_size=32, num_hidden_layers=2))
    with pytest.raises(EngineError, match="bypass LoRA"):
        Engine(model).train(examples[:1], SETTINGS, tmp_path)


def test_each_epoch_uses_each_row_once_in_a_new_order():
    steps = split_into_steps(10, replace(SETTINGS, batch_size=4, epochs=2))
    assert [len(step) for step in steps] == [4, 4, 2] * 2
    first, second = np.concatenate(steps).reshape(2, 10).tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(10))


def test_training_is_deterministic_and_independent_of_the_active_adapter(examples, tmp_path, load_engine):
    build_tiny_model("llama").save_pretrained(tmp_path / "base")
    engine, reads, state = load_engine(tmp_path / "base"), [Read([1, 2], [1], [3])], torch.get_rng_state()
    base = engine.read(reads)[0].log_probs
    engine.train(examples, SETTINGS, tmp_path / "a")
    engine.train(examples, replace(SETTINGS, seed=1), tmp_path / "other")
    engine.use_adapter(tmp_path / "other")
    adapted = engine.read(reads)[0].log_probs
    engine.train(examples, SETTINGS, tmp_path / "b")

    a, b, other = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in ("a", "b", "other")
    )
    assert a == b != other and a.keys() == {"adapter_config.json", WEIGHTS_FILE}
    assert not any(str(tmp_path).encode() in content for content in a.values())
    assert len(json.loads(a["adapter_config.json"])["target_modules"]) == 4 * 7
    assert engine.read(reads)[0].log_probs == adapted != base
    engine.use_adapter(None)
    assert engine.read(reads)[0].log_probs == base
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        ([], {}, "no examples"),
        ([Example([1, 2], 2, "empty")], {}, "'empty' has no token with loss"),
        ([Example([1] * 2049, 1, "long")], {}, "'long' has 2049 tokens"),
        ([Example([1, 2], 1)], {"rank": 0}, "rank"),
        ([Example([1, 2], 1)], {"warmup": 5}, "fraction from 0 to 1"),
        ([Example([1, 2], 1)], {"learning_rate": 1e30, "epochs": 5}, "not finite"),
    ],
)
def test_invalid_training_input_raises_and_writes_nothing(rows, changes, message, tmp_path):
    engine = Engine(build_tiny_model("llama"))
    names = list(engine.model.state_dict())
    with pytest.raises(EngineError, match=message):
        engine.train(rows, replace(SETTINGS, **changes), tmp_path)
    assert not list(tmp_path.iterdir()) and list(engine.model.state_dict()) == names
