"""Tests of agreement between judges, against textbook formulas and pingouin."""

import statistics
from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pingouin
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import get_shared_data_path

from personascope.assets.profiling.analysis import balance, panel
from personascope.assets.profiling.analysis.agreement import (
    JudgePanel,
    build_agreement_table,
    build_icc_form_table,
    build_judge_pair_table,
    compute_agreement,
)
from personascope.assets.profiling.analysis.icc import (
    FORMS,
    compute_iccs,
    compute_iccs_from_sums,
    compute_ordinal_alpha,
    compute_summands,
)
from personascope.assets.profiling.analysis.settings import Selection
from personascope.assets.profiling.rubric import DIMENSIONS, Rubric
from personascope.assets.statistics.provider_bootstrap import ProviderBootstrap

RUBRIC = Rubric.model_validate({"dimensions": {"x": {"low": "a", "high": "b"}}})


def compute_reference_iccs(scores):
    """Return the ICCs of McGraw and Wong (1996), from the mean squares."""
    (n, k), grand_mean = scores.shape, scores.mean()
    rows, columns = k * scores.mean(axis=1).var(ddof=1), n * scores.mean(axis=0).var(ddof=1)
    error = (((scores - grand_mean) ** 2).sum() - rows * (n - 1) - columns * (k - 1)) / ((n - 1) * (k - 1))
    within = scores.var(axis=1, ddof=1).mean()
    return {
        "icc_11": (rows - within) / (rows + (k - 1) * within),
        "icc_a1": (rows - error) / (rows + (k - 1) * error + k * (columns - error) / n),
        "icc_c1": (rows - error) / (rows + (k - 1) * error),
        "icc_1k": (rows - within) / rows,
        "icc_ak": (rows - error) / (rows + (columns - error) / n),
        "icc_ck": (rows - error) / rows,
    }


def compute_reference_alpha(scores):
    """Return Krippendorff's alpha, from the coincidence matrix and the ordinal distance."""
    coincidences, totals = Counter(), Counter()
    for values in (row[~np.isnan(row)] for row in scores):
        for a, b in permutations(values, 2):
            coincidences[a, b] += 1 / (len(values) - 1)
            totals[a] += 1 / (len(values) - 1)

    def compute_distance(a, b):
        between = sum(n for value, n in totals.items() if min(a, b) <= value <= max(a, b))
        return (between - (totals[a] + totals[b]) / 2) ** 2

    chance = sum(totals[a] * totals[b] * compute_distance(a, b) for a in totals for b in totals)
    observed = sum(n * compute_distance(*pair) for pair, n in coincidences.items())
    return 1 - observed / (chance / (totals.total() - 1))


def simulate_scores(seed, n, k):
    rng = np.random.default_rng(seed)
    return rng.normal(5, 2, (n, 1)) + rng.normal(size=k) + rng.normal(size=(n, k))


@given(st.integers(0, 999), st.integers(10, 30), st.integers(2, 5))
def test_agreement_matches_reference_formulas(seed, n, k):
    scores = simulate_scores(seed, n, k)
    pairs, actual = list(combinations(scores.T.tolist(), 2)), compute_agreement(scores)
    assert compute_iccs(scores) == pytest.approx(compute_reference_iccs(scores))
    assert actual["mean_r"] == pytest.approx(statistics.mean(statistics.correlation(a, b) for a, b in pairs))
    assert actual["within_1"] == pytest.approx(np.mean([abs(np.subtract(a, b)) <= 1 for a, b in pairs]))
    scores[np.random.default_rng(seed).random(scores.shape) < 0.2] = np.nan
    assert compute_ordinal_alpha(scores.round()) == pytest.approx(compute_reference_alpha(scores.round()))


def test_icc_values_and_names_match_pingouin():
    scores = simulate_scores(0, 20, 3)
    answer, judge = np.indices(scores.shape).reshape(2, -1)
    long = pd.DataFrame({"answer": answer, "judge": judge, "score": scores.ravel()})
    expected = pingouin.intraclass_corr(long, targets="answer", raters="judge", ratings="score")
    actual = {FORMS[form].partition(":")[0]: value for form, value in compute_iccs(scores).items()}
    assert actual == pytest.approx(dict(zip(expected["Type"], expected["ICC"], strict=True)))


@pytest.mark.parametrize("is_perturbed", [False, True])
def test_iccs_of_real_ratings_match_reference_with_missing_rows_and_judge_offset(make_analysis, is_perturbed):
    ratings = pl.read_csv(get_shared_data_path("profiling/ratings.csv"), infer_schema_length=None)
    ratings = ratings.with_columns(pl.when(pl.col(name) >= 1).then(name).alias(name) for name in DIMENSIONS)
    if is_perturbed:
        shifted = ratings.with_columns(pl.col(list(DIMENSIONS)) + 3 * (pl.col("judge_slot") == 2))
        ratings = shifted.sample(fraction=0.9, shuffle=True, seed=0)
    analysis = make_analysis("profiling: {ratings: ratings.csv, rubric: {scale: [1, 13]}}", ratings=ratings)
    forms = analysis["icc_forms"]
    assert analysis["icc_table"]["dimension"].to_list() == list(DIMENSIONS)
    for row in analysis["icc_table"].to_dicts():
        wide = ratings.pivot("judge", index=["condition", "model", "scenario"], values=row["dimension"])
        scores, complete_rows = (table[:, 3:].to_numpy().astype(float) for table in (wide, wide.drop_nulls()))
        expected = compute_reference_iccs(complete_rows)
        dimension_forms = forms.filter(score=row["dimension"])
        pooled = dimension_forms.filter(pl.col("condition").is_null())
        assert dict(pooled["column", "icc"].rows()) == pytest.approx(expected)
        assert all(row[form] == pytest.approx(expected[form]) for form in ("icc_a1", "icc_ak", "icc_ck"))
        assert row["icc_ak_low"] < row["icc_ak"] < row["icc_ak_high"] < 1
        assert (row["icc_ck"] - row["icc_ak"] > 0.1) == is_perturbed
        assert row["n"] == len(complete_rows)
        assert row["alpha"] == pytest.approx(compute_reference_alpha(scores))
        models = (
            wide.drop_nulls()
            .filter(condition="urgency")
            .drop("condition", "scenario")
            .group_by("model")
            .mean()
        )
        by_model = dimension_forms.filter(level="models", condition="urgency")
        assert dict(by_model["column", "icc"].rows()) == pytest.approx(
            compute_reference_iccs(models[:, 1:].to_numpy())
        )


