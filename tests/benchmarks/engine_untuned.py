"""Benchmarks for both devices: inputs unlike the studies', scaling with input size, and bfloat16 error."""

import numpy as np
import torch
from engine_baselines import generate_with_transformers, read_with_transformers
from engine_report import compute_relative_error, find_fastest_setting, measure_time, require_agreement
from engine_workloads import build_random_reads, flatten_groups

from personascope.resources.engine.calls import Generate, Read


def get_log_probs(readings):
    return [reading.log_probs for reading in readings]


def get_tolerance(model):
    return 1e-4 if model.dtype == torch.float32 else 0.15


def benchmark_untuned(report, engine, model, *, scale, sizes):
    """`scale` multiplies the prompt count. `sizes` are the baseline's candidate batch sizes, in tokens."""
    cases = {
        "no shared prefix": ([128] * 16 * scale, sizes, 3),
        "one prompt": ([100], sizes[:1], 9),
        "8,000-token prompts": ([8000] * (1 + scale // 8), sizes[-1:], 1),
        "lengths from 5 to 2,000": (np.geomspace(5, 2000, 8 * scale).astype(int), sizes, 1),
    }
    for name, (lengths, candidates, repeats) in cases.items():
        requests = build_random_reads(lengths)

        def run_baseline(size, requests=requests):
            return read_with_transformers(model, requests, size)

        size = (
            find_fastest_setting(f"stock, {name}", run_baseline, candidates)
            if len(candidates) > 1
            else candidates[0]
        )
        if model.device.type == "cuda":  # A GPU's first pass over a shape loads kernels.
            run_baseline(size), engine.read(requests)
        stock_seconds, expected = measure_time(lambda size=size: run_baseline(size), repeats)
        engine_seconds, readings = measure_time(lambda requests=requests: engine.read(requests), repeats)
        require_agreement("stock", expected, get_log_probs(readings), get_tolerance(model))
        report.print_note(
            f"{name}, {len(requests)} prompts: stock {stock_seconds:.3g} s, engine {engine_seconds:.3g} s"
        )
        report.require_at_least(f"{name}, times stock", stock_seconds / engine_seconds, 1)

    prompt = [Generate(build_random_reads([100])[0].tokens, 24)]
    stock_seconds, token_count = measure_time(lambda: generate_with_transformers(model, prompt, 1), 3)
    engine_seconds, completions = measure_time(lambda: engine.generate(prompt), 3)
    rates = token_count / stock_seconds, len(completions[0].tokens) / engine_seconds
    report.print_note(f"generating for one prompt: stock {rates[0]:.3g} tokens/s, engine {rates[1]:.3g}")
    report.require_at_least("generating for one prompt, times stock", rates[1] / rates[0], 1)

    small_reads, large_reads = (build_random_reads([64] * row_count * scale) for row_count in (16, 160))
    small_seconds = measure_time(lambda: engine.read(small_reads), 3)[0]
    large_seconds = measure_time(lambda: engine.read(large_reads))[0]
    report.print_note(
        f"{len(small_reads)} rows take {small_seconds:.3g} s, "
        f"and {len(large_reads)} take {large_seconds:.3g} s"
    )
    report.require_at_most("time for ten times the rows", large_seconds / small_seconds, 11)


def measure_precision(report, workloads, engine, load_float32_model, question_count):
    """Report the errors of the bfloat16 `engine` and of transformers, against a float32 reference model."""
    label_reads = flatten_groups(workloads.build_label_reads(question_count))
    state_reads = [Read(request.tokens, request.positions[:1]) for request in label_reads]
    layer = engine.model.config.num_hidden_layers // 2

    def run_baseline(model):
        states = read_with_transformers(model, state_reads, 4096, layer)
        return states, read_with_transformers(model, label_reads, 4096)

    engine_results = (
        [reading.hidden for reading in engine.read(state_reads, layers=[layer])],
        get_log_probs(engine.read(label_reads)),
    )
    results = {"stock": run_baseline(engine.model), "engine": engine_results}
    expected_states, expected_log_probs = run_baseline(load_float32_model())
    for name, (hidden, scores) in results.items():
        errors = np.abs(np.array(scores) - np.array(expected_log_probs))
        report.print_note(
            f"bfloat16 against float32, {name}, {len(label_reads)} prompts: block {layer} off by "
            f"{compute_relative_error(hidden, expected_states):.2%}; "
            f"log-probabilities by {errors.mean():.3f} on average and {errors.max():.3f} at most"
        )
