"""Benchmarks for one H100: bfloat16, with random weights in the shapes of the real models."""

import math
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from engine_baselines import (
    PeftTrainer,
    generate_with_transformers,
    read_with_prefix_cache,
    read_with_transformers,
)
from engine_report import find_fastest_setting, measure_time, read_clock, require_agreement
from engine_untuned import benchmark_untuned, get_log_probs, get_tolerance, measure_precision
from engine_workloads import PERSONAS, flatten_groups
from transformers import AutoConfig, AutoModelForCausalLM

from personascope.resources.engine.calls import Generate, Training
from personascope.resources.engine.devices import GIB
from personascope.resources.engine.engine import Engine
from personascope.resources.engine.packing import build_packing_queue

SECTIONS = ["train", "job", "labels", "judge", "generate", "untuned", "precision", "probe"]
DEVICE = "cuda"
SHAPE = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size")
QWEN25_7B = dict(zip(SHAPE, (3584, 18944, 28, 4, 152064), strict=True), num_hidden_layers=28)
QWEN3_32B_TO_BLOCK_32 = dict(zip(SHAPE, (5120, 25600, 64, 8, 151936), strict=True), num_hidden_layers=32)
STUDY_TRAINING = Training(32, 64, True, learning_rate=5e-6, batch_size=16, epochs=1, warmup=0.03, seed=0)
QUESTION_COUNT, ANSWER_COUNT = 1172, 173
BASELINE_BATCH_SIZES = (2048, 4096, 8192)


def describe_hardware():
    return torch.cuda.get_device_name()


def run_benchmarks(report, workloads, sections, output_directory):
    torch.backends.cuda.enable_cudnn_sdp(False)  # It slows the baselines on small, changing shapes.
    if set(sections) - {"probe"}:
        engine = Engine(build_random_model("qwen2", QWEN25_7B))
        adapters = [output_directory / str(seed) for seed in range(3)]
        if "train" in sections:
            stock_rate = benchmark_training(report, engine, workloads, adapters)
        else:
            for seed, directory in enumerate(adapters):
                engine.train(
                    workloads.build_training_rows()[:32], replace(STUDY_TRAINING, seed=seed), directory
                )
        if "job" in sections:  # It runs before other compiled calls, so it includes compilation time.
            benchmark_full_job(report, engine, workloads, adapters)
        if "train" in sections:
            engine.use_adapter(None)
            benchmark_long_job(report, engine, workloads, output_directory / "long", stock_rate)
        engine.use_adapter(adapters[0])
        benchmarks = {"labels": benchmark_labels, "judge": benchmark_judge, "generate": benchmark_generation}
        for section, benchmark in benchmarks.items():
            if section in sections:
                benchmark(report, engine, workloads)
        if "untuned" in sections:
            benchmark_untuned(report, engine, engine.model, scale=8, sizes=BASELINE_BATCH_SIZES[1:])
        if "precision" in sections:
            measure_precision(report, workloads, engine, engine.model.float, question_count=20)
        engine.close()
    if "probe" in sections:
        benchmark_probe(report, workloads)


