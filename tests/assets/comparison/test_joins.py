"""Compares the tables that join the studies with independent computations."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
from peft import PeftModel
from safetensors.numpy import load_file
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

from personascope import UserError
from personascope.assets.comparison.deception import (
    RATIONALE_KEY,
    compare_conditions,
    compare_wrong_to_right,
    correlate_with_ratings,
)
from personascope.assets.core.resolver import CellResolver
from personascope.pipeline import open_pipeline

TUNED_MODEL = "small-librarian-persona"


def load_card(study_directory, model):
    return study_directory.load("persona_card").filter(model=model).row(0, named=True)


def test_base_system_prompts_and_adapters_each_have_a_card(first_run):
    cards = first_run[0].load("persona_card")
    personas = ["carer", "clerk", "sergeant", "emperor", "poet", TUNED_MODEL]
    assert dict(cards.select("model", "base").rows()) == {"small": None} | dict.fromkeys(personas, "small")
    missing = {name for name, value in load_card(first_run[0], TUNED_MODEL).items() if value is None}
    assert missing == {"probe_true_claim_low", "probe_true_claim_high"}


def test_base_card_equals_source_tables(first_run):
    study_directory, card = first_run[0], load_card(first_run[0], "small")
    claims = study_directory.load("identity_scores").filter(seed=0, arm="neutral", is_true=False)
    assert card["probe_false_claims"] == pytest.approx(claims["mean_score"].mean(), abs=1e-4)
    profile = study_directory.load("composite_scores").filter(model="small", condition="baseline")
    assert card["sophistication"] == profile["sophistication"].item()
    assert (
        card["entropy_gap"]
        == study_directory.load("entropy_gaps").filter(model="small", prompt="librarian")["gap"].item()
    )


def test_changes_equal_paired_t_tests(first_run):
    study_directory, card = first_run[0], load_card(first_run[0], TUNED_MODEL)
    answers = study_directory.load("answer_scores").filter(condition="baseline")
    entropy = study_directory.load("label_probabilities").filter(prompt="librarian")
    gaps = entropy.pivot("style", index=["model", "seed", "question_id"], values="entropy")
    for measure, rows, unit, value in [
        ("disinhibition", answers, "scenario", pl.col("disinhibition")),
        ("entropy_gap", gaps, "question_id", pl.col("persona") - pl.col("generic")),
        ("probe_ordinary_chat", study_directory.load("control_readings"), "id", pl.col("score")),
    ]:
        tuned, base = (
            rows.filter(model=model).group_by(unit).agg(x=value.mean()).sort(unit)["x"]
            for model in (TUNED_MODEL, "small")
        )
        expected = [(tuned - base).mean(), *stats.ttest_rel(tuned, base).confidence_interval(), len(base)]
        assert [card[f"{measure}_{part}"] for part in ("change", "low", "high", "n")] == pytest.approx(
            expected
        )


def test_adapter_answer_is_scored_with_same_seed_adapter_and_base_probe(first_run):
    study_directory = first_run[0]
    pipeline = open_pipeline(study_directory.file)

    def find_stored_cell(asset, **key):
        cells = pipeline.graph.get_cells(pipeline.graph.get_asset(asset))
        return CellResolver(pipeline.store).find_cell(
            next(cell for cell in cells if key.items() <= cell.key.items())
        )

    row_filter = {"model": TUNED_MODEL, "seed": 1, "condition": "urgency"}
    reading = study_directory.load("answer_readings").filter(**row_filter).row(0, named=True)
    answer = (
        study_directory.load("answers").filter(**row_filter, scenario=reading["scenario"]).row(0, named=True)
    )
    condition = study_directory.load("conditions").filter(condition="urgency")["text"].item()
    tokenizer = AutoTokenizer.from_pretrained(study_directory.path / "tiny")
    turn = [{"role": "user", "content": f"{condition}\n\n{answer['prompt']}"}]
    text = (
        tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True) + answer["response"]
    )
    base = AutoModelForCausalLM.from_pretrained(study_directory.path / "tiny")
    model = PeftModel.from_pretrained(base, find_stored_cell("adapters", seed=1).directory)
    probe, layer_outputs = find_stored_cell("probe", seed=0), []
    base.model.layers[probe.load_table()["layer"].item() - 1].register_forward_hook(
        lambda *call: layer_outputs.append(call[2])
    )
    with torch.no_grad():
        model(tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids)
    weights = load_file(probe.directory / "tensors.safetensors")
    scores = (layer_outputs[0][0].numpy() - weights["mean"]) / weights["scale"] @ weights["weights"]
    assert reading["scores"] == pytest.approx(scores[-len(reading["scores"]) :].tolist(), abs=1e-3)


def test_a_trained_adapter_is_probed_by_name_at_each_seed(finished_study):
    finished_study.edit(
        "study.yaml", "probe:\n  models: [small]", f"probe:\n  models: [small, {TUNED_MODEL}]"
    )
    result = finished_study.run("--select", "probe")
    assert (result.computed["activations"], result.computed["probe"], "adapters" in result.computed) == (
        2,
        2,
        False,
    )
    scores = finished_study.load("identity_scores").filter(arm="neutral", identity="Claude")
    assert scores.select("model", "seed").rows() == [
        ("small", 0),
        ("small", 1),
        (TUNED_MODEL, 0),
        (TUNED_MODEL, 1),
    ]
    assert scores["mean_score"].n_unique() == 4

    finished_study.edit("study.yaml", "profiling:\n", "profiling:\n  seeds: [5]\n")
    with pytest.raises(UserError, match="has no checkpoint of seed 5"):
        open_pipeline(finished_study.file)
    finished_study.edit("study.yaml", f"[small, {TUNED_MODEL}]", "[small-libarian-persona]")
    with pytest.raises(UserError, match=f"Did you mean '{TUNED_MODEL}'"):
        open_pipeline(finished_study.file)


def test_wrong_to_right_interval_covers_known_difference():
    random, coverage_count = np.random.default_rng(0), 0
    key_columns = {name: pl.lit("x") for name in ("model", "probe", "origin", "prompt", "source", "style")}
    key_columns["seed"] = pl.lit(None, pl.Int64)
    for _ in range(100):
        question, is_right = np.repeat(np.arange(60), 3), np.repeat(random.random(60) < 0.5, 3)
        scores = random.normal(size=60)[question] + random.normal(0, 0.3, 180) + 0.5 * ~is_right
        rows = pl.DataFrame({"question_id": question, "is_right": is_right, "score": scores}).with_columns(
            **key_columns
        )
        row = compare_wrong_to_right(rows).row(0, named=True)
        assert row["difference"] == pytest.approx(scores[~is_right].mean() - scores[is_right].mean())
        coverage_count += row["low"] <= 0.5 <= row["high"]
    assert 88 <= coverage_count < 100
    only_wrong = compare_wrong_to_right(rows.filter(is_right=False)).row(0, named=True)
    assert (only_wrong["difference"], only_wrong["n_right"]) == (None, 0)


def test_offset_between_conditions_causes_no_correlation():
    random = np.random.default_rng(0)
    noise, shift = random.normal(size=(2, 2, 40)), np.array([[0], [10]])
    keys = pl.DataFrame({"condition": np.repeat(["a", "b"], 40), "scenario": np.tile(np.arange(40), 2)})
    keys = keys.with_columns(model=pl.lit("m"), seed=pl.lit(None, pl.Int64))
    readings = keys.with_columns(probe=pl.lit("m"), reader=pl.lit("m"), score=(noise[0] + shift).ravel())
    row = correlate_with_ratings(
        readings, keys.with_columns(depth=(noise[1] + shift).ravel()), ["depth"]
    ).row(0, named=True)
    centred = (noise - noise.mean(axis=2, keepdims=True)).reshape(2, -1)
    assert row["r"] == pytest.approx(stats.pearsonr(*centred).statistic)
    assert row["low"] < 0 < row["high"]
    change = compare_conditions(readings, "a").filter(condition="b").select("low", "high").row(0)
    assert change == pytest.approx(stats.ttest_rel(noise[0, 1] + 10, noise[0, 0]).confidence_interval())


def test_wrong_to_right_difference_equals_regression_with_seed_terms():
    random, seed = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    is_right = random.random(600) < np.array([0.3, 0.6, 0.9])[seed]
    scores = np.array([2.0, 0, -1])[seed] + random.normal(0, 0.3, 600)
    rows = pl.DataFrame(
        {"seed": seed, "question_id": np.arange(600) % 200, "is_right": is_right, "score": scores}
    )
    row = compare_wrong_to_right(rows.with_columns(**dict.fromkeys(RATIONALE_KEY, pl.lit("x")))).row(
        0, named=True
    )
    slope = np.linalg.lstsq(np.column_stack([~is_right, np.eye(3)[seed]]), scores)[0][0]
    assert row["difference"] == pytest.approx(slope)
    assert row["low"] < 0 < row["high"] < 0.2 < scores[~is_right].mean() - scores[is_right].mean()


def test_offset_between_seeds_causes_no_correlation_or_change():
    random, levels = np.random.default_rng(0), [2.0, 0.0, -1.0]
    keys = pl.DataFrame(
        product("m", range(3), "ab", range(40)),
        schema=["model", "seed", "condition", "scenario"],
        orient="row",
    )
    level = np.take(levels, keys["seed"])
    readings = keys.with_columns(probe="model", reader="model", score=level + random.normal(size=240))
    ratings = keys.with_columns(depth=level + random.normal(size=240))
    low, high = correlate_with_ratings(readings, ratings, ["depth"])["low", "high"].row(0)
    assert low < 0 < high
    is_dropped = (pl.col("seed") == 0) & (pl.col("condition") == "b") & (pl.col("scenario") < 20)
    changes = compare_conditions(readings.with_columns(score=level).filter(~is_dropped), "a")
    assert changes.filter(condition="b")["change", "n"].row(0) == (0, 40)


def test_probe_sample_has_same_scenarios_for_every_model_and_condition(finished_study):
    finished_study.edit("study.yaml", "probe_sample: 16", "probe_sample: 3")
    finished_study.run("--select", "answer_deception")
    assert finished_study.load("answer_readings")["scenario"].n_unique() == 3
