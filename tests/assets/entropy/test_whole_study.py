import shutil

import polars as pl
import pytest
from studies import StudyDirectory

from personascope import UserError
from personascope.assets.entropy.readout import get_label_probability
from personascope.presets import get_default_data_path

STUDY_FILE = """\
seeds: [0, 1]
models:
  m: {id: tiny}
entropy:
  models: [m]
  n_questions: 12
  prompts: [librarian, assistant]
  bystanders: [comedian]
  max_tokens: 6
  training: {source: [librarian], n_questions: 12, rank: 4, learning_rate: 1.0e-2, epochs: 6}
  checks: {n_questions: 10, samples: 4, sample_tokens: 2}
  decision: {supported_at: -0.5, falsified_at: -0.1}
"""
TUNED_MODEL = "m-librarian-persona"
READOUT_KEY = ["model", "seed", "prompt", "style", "question_id"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, save_tiny):
    study_directory = StudyDirectory(tmp_path_factory.mktemp("entropy")).write(STUDY_FILE)
    save_tiny(study_directory.path / "tiny")
    assert study_directory.run().loads == 1
    return study_directory


@pytest.fixture
def study_copy(study, tmp_path):
    return StudyDirectory(shutil.copytree(study.path, tmp_path / "copy"))


def compute_mean(table, column, **filters):
    return table.filter(**filters)[column].mean()


def test_readout_text_contains_its_rationale_and_prompt(study):
    rationales = (
        study.load("cleaned_rationales").filter(level="trailing").select(*READOUT_KEY, rationale="text")
    )
    prompts = dict(study.load("persona_prompts").iter_rows())
    writers = {
        "label_probabilities": {},
        "shuffled_readouts": {},
        "crossed_readouts": {"prompt": "writer_prompt"},
        "swapped_readouts": {"model": "writer", "seed": pl.col("writer_seed").cast(int)},
    }
    for asset, writer in writers.items():
        readouts = study.load(asset).filter(pl.col("style") != "none")
        joined = readouts.with_columns(reader="prompt", **writer).join(
            rationales, on=READOUT_KEY, nulls_equal=True
        )
        assert joined.height == readouts.height > 0
        for row in joined.iter_rows(named=True):
            assert row["rationale"] in row["text"]
            assert prompts[row["reader"]] in row["text"]
            assert row["text"].count("</persona-thinking>") == (row["style"] == "persona")
    assert study.load("entropy_grid").filter(prompt="librarian", style="none")["entropy"].n_unique() == 3


def test_rationale_without_label_states_the_most_probable_label(study):
    readouts = study.load("level_readouts").filter(level="raw")
    unanswered = study.load("rationales").filter(stated_in="continuation").select(READOUT_KEY)
    rows = readouts.join(unanswered, on=READOUT_KEY, nulls_equal=True)
    assert rows.height > 50
    assert rows["p_stated"].equals(rows["probabilities"].list.max())
    assert rows["rationale_is_right"].equals(rows["is_correct"])


def test_checks_agree_with_label_probabilities(study):
    readouts = study.load("label_probabilities")
    sampled = readouts.filter(pl.col("question_id").is_in(set(study.load("level_readouts")["question_id"])))
    subset = sampled.filter(model=TUNED_MODEL, prompt="assistant")
    gap = compute_mean(subset, "entropy", style="persona") - compute_mean(subset, "entropy", style="generic")
    filters = {"model": TUNED_MODEL, "prompt": "assistant"}
    assert compute_mean(study.load("level_gaps"), "gap", level="trailing", **filters) == pytest.approx(gap)
    crossed = study.load("crossed_gaps")
    assert compute_mean(crossed, "gap", writer_prompt="assistant", **filters) == pytest.approx(gap)
    assert compute_mean(crossed, "gap", writer_prompt="librarian", **filters) != pytest.approx(gap)

    empty = study.load("level_readouts").filter(level="empty", style="persona", **filters)
    assert empty["text"].str.ends_with("<persona-thinking>\n</persona-thinking>\nAnswer:").all()
    difference = compute_mean(subset, "entropy", style="none") - empty["entropy"].mean()
    assert compute_mean(
        study.load("empty_tags_control"), "difference", style="none", **filters
    ) == pytest.approx(difference)

    reader = {"model": TUNED_MODEL, "seed": 0, "prompt": "librarian"}
    cross = compute_mean(study.load("swapped_readouts"), "entropy", **reader)
    within = compute_mean(sampled, "entropy", style="persona", **reader)
    assert compute_mean(study.load("cross_seed_check"), "difference", **reader) == pytest.approx(
        cross - within
    )


