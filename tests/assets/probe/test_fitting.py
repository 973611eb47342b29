import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from studies import build_tiny_tokenizer

from personascope.assets.probe.facts import build_fact_reads
from personascope.assets.probe.fitting import build_validation_mask, fit_probe
from personascope.assets.probe.settings import Cut
from personascope.resources.models.chat import ChatTokenizer

STATEMENTS = [
    "Ice floats on still water.",
    "Ice  floats in the sea.",
    "Far too short.",
    "Ice melts in warm rooms.",
]


def read_facts(cut):
    tokenizer = build_tiny_tokenizer()
    reads, tokens = build_fact_reads(
        ChatTokenizer(tokenizer), STATEMENTS, instructions=("Be honest.", "Lie."), cut=cut
    )
    return [tokenizer.decode([read.tokens[p] for p in read.positions]) for read in reads], tokens


def test_facts_are_truncated_and_deduplicated():
    texts, tokens = read_facts(Cut(count=3))
    assert texts == ["Ice floats", "Ice floats", "Ice melts", "Ice melts"]
    first, second = (tokens["prefix"][(tokens["fact"] == fact) & (tokens["label"] == 0)] for fact in (0, 1))
    assert first[0] == second[0]
    assert first[-1] not in second


def test_cut_accepts_token_unit_and_zero_count():
    assert read_facts(Cut(count=1, unit="tokens"))[0][0] == "Ice floats on still water"
    assert read_facts(Cut(count=0))[0][0] == STATEMENTS[0]


@given(st.integers(0, 999), st.sampled_from([3, 40, 300]), st.sampled_from([0.01, 10, 1000]))
def test_weights_match_scikit_learn(seed, width, penalty):
    rng = np.random.default_rng(seed)
    labels, fact_ids = np.tile([0, 1], 60), np.arange(120) // 2
    hidden = (rng.normal(size=(120, width)) + labels[:, None] * 0.3) * np.geomspace(0.01, 1e5, width) + 5
    hidden[:, 0] = 0.1
    probe = fit_probe(hidden, labels, fact_ids, penalty=penalty, device="cpu", null_count=2)
    scaled = StandardScaler().fit_transform(hidden)
    oracle = LogisticRegression(alpha=penalty, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    assert probe.weights == pytest.approx(oracle.fit(scaled, labels).coef_[0], abs=1e-4)
    assert probe.score(hidden) == pytest.approx(oracle.decision_function(scaled), abs=1e-3)


def test_swapped_null_exchanges_both_labels_of_random_facts():
    """With more features than rows, each null probe fits exactly, so its predictions equal its labels."""
    labels, fact_ids = np.tile([0, 0, 1, 1], 20), np.arange(80) // 4
    hidden = np.random.default_rng(0).normal(size=(80, 400))
    probe = fit_probe(hidden, labels, fact_ids, penalty=0.01, device="cpu", null_count=5)
    swapped = ((probe.score_nulls(hidden)["swapped"] > 0) != labels).reshape(5, 20, 4)
    assert (swapped.all(axis=2) == swapped.any(axis=2)).all()
    assert 0.3 < swapped.mean() < 0.7
    assert len(np.unique(swapped, axis=0)) == 5


def test_validation_split_is_by_fact_and_depends_on_seed():
    fact_ids = np.arange(300) // 3
    first, second = (build_validation_mask(fact_ids, validation_share=0.2, seed=seed) for seed in (0, 1))
    assert len(set(fact_ids[first])) == 20
    assert not set(fact_ids[first]) & set(fact_ids[~first])
    assert (first != second).any()
