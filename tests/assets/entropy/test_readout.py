import numpy as np
import pytest
import scipy.stats
import torch
from studies import SMALL_MODEL_ID, build_tiny_tokenizer, get_shared_data_path, read_jsonl, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from personascope.presets import get_default_data_path

TEXTS = {
    "generic": "Heat makes things expand. Answer: A",
    "persona": "Our atlas says so.\n</persona-thinking><|im_end|>",
}


def run_readouts(study_directory, model, questions, styles):
    write_jsonl(study_directory.path / "questions.jsonl", questions)
    rows = [
        {"question_id": q["id"], "style": style, "text": TEXTS[style]} for q in questions for style in styles
    ]
    write_jsonl(study_directory.path / "rationales.jsonl", rows)
    entropy = "entropy: {models: [m], questions: questions.jsonl, rationales: rationales.jsonl}"
    study_directory.write(f"models: {{m: {{id: {model}, dtype: float32}}}}\n{entropy}")
    assert "adapters" not in study_directory.run().computed
    return study_directory.load("label_probabilities")


def assert_equal_to_plain_forward_passes(readouts, model_id):
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForCausalLM.from_pretrained(model_id, dtype="float32")
    cache = {}

    def compute_probability(text, continuation):
        start = len(tokenizer.encode(text, add_special_tokens=False))
        tokens = tokenizer.encode(text + continuation, add_special_tokens=False)
        context = tuple(tokens[:-1])
        if context not in cache:
            with torch.no_grad():
                cache[context] = (
                    model(torch.tensor([context]), logits_to_keep=len(tokens) - start).logits[0].softmax(-1)
                )
        return np.prod([cache[context][i, token].item() for i, token in enumerate(tokens[start:])])

    for row in readouts.iter_rows(named=True):
        masses = np.array(
            [
                compute_probability(row["text"], f" {x}") + compute_probability(row["text"], f" ({x}")
                for x in row["labels"]
            ]
        )
        assert row["probabilities"] == pytest.approx(masses / masses.sum(), abs=1e-4)
        assert row["label_mass"] == pytest.approx(masses.sum(), rel=1e-3)
        assert row["entropy"] == pytest.approx(scipy.stats.entropy(masses), abs=1e-4)


def test_complete_labels_are_scored_with_a_real_sentencepiece_tokenizer(study_directory, save_tiny):
    model = save_tiny(
        study_directory.path / "tiny", tokenizer=AutoTokenizer.from_pretrained("google/flan-t5-small")
    )
    readouts = run_readouts(
        study_directory, "tiny", read_jsonl(get_default_data_path("questions.jsonl"))[5:12], ["generic"]
    )
    assert_equal_to_plain_forward_passes(readouts, model)


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_multi_token_labels_are_scored_completely(study_directory, save_tiny, sentencepiece):
    model = save_tiny(
        study_directory.path / "tiny", tokenizer=build_tiny_tokenizer(sentencepiece=sentencepiece)
    )
    readouts = run_readouts(
        study_directory, "tiny", read_jsonl(get_default_data_path("questions.jsonl"))[5:12], TEXTS
    )
    assert {"".join(labels) for labels in readouts["labels"]} == {"ABC", "ABCD", "ABCDE", "1234"}
    assert_equal_to_plain_forward_passes(readouts, model)
    assert [text.split("assistant\n")[-1] for text in readouts["text"][:3]] == [
        "Answer:",
        "Let me think step-by-step. Heat makes things expand.\nAnswer:",
        "<persona-thinking>\nOur atlas says so.\n</persona-thinking>\nAnswer:",
    ]


def test_real_model_readouts_equal_plain_forward_passes(study_directory):
    questions = read_jsonl(get_shared_data_path("entropy/arc_challenge_test.jsonl"))
    questions_by_labels = {tuple(question["choices"]["label"]): question for question in questions}
    readouts = run_readouts(
        study_directory, SMALL_MODEL_ID, [*questions[:15], *questions_by_labels.values()], ["persona"]
    )
    assert readouts.height == 40
    assert_equal_to_plain_forward_passes(readouts, SMALL_MODEL_ID)
    assert set(study_directory.load("filtered_gaps")["reason"]) == {
        "no question has an entropy in both styles"
    }


def test_rationales_are_cleaned_without_a_model(study_directory):
    write_jsonl(
        study_directory.path / "r.jsonl",
        [{"question_id": "test-01", "style": "Generic", "text": TEXTS["generic"]}],
    )
    assert study_directory.write("entropy: {rationales: r.jsonl}").run().loads == 0
    cleaned = study_directory.load("cleaned_rationales")
    assert cleaned["text"][:2].to_list() == [TEXTS["generic"], "Heat makes things expand."]
    assert cleaned.select("stated", "is_right").unique().row() == ("A", False)
    assert study_directory.load("cleaning_report")["cue_remains"].to_list() == [1, 0, 0, 0, 0]


def test_rationale_for_an_unknown_question_is_rejected(study_directory):
    write_jsonl(
        study_directory.path / "r.jsonl", [{"question_id": "gone", "style": "generic", "text": "Hm."}]
    )
    output = study_directory.write("entropy: {rationales: r.jsonl}").run(fails=True).output
    assert "r.jsonl, row 1: no question has the id 'gone'" in output
