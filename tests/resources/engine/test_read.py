import numpy as np
import pytest
import torch
from tiny_models import ARCHITECTURES, build_tiny_model

from personascope.resources.engine import packed
from personascope.resources.engine.architecture import get_decoder_blocks
from personascope.resources.engine.calls import EngineError, Read
from personascope.resources.engine.engine import Engine


def make_full_reads(sequences):
    return [Read(tokens, range(len(tokens)), tokens[::-1]) for tokens in sequences]


@torch.no_grad()
def compute_reference(model, request, layers):
    """Return transformers' hidden states and log-probabilities for one unpadded sequence."""
    output = model(torch.tensor([request.tokens], device=model.device), output_hidden_states=True)
    positions = list(request.positions)
    hidden = torch.cat([output.hidden_states[layer][:, positions] for layer in layers])
    log_probs = output.logits[0].float().log_softmax(-1)[positions, list(request.targets)]
    return hidden.float().cpu().numpy(), log_probs.cpu().numpy()


@pytest.fixture
def measure_error(relative_error):
    def compute_error(engine, requests, reference=None, layers=(3, 0, 1)):
        readings = engine.read(requests, layers=layers)
        expected = [compute_reference(reference or engine.model, request, layers) for request in requests]
        hidden, log_probs = zip(*expected, strict=True)
        return max(
            relative_error([reading.hidden for reading in readings], hidden),
            relative_error([reading.log_probs for reading in readings], log_probs),
        )

    return compute_error


def test_every_packed_architecture_is_tested():
    assert ARCHITECTURES.keys() - packed.ARCHITECTURES == {"gemma2", "gpt_oss", "bloom", "lfm2"}
    assert ARCHITECTURES.keys() >= packed.ARCHITECTURES


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_mixed_batch_matches_unbatched_transformers(architecture, device, sequences, measure_error):
    engine = Engine(build_tiny_model(architecture).to(device))
    assert measure_error(engine, make_full_reads(sequences)) < 1e-5
    assert engine.path == ("packed" if architecture in packed.ARCHITECTURES else "padded")


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3"])
@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize("token_limit", [1, 260, 10_000])
def test_results_are_independent_of_order_and_batch_size(
    architecture, is_packed, token_limit, sequences, set_batch_tokens, measure_error
):
    set_batch_tokens(token_limit)
    engine = Engine(build_tiny_model(architecture), packed=is_packed)
    assert measure_error(engine, make_full_reads(sequences[::-1])) < 1e-5
    assert engine.path == ("packed" if is_packed else "padded")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pad_id", [0, 99])
def test_last_tokens_equal_a_batch_padded_on_either_side(side, pad_id, sequences, relative_error):
    model = build_tiny_model("gpt2", pad_token_id=pad_id)
    rows = [torch.tensor(tokens) for tokens in sequences]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, True, -1, side)
    mask = (tokens >= 0).long()
    positions = (mask.cumsum(1) - 1).clamp_min(0)
    with torch.no_grad():
        tokens = tokens.where(tokens >= 0, pad_id)
        hidden = model(
            tokens, attention_mask=mask, position_ids=positions, output_hidden_states=True
        ).hidden_states
    expected = [states[row_mask.bool()][-1].numpy() for states, row_mask in zip(hidden[2], mask, strict=True)]
    readings = Engine(model).read([Read(row, [len(row) - 1]) for row in sequences], layers=[2])
    assert relative_error([reading.hidden[0, 0] for reading in readings], expected) < 1e-5


def test_flash_kernel_receives_the_correct_keys(emulated_flash, sequences, measure_error):
    assert measure_error(Engine(build_tiny_model("qwen2")), make_full_reads(sequences)) < 1e-5


@pytest.mark.parametrize("architecture", ["mistral", "gemma3_text", "phi3"])
@pytest.mark.parametrize(("length", "path"), [(16, "packed"), (17, "padded")])
def test_packed_path_is_used_only_within_the_sliding_window(architecture, length, path, measure_error):
    engine = Engine(build_tiny_model(architecture, sliding_window=16))
    assert measure_error(engine, make_full_reads([list(range(length)), [0, 1, 9]])) < 1e-5
    assert engine.path == path


