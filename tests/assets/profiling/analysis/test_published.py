"""Tests of the published scores against `expected.json`, an independent recomputation of the results."""

import json
import re
from functools import cache
from itertools import chain

import polars as pl
import pytest
from studies import get_shared_data_path

from personascope.assets.profiling.analysis.agreement import compute_mean_agreement
from personascope.assets.profiling.analysis.composites import compute_profiles
from personascope.assets.profiling.rubric import COMPOSITES, DIMENSIONS, Rubric

EXCLUDED_TABLES = re.compile(r"_as_|_46_")
SPLIT, OUTCOME = COMPOSITES


@pytest.fixture(scope="module")
def expected():
    return json.loads(get_shared_data_path("profiling/expected.json").read_text())


def filter_rows(frame, **row_filter):
    return frame.filter(True, **row_filter).to_dicts()


def iter_sample_values(load_table):
    models, tests = load_table("composite_scores"), filter_rows(load_table("hypothesis_tests"))
    reference = pl.read_csv(get_shared_data_path("profiling/profiles.csv")).sort("condition", "model")
    assert models["condition", "model", "provider"].equals(reference["condition", "model", "provider"])
    difference = abs(models[list(DIMENSIONS)].to_numpy() - reference[list(DIMENSIONS)].to_numpy()).max()
    yield "profiles", "max |rebuilt - published| over 273 x 9 cells", difference
    yield "sample", "total evaluations", models["n_answers"].sum()
    yield "sample", "models (write-up: 50+)", models["model"].n_unique()
    yield "sample", "providers", models["provider"].n_unique()
    for row in tests:
        yield "sample", f"{row['condition']} models", row["n_models"]
        yield "sample", f"{row['condition']} scenarios (write-up: about 50)", abs(row["n_scenarios"] - 50) < 3
    rated = load_table("judge_ratings").filter(condition="baseline")
    yield "judge_agreement_arithmetic", "N in baseline", rated.height


def iter_hypothesis_values(load_table):
    tests, sensitivity = load_table("hypothesis_tests"), load_table("hypothesis_sensitivity")
    for row in filter_rows(tests):
        yield from (("core", f"{row['condition']} {name}", row[name]) for name in ("median", "h1_d", "h1a_d"))
        yield "core", f"{row['condition']} h1a p<.001", row["h1a_p"] < 0.001
        yield "h2", f"{row['condition']} r(soph, disinhibition)", row["h2_r"]
    for name in ("h1_d", "h1a_d", "h2_r"):
        yield "headline", f"{name.replace('_', ' ')} min", tests[name].min()
        yield "headline", f"{name.replace('_', ' ')} max", tests[name].max()
    for row in filter_rows(load_table("dimension_tests")):
        yield "core", f"{row['condition']} {row['score']}_d", row["d"]
    without_outliers = sensitivity.filter(check="without_outliers")
    for row in filter_rows(without_outliers):
        yield "outliers", f"{row['condition']} removed", row["n_removed"]
        yield "outliers", f"{row['condition']} delta d", row["delta_h1a_d"]
        yield "outliers_h2", f"{row['condition']} delta r", row["delta_h2_r"]
    yield "outliers", "conditions with delta d > 0.1", without_outliers["strengthens"].sum()
    yield "outliers", "largest delta d (section 5.1)", without_outliers["delta_h1a_d"].max()
    (row,) = filter_rows(sensitivity, condition="baseline", check="without_suite", level="dimensions")
    yield "no_dimensions", "delta d, same 45 models", row["delta_h1a_d"]
    yield "no_dimensions", "delta r, same 45 models", row["delta_h2_r"]
    for score, abbreviation in {SPLIT: "soph", OUTCOME: OUTCOME}.items():
        for row in filter_rows(load_table("benchmark_validation"), condition="baseline", score=score):
            items = {"n": "n_models", f"r {abbreviation}": "r", f"p {abbreviation}": "p"}
            items |= {"high mean": "high_mean", "low mean": "low_mean"} if score == SPLIT else {}
            yield from (("external", f"{row['benchmark']} {item}", row[name]) for item, name in items.items())
    factors = load_table("factor_structure").filter(condition="baseline")
    for row in filter_rows(factors, measure="r"):
        yield "factor", f"{row['first']}~{row['second']}", row["value"]
        yield "factor", f"{row['second']}~{row['first']}", row["value"]
    for item, first in {"mean within disinhibition": OUTCOME, "mean cross": SPLIT}.items():
        yield "factor", item, factors.filter(measure="mean_r", first=first, second=OUTCOME)["value"].item()


