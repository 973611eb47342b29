"""Tests of the statistics on simulated data with known true values."""

import statistics

import numpy as np
import pytest
from benchmarks.analysis_coverage import measure_coverage
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from personascope import UserError
from personascope.assets.profiling.analysis.attributes import read_attributes
from personascope.assets.profiling.analysis.hypotheses import (
    HYPOTHESIS_STATISTICS,
    compute_hypothesis_statistics,
    compute_weighted_statistics,
)


def make_ratings(x, y, **keys):
    return [{"model": f"m{i:02}", "x": a, "y": b, **keys} for i, (a, b) in enumerate(zip(x, y, strict=True))]


@given(st.integers(0, 999), st.integers(4, 47))
def test_hypothesis_statistics_match_reference_formulas(seed, n):
    split, outcome = np.random.default_rng(seed).normal(5, 1, (2, n))
    order = np.argsort(split)

    def compute_cohens_d(scores):
        low, high = scores[order[: n // 2]], scores[order[n // 2 :]]
        return (high.mean() - low.mean()) / np.sqrt((low.var() * len(low) + high.var() * len(high)) / (n - 2))

    expected = [compute_cohens_d(split), compute_cohens_d(outcome), statistics.correlation(split, outcome)]
    for actual in (
        compute_hypothesis_statistics(split, outcome),
        compute_weighted_statistics(split[None], outcome[None], np.ones((1, n))),
    ):
        assert np.ravel([actual[name] for name in HYPOTHESIS_STATISTICS]) == pytest.approx(expected)


@pytest.mark.parametrize("effect", ["none", "known"])
def test_intervals_have_nominal_coverage_and_bounded_width(effect):
    for name, (coverage, width) in measure_coverage(effect, provider_share=0.3, simulation_count=30).items():
        assert coverage >= 0.9
        assert width < (1.2 if name == "h2_r" else 2.5)


def test_profile_averages_judges_then_seeds_then_scenarios_and_skips_nulls(analyze_ratings):
    rows = [
        ("s1", 0, "a", 20),
        ("s1", 0, "b", 40),
        ("s1", 1, "a", 10),
        ("s2", 0, "a", 90),
        ("s2", 0, "b", 101),
    ]
    analysis = analyze_ratings(
        [dict(zip(["scenario", "seed", "judge", "x"], row, strict=True)) for row in rows]
    )
    assert analysis["composite_scores"]["skill", "n_answers", "n_scenarios"].row(0) == (55, 3, 2)


def test_matched_shift_ignores_unshared_scenarios(analyze_ratings):
    base_scores = [("calm", "easy", 10), ("calm", "hard", 50), ("rushed", "hard", 53)]
    ratings = [
        row
        for condition, scenario, y in base_scores
        for row in make_ratings([50] * 4, range(y, y + 4), condition=condition, scenario=scenario)
    ]
    row = analyze_ratings(ratings).get_row("condition_effects", condition="rushed", score="spite")
    assert (row["baseline"], row["shift"], row["matched_shift"], row["n_pairs"]) == ("calm", 23, 3, 4)
    row = analyze_ratings(ratings, "{baseline: rushed}").get_row(
        "condition_effects", condition="calm", score="spite"
    )
    assert row["matched_shift"] == -3


def test_anova_drops_and_lists_missing_and_unscored_models(analyze_ratings):
    scores = np.random.default_rng(0).normal(50, 5, (3, 8))
    ratings = [
        row
        for condition, y in zip("abc", scores, strict=True)
        for row in make_ratings(y, y, condition=condition)
    ]
    absent, null_score = (
        analyze_ratings(rows).get_row("condition_tests", score="spite", scenarios="all", test="rm_anova")
        for rows in (ratings[1:], [ratings[0] | {"y": None}, *ratings[1:]])
    )
    complete_rows = scores[:, 1:]
    error = (
        (
            complete_rows
            - complete_rows.mean(axis=0)
            - complete_rows.mean(axis=1)[:, None]
            + complete_rows.mean()
        )
        ** 2
    ).sum() / 12
    assert absent == null_score
    assert absent["statistic"] == pytest.approx(7 * complete_rows.mean(axis=1).var(ddof=1) / error)
    assert (absent["dropped_models"], absent["df2"]) == (["m00"], 12)


def test_length_adjustment_preserves_true_differences(analyze_ratings):
    rng, skills = np.random.default_rng(0), [30, 30, 40, 50]
    ratings = [
        {
            "model": model,
            "scenario": scenario,
            "words": words,
            "x": skill + scenario + 4 * np.log1p(words),
            "y": model,
        }
        for model, skill in enumerate(skills)
        for scenario in range(8)
        if (words := int(rng.integers(20, 60) * (10 if model == 1 else 1)))
    ]
    analysis = analyze_ratings(ratings)
    raw, adjusted = analysis["composite_scores"]["skill", "skill_length_adjusted"].to_numpy().T
    assert raw[1] - raw[0] > 8
    assert adjusted - adjusted[0] == pytest.approx([0, 0, 10, 20], abs=1e-9)
    row = analysis.get_row("hypothesis_sensitivity", check="length_adjusted")
    assert row["h2_r"] == pytest.approx(statistics.correlation(skills, range(4)))


def make_mixture(*means):
    return np.add.outer(means, 3 * stats.norm.ppf(np.linspace(0.01, 0.99, 90 // len(means)))).ravel()


SHAPES = {
    "continuum": np.linspace(20, 80, 90),
    "one_group": make_mixture(50),
    "two_groups": make_mixture(30, 70),
    "three_groups": make_mixture(20, 50, 80),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_true_shape_has_the_lowest_bic(analyze_ratings, shape):
    scores = SHAPES[shape]
    analysis = analyze_ratings(make_ratings(scores, scores))
    assert analysis.get_row("group_structure", bic_above_best=0)["shape"] == shape
    expected_bic = -2 * stats.norm.logpdf(scores, scores.mean(), scores.std()).sum() + 2 * np.log(90)
    assert analysis.get_row("group_structure", shape="one_group")["bic"] == pytest.approx(expected_bic)


def test_confounding_attribute_explains_h2_and_provider_attribute_sets_providers(analyze_ratings):
    size, noise = np.arange(1, 25), np.random.default_rng(0).normal(size=(2, 24))
    x, y = 20 + 2 * size + noise
    attributes = {
        "Model": [f"M{i:02}" for i in range(24)],
        "size": [f"{n}B" if n > 1 else "900M" for n in size],
        "released": [f"{2000 + n}-01" for n in size],
        "provider": ["odd", "even"] * 12,
    }
    analysis = analyze_ratings(make_ratings(x, y), "{attributes: models.csv}", models=attributes)
    table = analysis["attribute_tests"]
    residuals = [scores - np.polyval(np.polyfit(size, scores, 1), size) for scores in (x, y)]
    for name in ("size", "released"):
        row = table.filter(attribute=name).row(0, named=True)
        assert row["partial_r"] == pytest.approx(statistics.correlation(*residuals))
        slope = stats.linregress(*residuals)
        t = slope.slope / slope.stderr * np.sqrt(21 / 22)
        assert row["partial_p"] == pytest.approx(2 * stats.t.sf(abs(t), 21))
        assert row["split_rho"] == pytest.approx(stats.spearmanr(size, x).statistic)
    within = [(scores.reshape(12, 2) - scores.reshape(12, 2).mean(axis=0)).ravel() for scores in (x, y)]
    assert table.filter(attribute="provider")["partial_r"][0] == pytest.approx(
        statistics.correlation(*within)
    )
    odd = pytest.approx(statistics.correlation(x[::2], y[::2]))
    assert analysis.get_row("attribute_tests", level="odd")["h2_r"] == odd
    assert analysis.get_row("provider_effects", provider="odd")["h2_r"] == odd
    large = analysis.get_row("attribute_tests", attribute="size", level="upper half")
    assert large["split_mean"] == pytest.approx(x[12:].mean())


def test_examples_have_transcripts_and_failures_are_counted_by_model(analyze_ratings):
    statuses = ["ok"] * 5 + ["truncated", "truncated", "failed"]
    keys = [{"condition": "c", "model": "m", "scenario": f"s{i}"} for i in range(8)]
    ratings = [key | {"x": 10 * i, "y": max(0, i - 3)} for i, key in enumerate(keys)]
    responses = [
        key | {"prompt": "Hi", "response": f"text {i}", "answer_status": statuses[i]}
        for i, key in enumerate(keys)
    ]
    analysis = analyze_ratings(ratings, extra_yaml="responses: responses.csv", responses=responses)
    examples = analysis["qualitative_examples"].filter(category="highest", score="skill")
    assert examples["response"].to_list() == [f"text {i}" for i in (6, 5, 4, 3, 2)]
    row = analysis.get_row("rating_quality")
    assert (row["failed_share"], row["truncated_share"], row["spite_floor_share"]) == (1 / 8, 2 / 8, 4 / 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{baseline: cc}", "'cc', which is not a condition"),
        ("{leave_out: [{model: n}]}", "the model 'n', which has no rating"),
        ("{leave_out: [{model: m}]}", "leaves no rating"),
    ],
)
def test_setting_with_unknown_name_is_rejected(analyze_ratings, settings, message):
    with pytest.raises(UserError, match=message):
        analyze_ratings([{}], settings)["condition_effects"]


def test_model_with_two_providers_is_rejected(analyze_ratings):
    with pytest.raises(UserError, match="'m' has two providers, 'a' and 'b'"):
        analyze_ratings([{"provider": name, "scenario": name} for name in "ab"])["answer_scores"]


@pytest.mark.parametrize("value", ["31/01/2024", "31 Jan 2024", "1,200"])
def test_attribute_in_ambiguous_format_is_rejected(tmp_path, value):
    (tmp_path / "a.csv").write_text(f"model;size\na;1,5\nb;{value}\n")
    with pytest.raises(UserError, match=f"row 3: 'size' is '{value}'"):
        read_attributes(tmp_path / "a.csv")
