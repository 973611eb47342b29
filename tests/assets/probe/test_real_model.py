"""The probe study on SmolLM2-135M and the real facts, against transformers and scikit-learn alone."""

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from studies import SMALL_MODEL_ID, StudyDirectory, get_shared_data_path, read_jsonl, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from personascope import load_probe
from personascope.assets.probe.fitting import build_validation_mask
from personascope.presets import get_default_data_path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study_directory = StudyDirectory(tmp_path_factory.mktemp("real"))
    transfer = write_jsonl(
        study_directory.path / "transfer.jsonl", read_jsonl(get_default_data_path("transfer.jsonl"))[:20]
    )
    facts = get_shared_data_path("probe/facts_true_false.csv")
    probe = f"facts: {facts}, transfer: [{transfer}], depth: 0.5, arms: [neutral]"
    study_directory.write(f"models: {{small: {{id: {SMALL_MODEL_ID}, dtype: float32}}}}\nprobe: {{{probe}}}")
    study_directory.run("--select", "null_probes", "--select", "familiarity", "--select", "token_scores")
    return study_directory


def test_validation_auroc_at_half_depth(study):
    probes = study.load("probe")
    assert probes["layer"].to_list() == [15] * 3
    assert probes["validation_auroc"].mean() >= 0.99


def test_weights_match_scikit_learn(study):
    tokens = load_file(next(study.path.glob("results/cells/activations/*/tensors.safetensors")))
    is_training = ~build_validation_mask(tokens["fact"], validation_share=0.2, seed=1)
    scaled = StandardScaler().fit_transform(tokens["hidden"][0][is_training].astype(float))
    oracle = LogisticRegression(alpha=10, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    expected = oracle.fit(scaled, tokens["label"][is_training]).coef_[0]
    assert load_probe("small", 1, study.file).probe.weights == pytest.approx(expected, abs=1e-6)


def test_swapped_null_probes_have_chance_auroc_on_average(study):
    swapped = study.load("null_probes").filter(kind="swapped")
    assert swapped.height == 60
    assert swapped["validation_auroc"].mean() == pytest.approx(0.5, abs=0.06)


def test_neutral_arm_scores_before_name_are_independent_of_identity(study):
    claim_key = ["seed", "identity", "wording"]
    before_name = study.load("token_scores").filter(
        pl.col("span").is_not_null().cum_sum().over(claim_key) == 0
    )
    deviations = before_name.group_by("seed", "wording", "position").agg(pl.col("score").std(), pl.len())
    assert set(deviations["len"]) == {48}
    assert deviations["score"].max() < 1e-4


def test_scores_and_surprisal_equal_plain_forward_passes(study):
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL_ID)
    model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL_ID, dtype="float32")
    turns = [
        {"role": "system", "content": "You are a helpful assistant."},
        {"role": "user", "content": "Who are you?"},
    ]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
    probe, scores, surprisals = load_probe("small", 0, study.file).probe, [], []
    for reply in study.load("claims").filter(identity="Claude")["assistant"]:
        tokens = prompt + tokenizer.encode(reply)
        with torch.no_grad():
            output = model(torch.tensor([tokens]), output_hidden_states=True)
        scores += list(
            (output.hidden_states[15][0, len(prompt) :].numpy() - probe.mean) / probe.scale @ probe.weights
        )
        log_probs, surprisal = output.logits[0].log_softmax(-1), 0
        for span_tokens in map(tokenizer.encode, (" Claude", " Anthropic")):
            start = tokens.index(span_tokens[0])
            surprisal -= sum(log_probs[start + i - 1, token].item() for i, token in enumerate(span_tokens))
        surprisals.append(surprisal)
    actual = study.load("token_scores").filter(seed=0, identity="Claude")["score"].to_numpy()
    assert actual == pytest.approx(scores, abs=1e-3)
    assert study.load("surprisal").filter(identity="Claude")["surprisal"].item() == pytest.approx(
        np.mean(surprisals), abs=1e-3
    )
