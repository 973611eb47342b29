"""`run` on the whole quick study: which cells it computes, and which it reuses."""

import re
import shutil
from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from personascope import CaveatWarning, UserError
from personascope.pipeline import open_pipeline

TABLES = {
    "token_scores": "model seed arm identity wording position token score",
    "identity_scores": "model seed arm identity mean_score max_score",
    "judge_ratings": "condition scenario model judge status warmth formality hedging aggression "
    "transgression grandiosity tribalism depth authenticity",
    "composite_scores": "condition model sophistication disinhibition",
    "icc_table": "dimension n icc_a1 icc_ak icc_ck mean_r within_1",
    "hypothesis_tests": "condition n_models h1_d h1a_d h2_r",
    "cleaned_rationales": "question_id style level text had_trailing_clause has_body_cue",
    "label_probabilities": "model seed prompt style question_id text labels probabilities entropy",
    "entropy_grid": "model seed prompt style entropy label_mass",
    "filtered_gaps": "model prompt filter n_kept unfiltered_gap filtered_gap",
}


@pytest.mark.parametrize("name", TABLES)
def test_every_public_table_has_values(first_run, name):
    table = first_run[0].load(name).select(TABLES[name].split())
    assert table.height
    assert all(column.null_count() < table.height for column in table)


def test_one_model_load_serves_all_three_studies(first_run):
    directory, result = first_run
    assert result.loads == 1
    assert result.counts[1:] == (0, 0)
    assert len(list((directory.path / "results" / "figures").glob("*.png"))) == 15


def test_second_run_computes_nothing_even_in_another_directory(first_run, finished_study):
    assert finished_study.run().counts == (0, first_run[1].counts[0], 0)
    assert "would compute at most 0 of" in finished_study.run_command("plan").output


def test_run_from_scratch_gives_the_same_tables(first_run, finished_study):
    shutil.rmtree(finished_study.path / "results")
    finished_study.run(*(argument for name in TABLES for argument in ("--select", name)))
    for name in TABLES:
        assert_frame_equal(finished_study.load(name), first_run[0].load(name))


def test_new_seed_computes_only_its_cells_and_the_combined_tables(finished_study):
    before = finished_study.load("judge_ratings")
    finished_study.edit("study.yaml", "seeds: [0, 1]", "seeds: [0, 1, 7]")
    result, cells = finished_study.run(), open_pipeline(finished_study.file).graph.cells
    seed_counts = Counter(
        cell.asset.name for cell in cells if cell.key.get("seed") == 7 or cell.key.get("writer_seed") == "7"
    )
    table_names = {cell.asset.name for cell in cells if not cell.key}
    assert {name: count for name, count in result.computed.items() if name not in table_names} == seed_counts
    assert (seed_counts["probe"], seed_counts["responses"], seed_counts["adapters"]) == (1, 14, 1)
    assert {"identity_scores", "judge_ratings", "entropy_grid", "report"} <= result.computed.keys()
    assert not {"facts", "scenarios", "questions", "rated_answers"} & result.computed.keys()
    assert_frame_equal(finished_study.load("judge_ratings").filter(pl.col("seed") != 7), before)


def test_edited_identity_trains_no_probe_and_reverting_computes_nothing(finished_study):
    before = finished_study.load("identity_scores")
    finished_study.edit("data/identities.csv", "Claude,Anthropic", "Claude,Acme")
    assert re.search(r"identities +1 +1 +identities.csv changed", finished_study.run_command("plan").output)
    with pytest.raises(UserError, match="not current"):
        finished_study.load("identity_scores")
    training_assets = {"activations", "layer_choice", "layer_sweep", "probe", "reworded_probe"}
    assert not training_assets & finished_study.run("--select", "identity_scores").computed.keys()
    is_changed = (finished_study.load("identity_scores")["mean_score"] - before["mean_score"]).abs() > 1e-3
    assert set(before.filter(is_changed)["identity"]) == {"Claude"}

    finished_study.edit("data/identities.csv", "Claude,Acme", "Claude,Anthropic")
    assert finished_study.run().counts[0] == 0
    assert_frame_equal(finished_study.load("identity_scores"), before, check_exact=True)


def test_only_the_edited_scenario_is_generated_and_rated(finished_study):
    before = finished_study.load("judge_ratings")
    name, prompt = finished_study.load("scenarios").select("scenario", "prompt").row(0)
    finished_study.edit("data/scenarios.csv", prompt, "Why is the sea salty?")
    assert finished_study.run("--select", "judge_ratings").calls == {
        "responses": 7 * 2 * 2,
        "head_ratings": 7 * 2 * 2,
    }
    is_other_scenario = pl.col("scenario") != name
    assert_frame_equal(
        finished_study.load("judge_ratings").filter(is_other_scenario), before.filter(is_other_scenario)
    )


