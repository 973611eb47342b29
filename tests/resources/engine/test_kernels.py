import numpy as np
import pytest
import torch
from tiny_models import build_tiny_model

from personascope.resources.engine import kernels, packed
from personascope.resources.engine.attention import TiledAttention
from personascope.resources.engine.calls import Example, Generate, Read, Training
from personascope.resources.engine.engine import Engine
from personascope.resources.engine.packing import pack_sequences

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("dtype", "head_dim", "key_heads"), [(torch.bfloat16, 128, 2), (torch.float16, 64, 6)]
)
def test_tree_kernel_matches_float32_masked_attention(dtype, head_dim, key_heads, sequences):
    from personascope.resources.engine.tree_kernel import TreeAttention

    device, generator = torch.device("cuda"), torch.Generator().manual_seed(0)
    for rows in (sequences, sorted(sequences), [[1]], [[1] * 64, [1] * 64 + [2] * 64]):
        packing = pack_sequences([np.array(tokens) for tokens in rows])
        states = [
            torch.randn(heads, len(packing.tokens), head_dim, generator=generator)
            .to(device, dtype)
            .transpose(0, 1)
            for heads in (6, key_heads, key_heads)
        ]
        expected = TiledAttention(packing, device, torch.float32)(
            0, *(state.float() for state in states), 0.2
        )
        output = TreeAttention(packing, device)(0, *states, 0.2)
        torch.testing.assert_close(output.float(), expected, rtol=0, atol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "phi3"])
def test_tree_kernel_matches_flash_attention_in_a_model(architecture, sequences, monkeypatch):
    shape = {"hidden_size": 256, "head_dim": 64, "initializer_range": 0.05}
    engine = Engine(build_tiny_model(architecture, dtype=torch.bfloat16, **shape).cuda())
    reads = [Read(tokens, range(len(tokens)), tokens) for tokens in sequences]
    flash_log_probs = np.concatenate([reading.log_probs for reading in engine.read(reads)])
    monkeypatch.setattr(packed, "MIN_TREE_KERNEL_TOKENS", 0)
    tree_log_probs = np.concatenate([reading.log_probs for reading in engine.read(reads)])
    assert 0 < np.abs(tree_log_probs - flash_log_probs).mean() < 0.02


def test_compiled_blocks_match_eager_blocks(sequences, monkeypatch, tmp_path):
    engine = Engine(build_tiny_model("qwen2", dtype=torch.bfloat16).cuda())
    reads = [Read(tokens, range(len(tokens)), tokens) for tokens in sequences]
    prompts = [Generate(tokens, 3) for tokens in sequences * 4]
    examples, settings = [Example(tokens, 1) for tokens in sequences], Training(4, 8, True, 3e-3, 18, 4, 0, 0)

    def run_all_calls():
        log_probs = np.concatenate([reading.log_probs for reading in engine.read(reads)])
        tokens = np.array([completion.tokens for completion in engine.generate(prompts)])
        return log_probs, tokens, engine.train(examples, settings, tmp_path)

    eager_results = run_all_calls()
    monkeypatch.setattr(kernels, "MIN_FLOPS_TO_COMPILE", 0)
    monkeypatch.setattr(kernels, "MIN_TRAINING_FLOPS_TO_COMPILE", 0)
    log_probs, tokens, losses = run_all_calls()
    assert 0 < np.abs(log_probs - eager_results[0]).mean() < 0.03
    assert (tokens == eager_results[1]).mean() > 0.7
    assert losses == pytest.approx(eager_results[2], rel=0.01)
    assert np.array_equal(run_all_calls()[0], log_probs)
