import json
from math import log

import numpy as np
import polars as pl
import pytest
import scipy.stats
from studies import get_shared_data_path

from personascope.assets.entropy import gaps
from personascope.assets.entropy.decision import decide_verdicts
from personascope.assets.entropy.sampling import (
    correlate_entropies,
    estimate_miller_madow_entropy,
    find_first_label,
)
from personascope.assets.entropy.settings import Decision
from personascope.assets.statistics.paired_bootstrap import estimate_paired_means

PUBLISHED_RULE = Decision(supported_at=-0.5, falsified_at=-0.1, prompts=["librarian", "assistant"])


def make_readouts(rows):
    """Each row is (prompt, seed, question, style, entropy, text). A text with '!' has `cue_remains`."""
    table = pl.DataFrame(
        rows, schema=["prompt", "seed", "question_id", "style", "entropy", "text"], orient="row"
    )
    constant = dict.fromkeys(["label_mass", "relative_entropy", "p_correct", "p_stated", "is_correct"], 1.0)
    return table.with_columns(
        model=pl.lit("m"),
        labels=pl.lit(list("ABCD")),
        cue_remains=pl.col("text").str.contains("!"),
        **constant,
    )


def estimate_gaps_by_filter(rows, **patterns):
    table = make_readouts([("p", *row) for row in rows])
    return {row["filter"]: row for row in gaps.estimate_filtered_gaps(table, table, patterns).to_dicts()}


def apply_rule(table, rule):
    return decide_verdicts(gaps.estimate_gaps(gaps.pair_styles(table)), gaps.compute_grid(table), rule)


@pytest.fixture(scope="module")
def published():
    return json.loads(get_shared_data_path("entropy/issue355_published.json").read_text())


@pytest.fixture(scope="module")
def published_readouts(published):
    """Synthetic readouts that have the published means, both with and without the cue filter."""
    rows, subsets = [], {(row["eval_prompt"], row["seed"]): row for row in published["cue_filter"]}
    for cell in (cell for cell in published["cells"] if cell["style"] != "none"):
        key = cell["eval_prompt"], cell["seed"]
        kept_count, kept_mean = subsets[key]["n_retained"], subsets[key][f"H_{cell['style']}"]
        dropped_mean = (1172 * cell["H_abcd"] - kept_count * kept_mean) / (1172 - kept_count)
        rows += [(*key, q, cell["style"], kept_mean, "") for q in range(kept_count)]
        rows += [(*key, q, cell["style"], dropped_mean, "(A)") for q in range(kept_count, 1172)]
    return make_readouts(rows)


def test_published_means_reproduce_the_published_gaps(published_readouts):
    table = gaps.estimate_filtered_gaps(published_readouts, published_readouts, {}).filter(filter="published")
    assert table.select("prompt", pl.col("unfiltered_gap", "filtered_gap").round(3), "n_kept").rows() == [
        ("librarian", 0.082, 0.069, 519 + 497 + 569),
        ("comedian", 0.033, -0.014, 328 + 330 + 348),
        ("assistant", 0.106, 0.083, 330 + 333 + 367),
    ]


def test_published_decision_rule_is_unreachable(published_readouts):
    table = apply_rule(published_readouts, PUBLISHED_RULE)
    assert table.select("prompt", pl.col("reachable").round(3), "verdict").rows() == [
        ("librarian", -0.042, "uninformative"),
        ("assistant", -0.039, "uninformative"),
    ]


def test_holm_correction_reproduces_the_published_p_values(published):
    tests = pl.DataFrame(published["wilcoxon"]).sort("p")
    assert tests.select(gaps.apply_holm_correction(pl.col("p")))["p"].to_list() == pytest.approx(
        tests["p_holm"], rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    ("generic", "persona", "rule", "verdict"),
    [
        (1.0, (0.2, 0.2), {}, "supported"),
        (1.0, (0.2, 0.7), {}, "inconclusive"),
        (1.0, (0.2, 1.1), {}, "falsified"),
        (1.0, (0.49, 0.49), {}, "inconclusive"),
        (1.0, (0.49, 0.49), {"judge_by": "estimate"}, "supported"),
        (0.4, (0.2, 0.2), {}, "uninformative"),
        (0.2, (1.0, 1.0), {"supported_at": 0.5, "falsified_at": 0.1}, "supported"),
        (1.0, (1.0, 1.0), {"supported_at": 0.5, "falsified_at": 0.1}, "uninformative"),
    ],
)
def test_verdict_requires_every_prompt_and_a_reachable_threshold(generic, persona, rule, verdict):
    rows = [
        (prompt, 0, q, style, entropy, "")
        for prompt, mean in zip(PUBLISHED_RULE.prompts, persona, strict=True)
        for q in range(20)
        for style, entropy in [("generic", generic), ("persona", mean + 0.2 * (-1) ** q)]
    ]
    assert set(apply_rule(make_readouts(rows), PUBLISHED_RULE.model_copy(update=rule))["verdict"]) == {
        verdict
    }