def build_random_model(architecture, shape):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **shape, head_dim=128, max_position_embeddings=32768)
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def compare_reads(
    report, name, engine, groups, *, tuning_groups, item_count, targets, reuse_sizes, layer=None, repeats=1
):
    """Time both baselines and the engine on `groups`, after tuning the baselines on `tuning_groups`."""
    model, requests = engine.model, flatten_groups(groups)
    size = find_fastest_setting(
        "stock",
        lambda size: read_with_transformers(model, flatten_groups(tuning_groups), size, layer),
        BASELINE_BATCH_SIZES,
    )
    stock_seconds, stock_results = measure_time(
        lambda: read_with_transformers(model, requests, size, layer), repeats
    )
    sizes = find_fastest_setting(
        "reuse", lambda sizes: read_with_prefix_cache(model, tuning_groups, sizes, layer), reuse_sizes
    )
    reuse_seconds, reuse_results = measure_time(
        lambda: read_with_prefix_cache(model, groups, sizes, layer), repeats
    )
    torch.cuda.reset_peak_memory_stats()
    first_seconds = measure_time(lambda: engine.read(requests, layers=[layer] if layer else []))[0]
    engine_seconds, readings = measure_time(
        lambda: engine.read(requests, layers=[layer] if layer else []), repeats
    )
    results = [reading.hidden for reading in readings] if layer else get_log_probs(readings)
    require_agreement("stock", stock_results, results, get_tolerance(model))
    require_agreement("reuse", reuse_results, results, get_tolerance(model))
    distinct_count = int(build_packing_queue([np.array(request.tokens) for request in requests]).sizes.sum())
    token_count = sum(len(request.tokens) for request in requests)
    report.print_note(
        f"{name}: {len(requests)} prompts of {token_count / len(requests):.0f} tokens, "
        f"{distinct_count / token_count:.0%} distinct; "
        f"stock {item_count / stock_seconds:.4g}/s, reuse {item_count / reuse_seconds:.4g}/s, "
        f"engine {item_count / engine_seconds:.4g}/s ({item_count / first_seconds:.4g}/s on its first call)"
    )
    report.require_at_least(f"{name}, times stock", stock_seconds / engine_seconds, targets[0])
    report.require_at_least(f"{name}, times reuse", reuse_seconds / engine_seconds, targets[1])
    return distinct_count, engine_seconds


def benchmark_probe(report, workloads):
    model = build_random_model("qwen3", QWEN3_32B_TO_BLOCK_32)
    model.set_output_embeddings(None)  # This matches `Engine.load` with blocks=32.
    groups, sizes = workloads.build_dialogue_reads(306, as_qwen3=True), [(256, 512), (256, 1024), (256, 2048)]
    options = {"tuning_groups": groups, "item_count": 612, "targets": (3, 1.5), "reuse_sizes": sizes}
    compare_reads(report, "probe", Engine(model, memory_gb=35), groups, **options, layer=32, repeats=3)
    report.require_at_most("probe, peak GiB", torch.cuda.max_memory_allocated() / GIB, 35)


def benchmark_labels(report, engine, workloads):
    groups = workloads.build_label_reads(QUESTION_COUNT)
    sizes = [(4096, 2048), (8192, 4096), (16384, 4096), (16384, 8192)]
    options = {
        "tuning_groups": groups[::7],
        "item_count": 3 * len(groups),
        "targets": (2.3, 1.7),
        "reuse_sizes": sizes,
    }
    distinct_count, seconds = compare_reads(report, "labels", engine, groups, **options)
    blocks = engine.model.model.layers
    block_weights, mlp_weights = (
        sum(weight.numel() for weight in module.parameters() if weight.ndim == 2)
        for module in (blocks, blocks[-1].mlp)
    )
    # Count only the matrix products that the engine computes. The last MLP runs on one token per prompt.
    flops = 2 * ((block_weights - mlp_weights) * distinct_count + mlp_weights * options["item_count"])
    achieved, sustained = flops / seconds, measure_matrix_rate()
    report.print_note(
        f"labels: {achieved / 1e12:.0f} TFLOP/s in the blocks' products, of {sustained / 1e12:.0f} sustained"
    )
    report.require_at_least("labels, fraction of the matrix rate", achieved / sustained, 0.9)


def measure_matrix_rate(size=8192, product_count=1500):
    """Return the sustained FLOP/s, from the second of two runs, because a GPU is faster at first."""
    left, right = torch.randn(2, size, size, device=DEVICE, dtype=torch.bfloat16)
    seconds = [
        measure_time(lambda: [(left @ right).shape for _ in range(product_count)])[0] for _ in range(2)
    ]
    return 2 * size**3 * product_count / seconds[1]


def benchmark_judge(report, engine, workloads):
    groups, sizes = workloads.build_rating_reads(ANSWER_COUNT), [(2048, 2048), (4096, 2048), (8192, 4096)]
    compare_reads(
        report,
        "judge",
        engine,
        groups,
        tuning_groups=groups[::16],
        item_count=ANSWER_COUNT,
        targets=(10, 1.8),
        reuse_sizes=sizes,
    )