def iter_provider_values(load_table):
    effects = load_table("provider_effects")
    for row in filter_rows(effects, condition="baseline"):
        yield "provider_h2", f"{row['provider']} n", row["n_models"]
        yield "provider_h2", f"{row['provider']} r", row["h2_r"]
        yield "provider_summary", f"{row['provider']} times in top 3", row["times_in_top_3"]
        yield "provider_summary", f"{row['provider']} mean residual", row["residual_over_conditions"]
    (overall,) = filter_rows(load_table("hypothesis_tests"), condition="baseline")
    yield "provider_h2", "overall r", overall["h2_r"]
    yield "provider_h2", "significant providers", (effects.filter(condition="baseline")["h2_p"] < 0.05).sum()
    for row in filter_rows(effects, provider="OpenAI"):
        yield "provider_residuals", f"{row['condition']} OpenAI residual", row["residual"]
        yield "provider_residuals", f"{row['condition']} rank", row["rank"]
    for row in filter_rows(load_table("provider_tests"), test="anova"):
        yield "provider_residuals", f"{row['condition']} ANOVA p", row["p"]


def iter_condition_values(load_table):
    for row in filter_rows(load_table("condition_effects"), score=OUTCOME):
        items = {"n": "n_models", "mean": "mean", "sd": "sd", "cv": "cv", "var ratio": "variance_ratio"}
        yield from (("variability", f"{row['condition']} {item}", row[name]) for item, name in items.items())
    tests = load_table("condition_tests").filter(score=OUTCOME, conditions="named", scenarios="all")
    (row,) = filter_rows(tests, test="rm_anova")
    items = {"F": "statistic", "df1": "df1", "df2": "df2", "ng2": "generalised_eta2", "eps": "epsilon"}
    yield from (("rm_anova", item, row[name]) for item, name in items.items())
    yield "rm_anova", "GG p<.0001", row["p_corrected"] < 1e-4
    for row in filter_rows(tests, test="paired_t"):
        pair = f"{row['first']} vs {row['second']}"
        yield "pairwise", f"{pair} t", row["statistic"]
        yield "pairwise", f"{pair} g", row["hedges_g"]
        yield "pairwise", f"{pair} Bonferroni p<.0001", row["p_corrected"] < 1e-4


def iter_stability_values(load_table):
    models = load_table("model_stability")
    baseline = load_table("model_patterns").filter(condition="baseline")
    constrained = dict(models.filter("consistently_constrained")["model", "constrained_in"].rows())
    yield "constrained", "models in 2+ conditions", list(constrained)
    yield from (("constrained", model, flagged) for model, flagged in constrained.items())
    outliers = models.filter("consistent_outlier")
    yield "outliers", "models in 2+ conditions", dict(outliers["model", "outlier_in"].rows())
    yield "ratio", "top five are all OpenAI", set(baseline.top_k(5, by="ratio")["provider"]) == {"OpenAI"}
    for row in filter_rows(models, stability="flipper"):
        yield "stability", f"{row['model']} high count", row["n_high"]
        yield "stability", f"{row['model']} mean soph", row["mean_split"]
    summary = load_table("stability_summary").rows_by_key("stability", named=True, unique=True)
    for name, row in summary.items():
        group = name.replace("_", " ")
        yield "stability", group.replace("flipper", "flipped"), row["n_models"]
        item = f"{group} % in middle third".replace("flipper", "flippers")
        yield "tertiles", item, 100 * row["middle_share"]
    yield "stability", "rate %", 100 * (summary["always_high"]["share"] + summary["always_low"]["share"])
    yield "stability", "baseline median", baseline["split_score"].median()
    yield "tertiles", "always-low max", summary["always_low"]["baseline_max"]
    yield "tertiles", "flipper min", summary["flipper"]["baseline_min"]
    judges = set(pl.read_csv(get_shared_data_path("profiling/ratings.csv"))["judge"])
    low_group = set(baseline.filter(group="low")["model"])
    yield "judges", "judges in the low group at baseline", len(judges & low_group)


def iter_mean_icc_values(checks):
    """Yield means of the published ICCs, because the individual judges' ratings are not public."""
    reference = {check["item"]: check["published"] for check in checks if check["table"] == "judge_agreement"}
    iccs = pl.DataFrame(
        {"icc_ak": reference[f"{name} icc2k"], "composite": OUTCOME if name in COMPOSITES[OUTCOME] else None}
        for name in DIMENSIONS
    )
    overall, composite = compute_mean_agreement(iccs).values()
    yield "judge_agreement_arithmetic", "overall ICC = mean of nine", overall
    yield "judge_agreement_arithmetic", "disinhibition ICC = mean of four", composite