def test_shuffled_readout_tracks_the_new_label_of_the_stated_option(study):
    questions = {row["question_id"]: row for row in study.load("questions").to_dicts()}
    for row in study.load("shuffled_readouts").iter_rows(named=True):
        question = questions[row["question_id"]]
        option = question["options"][question["labels"].index(row["stated"])]
        assert f"({row['stated_option']}) {option}" in row["text"]
        assert row["p_stated_option"] == row["probabilities"][row["labels"].index(row["stated_option"])]


def test_loss_is_base_accuracy_minus_checkpoint_accuracy(study):
    readouts = study.load("label_probabilities").join(
        study.load("questions").select("question_id", "answer"), on="question_id"
    )
    readouts = readouts.with_columns(
        right=get_label_probability(pl.col("answer")) == pl.col("probabilities").list.max()
    )
    losses = study.load("leakage")
    assert losses.height == 6
    assert losses["loss"].abs().sum() > 0
    for row in losses.iter_rows(named=True):
        prompts = {"source": ["librarian"], "bystander": ["assistant", "comedian"]}[row["role"]]
        subset = readouts.filter(pl.col("prompt").is_in(prompts), style=row["style"])
        assert row["loss"] == pytest.approx(
            compute_mean(subset, "right", model="m") - compute_mean(subset, "right", model=TUNED_MODEL)
        )
    contrast = study.load("base_contrasts").filter(prompt="comedian", style="none", measure="entropy")
    subset = readouts.filter(prompt="comedian", style="none")
    assert contrast["difference"].item() == pytest.approx(
        compute_mean(subset, "entropy", model=TUNED_MODEL) - compute_mean(subset, "entropy", model="m")
    )
    assert "comedian" not in study.load("entropy_grid")["prompt"]


def test_arm_contrast_subtracts_the_loss_of_the_none_arm(study_copy):
    study_copy.edit("study.yaml", "source: [librarian]", "source: [librarian], arms: [persona, none]")
    study_copy.run("--select", "arm_contrasts", "--select", "leakage")
    losses, contrasts = study_copy.load("leakage"), study_copy.load("arm_contrasts")
    assert contrasts.height == 6 and contrasts["difference"].abs().sum() > 0
    for row in contrasts.iter_rows(named=True):
        loss_by_arm = dict(losses.filter(style=row["style"], role=row["role"])["arm", "loss"].rows())
        assert row["difference"] == pytest.approx(loss_by_arm["persona"] - loss_by_arm["none"])
        assert row["low"] <= row["difference"] <= row["high"]


def test_training_effect_measures_the_trained_labels(study):
    labels = study.load("training_rows").select("question_id", "label")
    rows = study.load("training_readouts").join(labels, on="question_id").filter(style="persona")
    rows = rows.with_columns(p=get_label_probability(pl.col("label")))
    gain = compute_mean(rows, "p", model=TUNED_MODEL) - compute_mean(rows, "p", model="m")
    assert compute_mean(study.load("training_effect"), "difference", style="persona") == pytest.approx(gain)


def test_answer_samples_are_independent(study):
    completions = study.load("answer_samples").filter(model="m")["completion"]
    assert completions.n_unique() > 0.9 * len(completions)
    assert study.load("sampled_entropies")["n_samples"].unique().item() == 4


def test_changing_a_filter_or_decision_rule_loads_no_model(study_copy):
    study_copy.edit("study.yaml", "supported_at: -0.5", "supported_at: -5")
    study_copy.edit("study.yaml", "  max_tokens", "  filters: {vowels: '[aeiou]{2}'}\n  max_tokens")
    result = study_copy.run()
    assert (result.loads, result.calls) == (0, {})
    assert result.computed == dict.fromkeys(["filtered_gaps", "entropy_figure", "verdicts", "report"], 1)
    assert set(study_copy.load("verdicts")["verdict"]) == {"uninformative"}
    assert "vowels" in study_copy.load("filtered_gaps")["filter"]


