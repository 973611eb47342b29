import numpy as np
import pytest
import torch
from tiny_models import ARCHITECTURES, build_tiny_model
from transformers import RwkvConfig, RwkvForCausalLM

from personascope.resources.engine import budget, sampling
from personascope.resources.engine.calls import Completion, EngineError, Generate, Read
from personascope.resources.engine.engine import Engine

parametrize_paths = pytest.mark.parametrize("is_packed", [True, False])


@torch.no_grad()
def generate_greedily(model, request):
    """Generate the reference completion, without a cache, batching or padding."""
    tokens = list(request.tokens)
    for _ in range(request.max_tokens):
        logits = model(torch.tensor([tokens], device=model.device), use_cache=False).logits
        tokens.append(int(logits[0, -1].argmax()))
    return Completion(tokens[len(request.tokens) :], "length")


def make_mixed_requests(sequences):
    return [Generate(tokens, 1 + index % 6) for index, tokens in enumerate(sequences)]


def decode_tokens(tokens):
    return "".join(f"<{token}>" for token in tokens)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens_match_repeated_forward_passes(architecture, device, sequences):
    engine, requests = Engine(build_tiny_model(architecture).to(device)), make_mixed_requests(sequences[:12])
    assert engine.generate(requests) == [generate_greedily(engine.model, request) for request in requests]


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3"])
def test_packed_and_padded_paths_generate_the_same_tokens(architecture, sequences, set_batch_tokens):
    set_batch_tokens(100)
    model = build_tiny_model(architecture)
    requests = [Generate(tokens, 30, index % 2, seed=index) for index, tokens in enumerate(sequences)]
    packed_engine, padded_engine = Engine(model), Engine(model, packed=False)
    completions = packed_engine.generate(requests, end_tokens=range(8))
    assert completions == padded_engine.generate(requests, end_tokens=range(8))
    assert (packed_engine.path, padded_engine.path) == ("packed", "padded")
    assert {completion.finish for completion in completions} == {"end", "length"}


def test_flash_kernel_receives_the_correct_cache(emulated_flash, sequences):
    engine, requests = Engine(build_tiny_model("qwen2")), make_mixed_requests(sequences)
    assert engine.generate(requests) == [generate_greedily(engine.model, request) for request in requests]


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
def test_bfloat16_greedy_tokens_are_near_the_float32_maximum(architecture, device, sequences):
    engine = Engine(build_tiny_model(architecture, dtype=torch.bfloat16).to(device))
    float32_model = build_tiny_model(architecture).to(device).requires_grad_(False)
    float32_model.load_state_dict(engine.model.state_dict())
    requests = [Generate(tokens, 5 + index) for index, tokens in enumerate(sequences)]
    requests.append(Generate(list(range(250)) * 5, 30))  # The last request is long, so a GPU splits its keys.
    for request, completion in zip(requests, engine.generate(requests), strict=True):
        logits = float32_model(torch.tensor([request.tokens + completion.tokens], device=device)).logits
        logits = logits[0, len(request.tokens) - 1 : -1]
        assert (logits.amax(1) - logits[range(len(logits)), completion.tokens]).max() < 0.15


def test_a_recurrent_model_that_ignores_masks_is_never_padded(sequences):
    torch.manual_seed(0)
    model = RwkvForCausalLM(
        RwkvConfig(vocab_size=256, hidden_size=32, num_hidden_layers=2, eos_token_id=None)
    )
    engine, requests = Engine(model), [Generate(tokens[:20], 4) for tokens in sequences[:6]]
    assert engine.generate(requests) == [generate_greedily(model, request) for request in requests]


def test_generation_beyond_the_sliding_window_uses_the_padded_path():
    engine, request = Engine(build_tiny_model("mistral", sliding_window=8)), Generate([1, 2, 3, 4], 20)
    assert engine.generate([request]) == [generate_greedily(engine.model, request)]
    assert engine.path == "padded"


@parametrize_paths
def test_a_sample_depends_on_its_seed_and_not_on_its_batch(is_packed, device, sequences, monkeypatch):
    engine = Engine(build_tiny_model("llama").to(device), packed=is_packed)
    requests = [Generate(tokens, 8, 0.9, seed) for tokens in sequences[:3] for seed in (0, 1, 2**63, -1)]
    state = torch.get_rng_state()
    batched = engine.generate(requests)
    assert torch.equal(state, torch.get_rng_state())
    assert len({tuple(completion.tokens) for completion in batched[:4]}) == 4
    assert engine.generate(requests[::-1]) == batched[::-1]
    monkeypatch.setattr(budget.MemoryBudget, "get_cache_byte_limit", lambda *_: 1)
    assert engine.generate(requests) == batched


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_sampling_follows_the_softmax(temperature, monkeypatch):
    monkeypatch.setattr(sampling, "get_chunk_size", lambda _: 3000)
    logits, sample_count = torch.tensor([0.0, 1.0, -torch.inf, 2.0, -1.0, 0.5, 1.5]), 20_000
    generators = [np.random.default_rng(seed) for seed in range(sample_count)]
    counts = sampling.sample_tokens(
        logits[None], [0] * sample_count, [temperature] * sample_count, generators
    ).bincount(minlength=7)
    expected = sample_count * (logits / temperature).softmax(0)
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()