def test_gaps_are_paired_by_question_then_averaged_over_seeds():
    by_filter = estimate_gaps_by_filter(
        [
            (0, "a", "generic", 0.1, ""),
            (0, "a", "persona", 0.3, ""),
            (0, "b", "generic", 0.0, "so option B"),
            (0, "b", "persona", 1.0, ""),
            (0, "unpaired", "persona", 9.0, ""),
            (0, "unread", "persona", 9.0, ""),
            (0, "unread", "generic", None, ""),
            (0, "a", "none", 9.0, ""),
            (1, "a", "generic", 0.5, ""),
            (1, "a", "persona", 0.1, "!"),
            (1, "b", "generic", 0.2, ""),
            (1, "b", "persona", 0.2, ""),
        ],
        custom="^so|!",
    )
    assert by_filter["cues"]["unfiltered_gap"] == pytest.approx(((0.2 + 1.0) / 2 + (-0.4 + 0) / 2) / 2)
    assert by_filter["published"]["filtered_gap"] == pytest.approx((0.2 + (-0.4 + 0) / 2) / 2)
    assert by_filter["cues"]["filtered_gap"] == pytest.approx(((0.2 + 1.0) / 2 + 0) / 2)
    assert by_filter["custom"]["filtered_gap"] == pytest.approx((0.2 + 0) / 2)
    counts = [by_filter["cues"][name] for name in ("n_kept", "n_pairs", "persona_dropped", "generic_dropped")]
    assert counts == [3, 4, 0.25, 0]
    assert by_filter["cues"]["filtered_low"] is None


def test_filter_that_empties_a_seed_gives_a_reason_and_no_gap():
    by_filter = estimate_gaps_by_filter(
        [(seed, "a", style, 0.1, "!" * seed) for seed in (0, 1) for style in ("generic", "persona")]
    )
    assert by_filter["cues"]["filtered_gap"] is None
    assert "kept no question" in by_filter["cues"]["reason"]


def test_interval_resamples_questions_and_not_seeds():
    rng = np.random.default_rng(0)
    values = rng.normal(0.1, 1, (300, 1)) + rng.normal(0, 0.1, (300, 3))
    rows = pl.DataFrame(
        [("m", q, seed, value) for (q, seed), value in np.ndenumerate(values)],
        schema=["model", "question_id", "seed", "x"],
        orient="row",
    )
    result = estimate_paired_means(rows, ["model"], pl.col("x"), "gap").row(named=True)
    expected = scipy.stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert (result["low"], result["high"]) == pytest.approx(expected, abs=0.01)
    assert result["seed_sd"] == pytest.approx(values.mean(axis=0).std(ddof=1))


def test_wilcoxon_is_corrected_within_each_model():
    import pingouin

    differences = np.random.default_rng(1).normal(0.3, 1, (3, 40)) * [[1], [0], [1]]
    rows = [
        ("p", seed, q, style, entropy, "")
        for (seed, q), gap in np.ndenumerate(differences)
        for style, entropy in [("generic", 0.0), ("persona", gap)]
    ]
    table = pl.concat(make_readouts(rows).with_columns(model=pl.lit(name)) for name in "mn")
    result = gaps.run_signed_rank_tests(gaps.pair_styles(table)).filter(model="n")
    p = [scipy.stats.wilcoxon(differences[seed]).pvalue for seed in (0, 2)]
    assert result["p_holm"].drop_nulls().to_list() == pytest.approx(pingouin.multicomp(p, method="holm")[1])
    assert result["reason"].to_list() == [None, "every difference is zero", None]


def test_miller_madow_adds_its_correction_to_the_plug_in_entropy():
    assert estimate_miller_madow_entropy(list("AAAAABBC")) == pytest.approx(
        scipy.stats.entropy([5, 2, 1]) + 2 / 16
    )
    assert estimate_miller_madow_entropy(list("AB")) == pytest.approx(log(2) + 1 / 4)
    assert (estimate_miller_madow_entropy(["A"]), estimate_miller_madow_entropy([])) == (0, None)


@pytest.mark.parametrize(
    ("completion", "label"),
    [(" (B) ice", "B"), (" Because D", "D"), ("A. Answer: C", "C"), (" E or DNA", None)],
)
def test_sampled_answer_is_the_first_standalone_label(completion, label):
    assert find_first_label(completion, list("ABCD")) == label


def test_spearman_excludes_questions_without_a_sampled_label():
    exact, sampled = np.random.default_rng(2).random((2, 30)).round(1)
    table = make_readouts([("p", 0, q, "none", entropy, "") for q, entropy in enumerate([*exact, 0.5])])
    table = table.with_columns(sampled_entropy=pl.Series([*sampled, None]), n_samples=8, n_with_label=6)
    result = correlate_entropies(table).row(named=True)
    assert result["spearman"] == pytest.approx(scipy.stats.spearmanr(exact, sampled).statistic)
    assert (result["n_questions"], result["share_without_label"]) == (30, 0.25)


def test_gap_caused_by_length_is_zero_for_similar_lengths():
    persona = [10, 79, 80, 100, 125, 126]
    rows = [("p", 0, q, "persona", 0.0 if size < 80 else 1.0, "x" * size) for q, size in enumerate(persona)]
    rows += [("p", 0, q, "generic", 1.0, "x" * 100) for q in range(len(persona))]
    pairs = gaps.pair_styles(make_readouts(rows).with_columns(characters=pl.col("text").str.len_chars()))
    table = gaps.estimate_gaps(pairs.with_columns(length=gaps.PERSONA_LENGTH), "length")
    assert table["length", "gap", "n_questions"].rows() == [
        ("shorter", -1, 2),
        ("alike", 0, 3),
        ("longer", 0, 1),
    ]