def test_a_soft_cap_on_attention_is_applied(sequences, measure_error):
    reference = build_tiny_model("gemma2", attn_implementation="eager")
    assert measure_error(Engine(build_tiny_model("gemma2")), make_full_reads(sequences[:3]), reference) < 1e-5
    uncapped = Engine(build_tiny_model("gemma2", attn_logit_softcapping=None))
    assert measure_error(uncapped, make_full_reads(sequences[:3]), reference) > 1e-3


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_layer_k_is_the_kth_blocks_output_even_for_the_last(architecture):
    """Bloom's blocks return tuples, and the other architectures' blocks return tensors."""
    model, outputs, tokens = build_tiny_model(architecture), [], [5, 6, 7]
    hooks = [
        block.register_forward_hook(lambda *call: outputs.append(call[2]))
        for block in get_decoder_blocks(model)
    ]
    with torch.no_grad():
        normed = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[-1]
    for hook in hooks:
        hook.remove()
    expected = torch.cat([output[0] if isinstance(output, tuple) else output for output in outputs])
    (reading,) = Engine(model).read([Read(tokens, [0, 1, 2])], layers=[1, 2, 3, 4])
    np.testing.assert_allclose(reading.hidden, expected, atol=1e-4)
    assert not np.allclose(reading.hidden[3], normed[0], atol=1e-2)


def test_only_requested_tokens_and_layers_are_computed():
    model, calls = build_tiny_model("llama"), []
    for module in [*get_decoder_blocks(model), model.lm_head]:
        module.register_forward_hook(lambda module, args, _: calls.append((module, args[0].shape[1])))
    requests = [Read([1, 2, 3, 4, 5, 6], [2, 3]), Read([1, 2, 3, 9], [3])]
    first, second = Engine(model).read(requests, layers=[1, 2])
    assert calls == [(block, 5) for block in get_decoder_blocks(model)[:2]]
    assert (first.hidden.shape, second.hidden.shape, first.log_probs) == ((2, 2, 32), (2, 1, 32), None)
    Engine(model).read([Read([1, 2, 3], [2, 2], [8, 9])])
    assert calls[-1] == (model.lm_head, 1)
    get_decoder_blocks(model)[3].mlp.register_forward_hook(lambda *call: calls.append(call[2].shape[1]))
    Engine(model).read(requests, layers=[4])
    assert calls[-2] == 3


def test_prefix_longer_than_the_default_batch_is_shared():
    model, calls = build_tiny_model("llama"), []
    get_decoder_blocks(model)[0].register_forward_pre_hook(lambda _, args: calls.append(args[0].shape[1]))
    Engine(model).read([Read([1] * 1500 + [question], [1500]) for question in range(9)], layers=[1])
    assert calls == [1509]


def test_long_suffixes_of_a_short_prefix_match_transformers(device, measure_error):
    requests = make_full_reads([[1, 2, 3, *range(start, start + 200)] for start in (4, 5, 6)])
    assert measure_error(Engine(build_tiny_model("qwen2").to(device)), requests) < 1e-5