def test_sampling_covers_the_full_vocabulary():
    engine, sample_count = Engine(build_tiny_model("llama")), 4000
    expected = sample_count * np.exp(engine.read([Read([1, 2], [1] * 256, range(256))])[0].log_probs)
    completions = engine.generate([Generate([1, 2], 1, 1.0, seed) for seed in range(sample_count)])
    counts = np.bincount([completion.tokens[0] for completion in completions], minlength=256)
    assert ((counts - expected) ** 2 / expected).sum() < 255 + 4 * np.sqrt(2 * 255)


@parametrize_paths
def test_only_end_tokens_come_from_the_models_generation_config(is_packed):
    model, request = build_tiny_model("qwen2"), Generate([1, 2, 3], 12)
    tokens = generate_greedily(model, request).tokens
    model.generation_config.update(
        do_sample=True, top_k=5, repetition_penalty=9.0, suppress_tokens=tokens[:1]
    )
    engine = Engine(model, packed=is_packed)
    assert engine.generate([request]) == [Completion(tokens, "length")]
    model.generation_config.eos_token_id = [tokens[2]]
    assert engine.generate([request]) == [Completion(tokens[: tokens.index(tokens[2])], "end")]
    assert engine.generate([request], end_tokens=tokens[:1]) == [Completion([], "end")]


@parametrize_paths
def test_a_stop_string_may_span_tokens_and_end_inside_one(is_packed):
    engine = Engine(build_tiny_model("llama"), packed=is_packed)
    requests = [Generate([1, 2, 3], 40, 1.0, seed) for seed in (0, 1)]
    first, second = engine.generate(requests)
    # The first stop string begins in the prompt, so it must not match.
    stop = [decode_tokens([3]) + decode_tokens(first.tokens[:1]), decode_tokens(first.tokens[30:33])[1:-1]]
    assert engine.generate(requests, stop=stop, decode=decode_tokens) == [
        Completion(first.tokens[:33], "stop"),
        second,
    ]


@parametrize_paths
def test_batch_of_valid_requests_does_not_exceed_the_context_length(is_packed):
    engine = Engine(build_tiny_model("gpt2", max_position_embeddings=32), packed=is_packed)
    requests = [Generate([1] * 30, 2), Generate([2], 31)]
    assert engine.generate(requests) == [generate_greedily(engine.model, request) for request in requests]


@pytest.mark.parametrize(
    ("request_", "options", "message"),
    [
        (Generate([1] * 2049, 1, name="long"), {}, "'long' has 2049 tokens"),
        (Generate([1] * 2000, 49, name="long"), {}, "'long' has 2000 tokens and `max_tokens` is 49"),
        (Generate([], 1), {}, "no tokens"),
        (Generate([1], 0), {}, "max_tokens"),
        (Generate([1], 1, -1.0), {}, "temperature"),
        (Generate([1], 1), {"stop": ["x"]}, "requires `decode`"),
        (Generate([1], 1), {"stop": "xy", "decode": decode_tokens}, "list of non-empty strings"),
    ],
)
def test_invalid_request_raises(request_, options, message):
    with pytest.raises(EngineError, match=message):
        Engine(build_tiny_model("llama")).generate([request_], **options)


@parametrize_paths
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_non_finite_logits_error_names_the_request(is_packed, temperature):
    model = build_tiny_model("llama")
    model.lm_head.weight.data[9] = torch.nan
    with pytest.raises(EngineError, match="non-finite values for 'bad'"):
        Engine(model, packed=is_packed).generate([Generate([1], 2, temperature, name="bad")])


@parametrize_paths
def test_progress_increases_to_the_total(is_packed, sequences):
    engine, calls = Engine(build_tiny_model("llama"), packed=is_packed), []
    engine.generate(
        make_mixed_requests(sequences), end_tokens=range(60), progress=lambda *call: calls.append(call)
    )
    assert len(calls) > 2 and calls == sorted(calls) and calls[-1][0] == calls[-1][1]
    assert engine.generate([]) == []