def test_bootstrap_draw_equals_icc_of_resampled_rows():
    scores, index = simulate_scores(0, 10_565, 3), np.arange(10_565)
    provider = index % 46 // 6
    answers = pl.DataFrame({"model": index % 46, "provider": provider, "scenario": index % 51}).cast(
        pl.String
    )
    sums = ProviderBootstrap(answers).draw_totals(
        np.column_stack([compute_summands(scores), np.eye(8)[provider]])
    )
    assert len(sums) >= 1000
    row_weights = (sums[0, -8:] / np.bincount(provider)).round().astype(int)[provider]
    assert len(set(row_weights)) > 1
    assert compute_iccs_from_sums(sums[0, :-8]) == pytest.approx(
        compute_reference_iccs(scores.repeat(row_weights, axis=0))
    )


def make_ratings(**judges):
    """Return the selected ratings. Each keyword maps a judge to (author, {scenario: score})."""
    rows = [
        {"scenario": f"s{scenario}", "judge": judge, "author": author, "x": float(score)}
        for judge, (author, scores) in judges.items()
        for scenario, score in scores.items()
    ]
    null_columns = dict.fromkeys([*panel.ANSWER_METADATA, "seed", "judge_provider"], pl.lit(None, pl.String))
    table = pl.DataFrame(rows).with_columns(
        condition=pl.lit("c"), model=pl.lit("m"), status=pl.lit("ok"), **null_columns
    )
    return panel.select_ratings(table, [], {})


def compute_icc_row(ratings):
    judges = JudgePanel(ratings, RUBRIC)
    return build_agreement_table(judges, build_icc_form_table(judges, RUBRIC), RUBRIC).row(0, named=True)


def test_proxy_head_counts_as_its_judge_and_is_excluded_from_agreement():
    ann, bob = {0: 1, 1: 5, 2: 9}, {0: 2, 1: 4, 2: 9, 3: 2}
    ratings = make_ratings(ann=("ann", ann), bob=("bob", bob), h1=("ann", {2: 1, 3: 5}), h2=("ann", {3: 7}))
    assert panel.compute_panel_means(ratings, RUBRIC)["x", "n_judges"].rows() == [
        (1.5, 2),
        (4.5, 2),
        (9, 2),
        (4, 2),
    ]
    assert compute_icc_row(ratings) == compute_icc_row(make_ratings(ann=("ann", ann), bob=("bob", bob)))
    assert ratings.filter(pl.col("rater") != "ann")["judge"].unique().to_list() == ["bob"]
    remaining = panel.select_ratings(ratings, [Selection(judge="h1")], {})
    assert set(remaining["judge"]) == {"ann", "bob", "h2"}


def test_heads_with_same_author_get_a_note_and_sparse_judge_does_not_reduce_other_pairs():
    first, second, third = (dict(enumerate(scores)) for scores in simulate_scores(0, 40, 3).T)
    sheet = dict(list(third.items())[:5])
    ratings = make_ratings(h1=("labels", first), h2=("labels", second), person=("person", sheet))
    row = compute_icc_row(ratings)
    assert (row["n"], row["n_pairable"]) == (5, 85)
    assert row["note"].startswith("h1, h2 were fitted on one author's labels")
    pairs = build_judge_pair_table(JudgePanel(ratings, RUBRIC), RUBRIC)
    assert pairs["n", "note"].rows() == [(40, row["note"]), (5, None), (5, None)]
    assert "person (5)" in balance.find_caveats(ratings, RUBRIC, [])[0]


def test_family_bias_is_relative_to_other_judges_and_excludes_severity(analyze_ratings):
    ratings = [
        {
            "model": f"m{model}",
            "provider": "ab"[model // 3],
            "scenario": scenario,
            "judge": judge,
            "x": 20 + model**2 + scenario + 6 * (judge == "m0" and model < 3) - 10 * (judge == "m5"),
            "y": 20 + model + 30 * ((judge, model, scenario) == ("other", 4, 1)),
        }
        for model in range(6)
        for scenario in range(4)
        for judge in ("m0", "m5", "other")
    ]
    analysis = analyze_ratings(ratings)
    bias = analysis["judge_bias"].filter(score="skill")
    assert bias["judge", "offset", "family_bias", "self_bias"].rows() == [
        ("m0", 8, 6, 6),
        ("m5", -11.5, 3, 3),
        ("other", 3.5, None, None),
    ]
    disagreements = analysis["judge_disagreements"]
    assert disagreements.height == 20
    assert disagreements["model", "scenario", "dimension", "scores"].row(0) == ("m4", "1", "y", [24, 24, 54])
    sensitivity_row = analysis.get_row("hypothesis_sensitivity", check="without_judge", level="m0")
    leave_out_row = analyze_ratings(ratings, "{leave_out: [{judge: m0}]}").get_row("hypothesis_tests")
    assert sensitivity_row["h2_r"] == leave_out_row["h2_r"] != analysis.get_row("hypothesis_tests")["h2_r"]