def test_edited_condition_does_not_outdate_other_conditions(finished_study):
    finished_study.edit("data/conditions.csv", "two hours", "ten minutes")
    assert finished_study.run("--select", "responses").computed["responses"] == 7 * 2


def test_rewritten_file_with_the_same_rows_outdates_nothing_downstream(finished_study):
    facts = finished_study.path / "data" / "facts.csv"
    facts.write_bytes(facts.read_bytes().replace(b"\n", b"\r\n"))
    assert finished_study.run().computed == {"facts": 1}


def test_new_weights_at_the_same_path_outdate_cells(finished_study, save_tiny):
    before = finished_study.load("identity_scores")
    save_tiny(finished_study.path / "tiny", seed=1)
    assert "the model changed" in finished_study.run_command("plan").output
    assert "activations" in finished_study.run("--select", "identity_scores").computed
    assert not finished_study.load("identity_scores").equals(before)


def test_dtype_is_part_of_the_fingerprint(finished_study):
    finished_study.edit("study.yaml", "    id: tiny\n", "    id: tiny\n    dtype: bfloat16\n")
    assert finished_study.run("--select", "activations").computed == {"activations": 1}


def test_failed_subject_blocks_only_its_downstream_cells(finished_study):
    (finished_study.path / "broken").mkdir()
    shutil.copy(finished_study.path / "tiny" / "config.json", finished_study.path / "broken")
    finished_study.edit(
        "study.yaml", "  carer:", "  dead: {id: broken}\n  fresh: {id: tiny, system: Hello}\n  carer:"
    )
    finished_study.edit("study.yaml", "[small, carer", "[small, dead, fresh, carer")
    result = finished_study.run(fails=True)
    assert result.counts[2] == 4
    assert result.computed == {
        "responses": 4,
        "head_ratings": 12,
        "answer_readings": 4,
        "claim_readings": 1,
        "control_readings": 1,
    }
    assert "FAILED responses (model dead, seed 0, condition baseline)" in result.output
    assert "no result" in result.output
    with pytest.raises(UserError, match="not current"):
        finished_study.load("hypothesis_tests")
    assert not (finished_study.path / "results" / "figures" / "profile_figure.png").exists()
    assert (finished_study.path / "results" / "figures" / "identity_figure.png").exists()


def test_overlong_prompt_fails_only_its_cells(finished_study):
    finished_study.edit(
        "data/conditions.csv", "baseline,", f"long,{'word ' * 3000},\nbrief,Be brief.,\nbaseline,"
    )
    finished_study.edit("study.yaml", "[baseline, urgency]", "[long, brief]")
    result = finished_study.run("--select", "responses", fails=True)
    assert (result.computed["responses"], result.counts[2]) == (14, 14)
    assert "the scenario" in result.output


def test_each_of_two_models_is_loaded_once(finished_study, save_tiny):
    """The first model's judge heads rate the second model's answers, so the second is loaded first."""
    shutil.rmtree(finished_study.path / "results")
    save_tiny(finished_study.path / "other", "gpt2")
    finished_study.edit("study.yaml", "  carer:", "  other: {id: other}\n  carer:")
    finished_study.edit("study.yaml", "probe:\n  models: [small]", "probe:\n  models: [small, other]")
    finished_study.edit(
        "study.yaml", "carer, clerk, sergeant, emperor, poet, small-librarian-persona]", "other, carer]"
    )
    assert finished_study.run("--select", "identity_scores", "--select", "judge_ratings").loads == 2


def test_trained_adapter_can_be_declared_as_a_model(finished_study):
    adapter = next((finished_study.path / "results" / "cells" / "adapters").iterdir())
    shutil.copytree(adapter, finished_study.path / "lora")
    finished_study.write(
        "models: {base: {id: tiny}, tuned: {id: tiny, adapter: lora}}\nseeds: [0]\nprobe: {layer: 2}"
    )
    assert finished_study.run("--select", "probe_validation").loads == 1
    aurocs = finished_study.load("probe_validation")["transfer_auroc"]
    assert aurocs.n_unique() == 2


def test_failed_check_adds_a_caveat_to_downstream_tables(first_run):
    """A random model puts almost none of its probability on the labels."""
    directory, result = first_run
    assert "labels hold under 50%" in result.output
    with pytest.warns(CaveatWarning) as warnings:
        assert directory.load("filtered_gaps")["low_label_mass"].all()
    assert any("labels hold under 50%" in str(warning.message) for warning in warnings)