def test_the_mean_is_over_the_positions(sequences):
    engine, requests = (
        Engine(build_tiny_model("llama")),
        [Read(tokens, [0, len(tokens) - 1]) for tokens in sequences],
    )
    means = engine.read(requests, layers=[1, 4], mean=True)
    for mean, reading in zip(means, engine.read(requests, layers=[1, 4]), strict=True):
        np.testing.assert_allclose(mean.hidden, reading.hidden.mean(axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_top_tokens_match_unbatched_transformers(architecture, device, sequences):
    engine, repeated = Engine(build_tiny_model(architecture).to(device)), [*sequences, sequences[0]]
    results = engine.top_tokens([Read(tokens, []) for tokens in repeated], count=5)
    for tokens, top in zip(repeated, results, strict=True):
        expected = engine.model(torch.tensor([tokens], device=device)).logits[0, -1].log_softmax(-1).topk(5)
        assert dict(top) == pytest.approx(
            dict(zip(expected.indices.tolist(), expected.values.tolist(), strict=True)), abs=1e-4
        )


def test_requests_with_and_without_targets_share_a_call():
    engine = Engine(build_tiny_model("llama"))
    scored = Read([3, 4, 5], [2, 0, 2], [1, 2, 3])
    unscored, reading = engine.read([Read([1, 2], [1]), scored], layers=[1])
    assert unscored.log_probs is None
    assert reading.log_probs.dtype == reading.hidden.dtype == np.float32
    np.testing.assert_allclose(reading.log_probs, compute_reference(engine.model, scored, [1])[1], atol=1e-5)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gemma3_text", "phi3", "mixtral", "gpt2"])
def test_bfloat16_error_is_comparable_to_transformers(architecture, device, sequences):
    bfloat16_model = build_tiny_model(architecture, dtype=torch.bfloat16).to(device)
    float32_model = build_tiny_model(architecture).to(device)
    float32_model.load_state_dict(bfloat16_model.state_dict())
    requests = make_full_reads(sequences)
    expected, baseline = (
        np.concatenate([compute_reference(model, request, [1])[1] for request in requests])
        for model in (float32_model, bfloat16_model)
    )
    actual = np.concatenate([reading.log_probs for reading in Engine(bfloat16_model).read(requests)])
    assert np.abs(actual - expected).mean() < min(0.05, 1.25 * np.abs(baseline - expected).mean())


def test_large_values_are_preserved_and_non_finite_values_raise():
    model = build_tiny_model("llama")
    model.get_input_embeddings().weight.data[[1, 2], 0] = torch.tensor([100_000, torch.inf])
    engine = Engine(model)
    assert engine.read([Read([1], [0])], layers=[0])[0].hidden[0, 0, 0] == 100_000
    with pytest.raises(EngineError, match="non-finite values for 'bad'"):
        engine.read([Read([1], [0]), Read([2], [0], name="bad")], layers=[0])
    with pytest.raises(EngineError, match="non-finite values for 'bad'"):
        engine.read([Read([2], [0], [5], name="bad")])


@pytest.mark.parametrize(
    ("request_", "layers", "message"),
    [
        (
            Read([1] * 2049, [0], name="long"),
            [1],
            "'long' has 2049 tokens, but the context length is 2048",
        ),
        (Read([1], [0]), [5], "Layer 5 is out of range"),
        (Read([1], [0]), [-1], "Layer -1 is out of range"),
        (Read([1], [1]), [1], "position 1"),
        (Read([1], [-1]), [1], "position -1"),
        (Read([1], []), [1], "no positions"),
        (Read([], [0]), [1], "no tokens"),
        (Read([256], [0]), [1], "token 256"),
        (Read([1], [0], [-1]), [], "target -1"),
        (Read([1], [0], [1, 2]), [], "one target for each"),
        (Read([1], [0]), [], "nothing to read"),
    ],
)
def test_invalid_request_raises(request_, layers, message):
    with pytest.raises(EngineError, match=message):
        Engine(build_tiny_model("llama")).read([request_], layers=layers)


def test_longrope_rejects_sequences_beyond_the_original_context_length():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    engine = Engine(build_tiny_model("phi3", rope_parameters=rope, original_max_position_embeddings=64))
    with pytest.raises(EngineError, match="context length is 64"):
        engine.read([Read([1] * 65, [64])], layers=[1])


def test_progress_increases_to_the_total(sequences, set_batch_tokens):
    set_batch_tokens(100)
    engine, calls = Engine(build_tiny_model("llama")), []
    engine.read(make_full_reads(sequences), progress=lambda *call: calls.append(call))
    assert len(calls) > 2 and calls == sorted(calls) and calls[-1][0] == calls[-1][1]
    assert engine.read([], layers=[1]) == []
