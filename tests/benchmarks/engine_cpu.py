"""Benchmarks for two CPU cores: SmolLM2-135M-Instruct in float32, compared with widely used libraries."""

import platform
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import torch
from engine_baselines import extract_results, iter_sorted_batches, pad_tokens, read_with_transformers
from engine_report import find_fastest_setting, measure_time, require_agreement
from engine_untuned import benchmark_untuned, get_log_probs, measure_precision
from engine_workloads import flatten_groups
from transformers import AutoModelForCausalLM

from personascope.resources.engine.engine import Engine

SECTIONS = ["probe", "labels", "untuned", "precision"]
MODEL, LAYER = "HuggingFaceTB/SmolLM2-135M-Instruct", 15
BATCH_SIZES = (512, 1024, 2048)


def describe_hardware():
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def run_benchmarks(report, workloads, sections, _):
    torch.set_num_threads(2)
    engine = load_engine("float32")
    if "probe" in sections:
        benchmark_probe(report, engine, workloads)
    if "labels" in sections:
        benchmark_labels(report, engine, workloads)
    if "untuned" in sections:
        benchmark_untuned(report, engine, load_baseline_model(), scale=1, sizes=BATCH_SIZES[:2])
    if "precision" in sections:
        measure_precision(report, workloads, load_engine("bfloat16"), load_baseline_model, question_count=10)


def load_engine(dtype):
    return Engine.load(MODEL, revision=None, dtype=dtype, device="cpu", memory_gb=None, cache_dir=None)


def load_baseline_model():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def skip_if_missing(report, target, *libraries):
    missing = [library for library in libraries if not find_spec(library)]
    if missing:
        report.skip_target(target, f"{' and '.join(missing)} must be installed, as docs/performance.md shows")
    return bool(missing)


def measure_baseline_rate(report, name, read, requests, expected, sizes=BATCH_SIZES, trial_size=24):
    size = find_fastest_setting(name, partial(read, requests[:trial_size]), sizes)
    seconds, results = measure_time(lambda: read(requests, size))
    require_agreement(name, results, expected, 1e-4)
    report.print_note(f"    {name}: {len(requests) / seconds:.3g}/s")
    return len(requests) / seconds


def benchmark_probe(report, engine, workloads):
    requests = flatten_groups(workloads.build_dialogue_reads(150, as_qwen3=False))
    seconds, readings = measure_time(lambda: engine.read(requests, layers=[LAYER]), 3)
    engine_rate, expected = len(requests) / seconds, [reading.hidden for reading in readings]
    report.print_note(f"probe: engine {engine_rate:.3g} dialogues/s")
    if skip_if_missing(report, "probe", "nnsight", "transformer_lens"):
        return
    libraries = {"nnsight": build_nnsight_reader(), "transformer-lens": build_transformer_lens_reader()}
    rates = [
        measure_baseline_rate(
            report,
            f"{name} {version(name)}",
            partial(read_with_library, read_states),
            requests,
            expected,
            trial_size=80,
        )
        for name, read_states in libraries.items()
    ]
    report.require_at_least("probe, times the faster library", engine_rate / max(rates), 4)


@torch.no_grad()
def read_with_library(read_states, requests, max_tokens):
    results = {}
    for batch in iter_sorted_batches([len(request.tokens) for request in requests], max_tokens):
        batch_requests = [requests[index] for index in batch]
        hidden = read_states(pad_tokens([request.tokens for request in batch_requests], "cpu"))
        results.update(
            zip(batch, extract_results(None, hidden, batch_requests, [0] * len(batch)), strict=True)
        )
    return [results[index] for index in range(len(requests))]


def build_nnsight_reader():
    from nnsight import NNsight

    traced = NNsight(load_baseline_model())

    def read_states(tokens):
        with traced.trace(tokens, use_cache=False) as tracer:
            hidden = traced.model.layers[LAYER - 1].output.save()
            tracer.stop()
        return hidden

    return read_states


def build_transformer_lens_reader():
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(MODEL, device="cpu", dtype=torch.float32)
    return lambda tokens: bridge(tokens, stop_at_layer=LAYER)


def benchmark_labels(report, engine, workloads):
    requests = flatten_groups(workloads.build_label_reads(60))
    seconds, readings = measure_time(lambda: engine.read(requests))
    engine_rate, expected = len(requests) / seconds, get_log_probs(readings)
    report.print_note(f"labels: engine {engine_rate:.3g} prompts/s")
    baseline_rate = measure_baseline_rate(
        report, "stock", partial(read_with_transformers, load_baseline_model()), requests, expected
    )
    report.require_at_least("labels, times stock", engine_rate / baseline_rate, 2)
    if not skip_if_missing(report, "labels, times lm-eval", "lm_eval"):
        from lm_eval.models.huggingface import HFLM

        read = partial(
            read_with_lm_eval, HFLM(load_baseline_model(), tokenizer=workloads.tokenizer, logits_cache=True)
        )
        lm_eval_rate = measure_baseline_rate(
            report, f"lm-eval {version('lm-eval')}", read, requests, expected, (1, 4, 8), 12
        )
        report.require_at_least("labels, times lm-eval", engine_rate / lm_eval_rate, 2.5)


def read_with_lm_eval(model, requests, batch_size):
    """Score token ids with lm-eval. Its logits cache lets the four labels share one forward pass."""
    model.batch_size_per_gpu = batch_size
    pairs = [(None, request.tokens, [target]) for request in requests for target in request.targets]
    scores = [score for score, _ in model._loglikelihood_tokens(pairs, disable_tqdm=True)]
    return np.reshape(scores, (len(requests), -1))