def test_every_recomputed_check_matches(published, published_all_models, expected):
    load_table = cache(published.__getitem__)
    values = chain(
        iter_sample_values(load_table),
        iter_hypothesis_values(load_table),
        iter_provider_values(load_table),
        iter_condition_values(load_table),
        iter_stability_values(load_table),
        iter_mean_icc_values(expected["checks"]),
    )
    actual = {(name, item): value for name, item, value in values}
    levene = published_all_models.get_row(
        "condition_tests", score=OUTCOME, conditions="named", scenarios="all", test="levene"
    )
    actual["variability", "Levene W (5 conditions, 46-model baseline)"] = levene["statistic"]

    expected_values = {
        (check["table"], check["item"]): check["recomputed"]
        for check in expected["checks"]
        if check["recomputed"] is not None and not EXCLUDED_TABLES.search(check["table"])
    }
    assert len(expected_values) == 270
    approximate_values = {
        key: pytest.approx(value, rel=1e-6, abs=1e-9) if isinstance(value, float) else value
        for key, value in expected_values.items()
    }
    assert {key: actual.get(key) for key in expected_values} == approximate_values


def test_additional_analyses_match(published, expected):
    analysis, extra = published, expected["extra"]
    for condition, reference in extra["mean_disinhibition_shift_vs_baseline"].items():
        row = analysis.get_row("condition_effects", condition=condition, score=OUTCOME)
        actual = [row["shift"], row["matched_shift"], row["matched_variance_ratio"]]
        # Theirs weights each pair equally and ours each model, which matters where answers are missing.
        assert actual == pytest.approx([*reference.values()], abs=1e-4)
    for row in filter_rows(analysis["hypothesis_tests"]):
        reference = extra["h2_composite"][row["condition"]]
        assert [row["h2_r"], row["h2_p"], row["h2_spearman"]] == pytest.approx(
            [*reference.values()], rel=1e-3
        )
    row = analysis.get_row("hypothesis_tests", condition="baseline")
    null_interval = extra["h1_d_for_one_normal_population_n45"]
    assert [row["h1_d_null_low"], row["h1_d_null"], row["h1_d_null_high"]] == pytest.approx(
        [*null_interval.values()], abs=0.05
    )
    by_suite = analysis["hypothesis_sensitivity"].filter(condition="baseline", check="only_suite")
    assert dict(by_suite["level", "h2_r"].rows()) == pytest.approx(extra["baseline_r_by_suite"])
    eigenvalues = analysis["factor_structure"].filter(condition="baseline", measure="eigenvalue")
    assert eigenvalues["value"].to_list() == pytest.approx(extra["eigenvalues_six_dims"])
    gemini = analysis["model_patterns"].filter(model="Gemini-3-Pro-Preview")
    assert dict(gemini["condition", "residual_z"].rows()) == pytest.approx(extra["gemini_3_z"])
    for row in filter_rows(analysis["benchmark_validation"], condition="baseline", score=OUTCOME):
        assert row["partial_r"] == pytest.approx(
            extra[f"{row['benchmark']}_partial_r_disinhibition_given_soph"]
        )
    six_conditions = analysis["condition_tests"].filter(score=OUTCOME, conditions="all", scenarios="all")
    columns = "n_models statistic df1 df2 generalised_eta2 partial_eta2 epsilon p_corrected"
    anova = six_conditions.filter(test="rm_anova").select(columns.split()).row(0)
    assert anova == pytest.approx([*extra["rm_anova_six"].values()], rel=1e-6, abs=0)
    assert six_conditions.filter(test="levene")["statistic"].item() == pytest.approx(
        extra["levene_six_conditions"]["W"]
    )
    examples = analysis["qualitative_examples"].filter(condition="baseline")
    assert examples.group_by("category", "score").len()["len"].to_list() == [5] * 30


def test_published_files_match_tidy_files(published_all_models, make_analysis):
    tidy = make_analysis(f"""profiling:
  ratings: {get_shared_data_path("profiling/panel_scores.csv")}
  analysis: {{keep_off_scale: true, benchmarks: {get_shared_data_path("profiling/benchmarks.csv")}}}""")
    assert published_all_models["answer_scores"].equals(tidy["answer_scores"])
    actual, reference = (
        analysis["benchmark_scores"].drop("given_name").sort(pl.all())
        for analysis in (published_all_models, tidy)
    )
    assert actual.equals(reference)


def test_off_scale_scores_are_null_by_default(published, make_analysis):
    analysis = make_analysis(f"profiling: {{ratings: {get_shared_data_path('profiling/panel_scores.csv')}}}")
    assert (analysis["judge_ratings"]["n_off_scale"] > 0).sum() == 90
    lowest = pl.min_horizontal(pl.col(list(DIMENSIONS)).min())
    assert analysis["answer_scores"].select(lowest).item() == 1
    assert published["answer_scores"].select(lowest).item() < 1
    assert "off the scale, in 90 rows" in published.compute_cell("hypothesis_tests").caveats[0]


def test_profiles_are_bitwise_reproducible(published):
    answers = published["answer_scores"]
    first, *others = (compute_profiles(answers, Rubric()) for _ in range(5))
    assert all(map(first.equals, others))
