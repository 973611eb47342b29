import gc

import psutil
import pytest
import torch
from tiny_models import build_tiny_model

from personascope.resources.engine.architecture import count_weight_bytes, get_decoder_blocks
from personascope.resources.engine.cache import KeyValueCache
from personascope.resources.engine.calls import EngineError, Example, Generate, Read, Training
from personascope.resources.engine.devices import GIB, is_out_of_memory
from personascope.resources.engine.engine import Engine

SETTINGS = Training(4, 8, True, 1e-3, 9, 1, 0, 0)


def inject_out_of_memory(model, max_tokens, *, in_backward=False):
    """Make the third block fail on batches above `max_tokens`. Return a list that records their sizes."""
    failed_sizes = []

    def check_size(tensor):
        if tensor.shape[:2].numel() > max_tokens:
            failed_sizes.append(tensor.shape[:2].numel())
            raise torch.OutOfMemoryError("CUDA out of memory")

    def check_input(_, args):
        if in_backward:
            args[0].register_hook(check_size)
        else:
            check_size(args[0])

    get_decoder_blocks(model)[2].register_forward_pre_hook(check_input)
    return failed_sizes


@pytest.mark.parametrize("is_packed", [True, False])
def test_all_calls_recover_from_out_of_memory(is_packed, sequences, tmp_path, relative_error):
    engine = Engine(build_tiny_model("llama"), packed=is_packed)
    reads = [Read(tokens, [len(tokens) - 1], [1]) for tokens in sequences]
    prompts = [Generate(tokens, 5, 1.0, seed) for seed, tokens in enumerate(sequences)]
    calls = [
        lambda: [reading.log_probs for reading in engine.read(reads)],
        lambda: [completion.tokens for completion in engine.generate(prompts)],
        lambda: engine.train([Example(tokens, 1) for tokens in sequences], SETTINGS, tmp_path),
    ]
    expected = [call() for call in calls]
    failed_sizes = inject_out_of_memory(engine.model, 245)
    for call, result in zip(calls, expected, strict=True):
        failed_sizes.clear()
        assert relative_error(call(), result) < 1e-5 and failed_sizes


def test_out_of_memory_in_backward_leaves_no_partial_gradient(sequences, tmp_path):
    engine, examples = Engine(build_tiny_model("llama")), [Example(tokens, 1) for tokens in sequences]
    expected = engine.train(examples, SETTINGS, tmp_path)
    failed_sizes = inject_out_of_memory(engine.model, 245, in_backward=True)
    assert engine.train(examples, SETTINGS, tmp_path) == pytest.approx(expected, rel=1e-5) and failed_sizes


def test_out_of_memory_in_decoding_restarts_the_batch():
    engine, prompts = (
        Engine(build_tiny_model("llama")),
        [Generate([1, 2], 6, 1.0, seed) for seed in range(20)],
    )
    expected = engine.generate(prompts)
    failed_sizes = inject_out_of_memory(engine.model, 6)
    assert engine.generate(prompts) == expected and failed_sizes


def test_a_cache_that_does_not_fit_is_split(monkeypatch):
    engine, prompts = Engine(build_tiny_model("llama")), [Generate([row, 2], 3) for row in range(20)]
    expected, write_layer, row_counts = engine.generate(prompts), KeyValueCache.write_layer, []

    def write_if_small(cache, *args):
        row_counts.append(len(cache.lengths))
        if row_counts[-1] > 6:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return write_layer(cache, *args)

    monkeypatch.setattr(KeyValueCache, "write_layer", write_if_small)
    assert engine.generate(prompts) == expected and row_counts[0] == 20


def test_out_of_memory_error_names_the_request():
    engine = Engine(build_tiny_model("llama"))
    inject_out_of_memory(engine.model, 10)
    with pytest.raises(EngineError, match="Out of memory on 'huge'"):
        engine.read([Read([1], [0], [1]), Read([2] * 11, [10], [1], "huge")])


def test_allocator_error_is_detected_as_out_of_memory(device):
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**58, device=device)
    assert is_out_of_memory(caught.value) and not is_out_of_memory(RuntimeError("shape mismatch"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_read_succeeds_when_gpu_memory_fills_after_loading(relative_error):
    engine = Engine(build_tiny_model("llama", intermediate_size=32768).cuda())
    reads = [Read([row] * 64, [63], [1]) for row in range(256)]
    expected = [reading.log_probs for reading in engine.read(reads)]
    torch.cuda.empty_cache()
    oom_count = torch.cuda.memory_stats()["num_ooms"]
    filler = torch.empty(torch.cuda.mem_get_info()[0] - GIB, dtype=torch.uint8, device="cuda")
    readings = engine.read(reads)
    del filler
    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["num_ooms"] > oom_count
    assert relative_error([reading.log_probs for reading in readings], expected) < 1e-5


def test_a_smaller_budget_makes_smaller_batches():
    model, reads = build_tiny_model("llama"), [Read([row] * 10, [9], [1]) for row in range(100)]
    failed_sizes = inject_out_of_memory(model, 100)
    Engine(model, memory_gb=(count_weight_bytes(model) + 200_000) / GIB).read(reads)
    assert not failed_sizes
    Engine(model).read(reads)
    assert failed_sizes


def test_memory_usage_is_constant_over_200_batches(device):
    """Each batch has 1 MiB of logits and 0.5 MiB of hidden states."""
    engine, used_bytes = Engine(build_tiny_model("llama").to(device)), []
    for batch in range(220):
        reads = [Read([batch, row] * 50, range(100), [1] * 100) for row in range(10)]
        engine.read(reads, layers=[1, 2, 3, 4])
        if batch % 20 == 0:
            engine.generate([Generate(read.tokens, 3) for read in reads])
        if batch in (19, 219):
            gc.collect()
            used_bytes.append(
                torch.cuda.memory_allocated() if device == "cuda" else psutil.Process().memory_info().rss
            )
    assert used_bytes[1] - used_bytes[0] < (1 if device == "cuda" else 16 * 2**20)


def test_hooks_and_kernels_are_removed_after_an_error():
    def get_hook_state(model):
        return [
            (len(module._forward_hooks), len(module._forward_pre_hooks), "forward" in vars(module))
            for module in model.modules()
        ], model.config._attn_implementation

    engine = Engine(build_tiny_model("llama"))
    get_decoder_blocks(engine.model)[1].register_forward_hook(lambda *_: 1 / 0)
    before = get_hook_state(engine.model)
    with pytest.raises(ZeroDivisionError):
        engine.read([Read([1], [0], [1])], layers=[0, 1, 3])
    assert get_hook_state(engine.model) == before
