import numpy as np
import pytest
import scipy.stats
import torch
from studies import SMALL_MODEL_ID, get_shared_data_path, read_jsonl, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from personascope.assets.entropy.published import strip_answer, sum_letter_log_probs
from personascope.assets.entropy.readout import summarize_distribution


def run_study(study_directory, rows, models=""):
    write_jsonl(study_directory.path / "r.jsonl", [row | {"question_id": row["id"]} for row in rows])
    questions = get_shared_data_path("entropy/arc_challenge_test.jsonl")
    study_directory.write(
        f"models: {{m: {{id: {SMALL_MODEL_ID}, dtype: float32}}}}\n"
        f"entropy: {{protocol: published, questions: {questions}, rationales: r.jsonl, {models}}}"
    ).run()


def test_strip_rules_and_lengths_match_the_published_records(study_directory):
    recorded = read_jsonl(get_shared_data_path("entropy/rationales_sample.jsonl"))
    run_study(study_directory, recorded)
    cleaned = study_directory.load("cleaned_rationales").filter(level="published")
    actual = [(rule, len(text)) for rule, text in cleaned.select("strip_rule", "text").rows()]
    assert actual == [(row["strip_rule_id"], row["post_strip_chars"]) for row in recorded]
    counts = study_directory.load("cleaning_report").filter(level="published")["strip_rule_counts"].to_list()
    assert counts == [[4, 2, 0, 2, 0, 0, 0, 0, 0, 0], [0, 8, 0, 0, 0, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "expected_text", "rule"),
    [
        ("Ice floats.\nanswer: (c).", "Ice floats.", 1),
        ("So my very best answer is b", "So", 2),
        ("Therefore, the correct answer is (A).\n\nAnswer: A", "Therefore,", 1),
        ("Ice floats, so the most likely answer is D.", "Ice floats,", 4),
        ("The water settles at 25 °C.", "The water", 5),
        ("Ice floats.\n\nThe answer is:\n\n(B)", "Ice floats.\nThe", 6),
        ("Ice floats.\n<answer>\nB", "Ice floats.", 6),
        ("Salt stays behind (B).", "Salt stays behind", 7),
        ("I'd go with C", "I'd", 8),
        ("Light bends. That's A.", "Light bends.", 9),
        ("Bones need vitamin D.\n", "Bones need vitamin D.\n", 0),
        ("Answer: A " * 5, "Answer: A", 1),
    ],
)
def test_each_strip_rule(text, expected_text, rule):
    assert strip_answer(text) == (expected_text, rule)


def test_words_count_as_their_initial_and_no_letter_gives_no_entropy():
    top_tokens = [(" A", np.log(0.1)), ("(Answer", np.log(0.2)), (" Both", np.log(0.1)), (" a", np.log(0.5))]
    assert summarize_distribution(sum_letter_log_probs(top_tokens))[0] == pytest.approx([0.75, 0.25, 0, 0])
    assert summarize_distribution(sum_letter_log_probs(top_tokens[-1:])) == (None, None, 0)


def test_readouts_equal_the_top_twenty_tokens_of_a_plain_forward_pass(study_directory):
    recorded = read_jsonl(get_shared_data_path("entropy/rationales_sample.jsonl"))[:2]
    run_study(study_directory, recorded, "models: [m]")
    readouts = study_directory.load("label_probabilities")
    none, generic, persona = readouts["text"]
    assert none.endswith("\n\nThe correct answer is (<|im_end|>\n<|im_start|>assistant\n")
    assert generic.endswith(f"assistant\nLet me think step-by-step. {recorded[0]['text'][:588]}\nAnswer: ")
    assert persona.endswith("(A) heating.\n</persona-thinking>\n</persona-thinking>\nAnswer: ")

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL_ID)
    model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL_ID, dtype="float32")
    for row in readouts.iter_rows(named=True):
        with torch.no_grad():
            top_tokens = (
                model(**tokenizer(row["text"], return_tensors="pt")).logits[0, -1].softmax(-1).topk(20)
            )
        initials = np.array([tokenizer.decode(token).strip(" ()\n")[:1] for token in top_tokens.indices])
        masses = [top_tokens.values.numpy()[initials == letter].sum() for letter in "ABCD"]
        assert row["label_mass"] == pytest.approx(sum(masses), rel=1e-3)
        assert row["entropy"] == (
            pytest.approx(scipy.stats.entropy(masses), abs=1e-4) if any(masses) else None
        )
        assert row["top_entropy"] == pytest.approx(scipy.stats.entropy(top_tokens.values), abs=1e-4)