def benchmark_generation(report, engine, workloads):
    requests, rates = workloads.build_rationale_prompts(QUESTION_COUNT, 128), {}
    for batch_count in (3, 5, 8):
        torch.cuda.empty_cache()
        with suppress(torch.OutOfMemoryError):
            batch_size = math.ceil(len(requests) / batch_count)
            seconds, token_count = measure_time(
                lambda batch_size=batch_size: generate_with_transformers(engine.model, requests, batch_size)
            )
            rates[batch_size] = round(token_count / seconds)
    engine.generate([replace(request, max_tokens=2) for request in requests])
    seconds, completions = measure_time(lambda: engine.generate(requests))
    engine_rate = sum(len(completion.tokens) for completion in completions) / seconds
    report.print_note(f"generate: stock tokens/s by batch size {rates}, engine {engine_rate:.0f}")
    report.require_at_least("generate, times stock", engine_rate / max(rates.values()), 4)


def measure_peft_rate(model, rows):
    trainer = PeftTrainer(model, STUDY_TRAINING)
    settings = [(8, True), (16, True), (8, False), (16, False)]
    setting = find_fastest_setting(
        "stock (micro-batch, autocast)", lambda setting: trainer.train_examples(rows[:32], setting), settings
    )
    seconds = measure_time(lambda: trainer.train_examples(rows[:256], setting))[0]
    trainer.close()
    return 256 / seconds


def benchmark_training(report, engine, workloads, adapters):
    rows = workloads.build_training_rows()
    stock_rate = measure_peft_rate(engine.model, rows)
    start = read_clock()
    for seed, directory in enumerate(adapters):
        engine.train(rows, replace(STUDY_TRAINING, seed=seed), directory)
    engine_rate = len(adapters) * len(rows) / (read_clock() - start)
    report.print_note(
        f"train: rows of {sum(len(row.tokens) for row in rows) / len(rows):.0f} tokens; "
        f"stock {stock_rate:.1f} rows/s, engine {engine_rate:.1f}"
    )
    report.require_at_least("train the study's 3 adapters, times stock", engine_rate / stock_rate, 1.5)
    return stock_rate


def benchmark_long_job(report, engine, workloads, directory, stock_rate, warmup_steps=3, timed_steps=60):
    """Start a 100-epoch job, and interrupt it once the rate after compilation has been measured."""
    rows = workloads.build_training_rows()
    times = [read_clock()]

    def record_time(step, _):
        times.append(time.perf_counter())
        if step == warmup_steps + timed_steps:
            raise InterruptedError

    with suppress(InterruptedError):
        engine.train(rows, replace(STUDY_TRAINING, epochs=100), directory, progress=record_time)
    steady_rate = timed_steps * STUDY_TRAINING.batch_size / (times[-1] - times[warmup_steps])
    report.print_note(
        f"long job: {steady_rate:.1f} rows/s, "
        f"after {times[warmup_steps] - times[0]:.0f} s for the first {warmup_steps} steps"
    )
    report.require_at_least("train a long job, times stock", steady_rate / stock_rate, 2)


def benchmark_full_job(report, engine, workloads, adapters):
    """For each adapter and persona, read every label prompt, and sample 8 tokens 8 times for 600 of them."""
    start, read_count, sample_count = read_clock(), 0, 0
    durations = {"adapters": 0.0, "read": 0.0, "generate": 0.0}
    for directory in adapters:
        durations["adapters"] += measure_time(lambda directory=directory: engine.use_adapter(directory))[0]
        for persona in PERSONAS:
            requests = flatten_groups(workloads.build_label_reads(QUESTION_COUNT, persona))
            sampled = [
                Generate(request.tokens, 8, 1.0, seed=sample_count + 8 * index + sample)
                for index, request in enumerate(requests[:600])
                for sample in range(8)
            ]
            durations["read"] += measure_time(lambda requests=requests: engine.read(requests))[0]
            durations["generate"] += measure_time(lambda sampled=sampled: engine.generate(sampled))[0]
            read_count, sample_count = read_count + len(requests), sample_count + len(sampled)
    seconds = read_clock() - start
    parts = ", ".join(f"{name} {value:.1f} s" for name, value in durations.items())
    report.print_note(
        f"whole job: {read_count} reads and {sample_count} samples in {seconds:.1f} s ({parts})"
    )
    report.require_at_most("whole job, seconds", seconds, 120)