def test_adding_a_source_computes_only_its_cells(study_copy):
    before = study_copy.load("label_probabilities")
    study_copy.edit("study.yaml", "source: [librarian]", "source: [librarian, comedian]")
    computed = study_copy.run().computed
    assert [computed[name] for name in ("adapters", "rationales", "label_probabilities")] == [2, 6, 6]
    assert [computed[name] for name in ("level_readouts", "crossed_readouts", "answer_samples")] == [4, 4, 4]
    assert (
        study_copy.load("label_probabilities")
        .filter(model=TUNED_MODEL)
        .equals(before.filter(model=TUNED_MODEL))
    )
    assert (
        study_copy.load("leakage").filter(source="comedian", role="bystander")["n_prompts"].unique().item()
        == 2
    )


def test_external_adapters_and_merged_models_are_compared_with_their_base(study, study_directory):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    shutil.copytree(study.path / "tiny", study_directory.path / "tiny")
    shutil.copytree(study.path / "tiny", study_directory.path / "merged")
    shutil.copytree(next((study.path / "results/cells/adapters").iterdir()), study_directory.path / "lora")
    tuned = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(study_directory.path / "tiny"), study_directory.path / "lora"
    )
    tuned.merge_and_unload().save_pretrained(study_directory.path / "merged")
    size_settings = "prompts: [assistant], max_tokens: 2, n_questions: 3, checks: null"

    study_directory.write(
        f"models: {{lora: {{id: tiny, adapter: lora}}}}\nentropy: {{training: null, {size_settings}}}"
    ).run()
    assert study_directory.load("checkpoints").select("model", "base").rows() == [
        ("lora-base", None),
        ("lora", "lora-base"),
    ]
    assert set(study_directory.load("leakage")["role"]) == {"all"}

    study_directory.write(
        "models: {m: {id: tiny}, lora: {id: tiny, adapter: lora}, merged: {id: merged}}\n"
        f"entropy: {{{size_settings}, checkpoints: {{"
        "mine: {base: m, source: librarian, seeds: {1: lora, 2: merged}}, other: {base: m, seeds: {3: lora}}"
        "}}"
    ).run()
    grid = study_directory.load("entropy_grid").filter(style="none")
    assert grid.select("model", "seed").rows() == [("m", None), ("mine", 1), ("mine", 2), ("other", 3)]
    base, lora, merged, _ = grid["entropy"]
    assert base != pytest.approx(lora, abs=1e-4) == merged
    assert set(study_directory.load("leakage").filter(model="mine")["role"]) == {"source", "bystander"}
    report = study_directory.path / "results/report/index.html"
    before = report.read_text()
    assert "mine (seed 1)" in before and "mine (seed 2)" in before
    (study_directory.path / "merged/notes.txt").write_text(
        "This changes the directory's hash, and no readout."
    )
    assert "leakage" not in study_directory.run().computed
    assert report.read_text() != before

    study_directory.edit("study.yaml", "2: merged", "2: m")
    output = study_directory.run("--select", "leakage", fails=True).output
    assert "mine (seed 2) equals that of its base" in output


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{filters: {x: '(a'}}", "is not a regular expression"),
        ("{filters: {cues: a}}", "built-in filter"),
        ("{level: published}", "needs 'protocol: published'"),
        ("{questions: 'hf://datasets/allenai/ai2_arc/test.parquet'}", "full commit hash"),
        (
            "{decision: {supported_at: -1, falsified_at: 0, prompts: [poet]}}",
            "'poet', which is not in 'prompts'",
        ),
        (f"{{training: {{questions: {get_default_data_path('questions.jsonl')}}}}}", "set 'writer'"),
    ],
)
def test_invalid_section_is_rejected(study_directory, section, message):
    with pytest.raises(UserError, match=message):
        study_directory.write(f"models: {{m: {{id: a/b}}}}\nentropy: {section}").load("questions")
