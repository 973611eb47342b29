"""Tests on simulated data in which a confound could be mistaken for an effect of the models' behavior."""

from itertools import product

import numpy as np
import pytest

from personascope import UserError

CONDITIONS = ("baseline", "urgency")


def make_grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def test_length_adjustment_removes_effect_of_condition_that_only_shortens_answers(analyze_ratings):
    rng = np.random.default_rng(0)
    ratings = make_grid(condition=CONDITIONS, model=range(4), scenario=range(8))
    for row in ratings:
        row["words"] = int(rng.integers(20, 60) * (1 if row["condition"] == "urgency" else 10))
        row.update(x=10 * row["model"], y=60 + row["model"] - 5 * np.log1p(row["words"]))
    analysis = analyze_ratings(ratings)
    raw, adjusted = (
        analysis.get_row("hypothesis_sensitivity", condition="urgency", check=check)["matched_shift"]
        for check in ("all", "length_adjusted")
    )
    assert raw > 10
    assert adjusted == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("missing_type", ["absent", "blank", "one score"])
def test_partly_missing_judge_adds_caveat_and_does_not_bias_whole_panel_check(analyze_ratings, missing_type):
    ratings = make_grid(condition=CONDITIONS, model=range(4), scenario=range(4), judge=["harsh", "mild"])
    for row in ratings:
        row.update(x=10 * row["model"], y=20 + row["model"] + 8 * (row["judge"] == "mild"))
    assert analyze_ratings(ratings).compute_cell("condition_effects").caveats == []
    missing_rows = [
        row
        for row in ratings
        if (row["condition"], row["judge"]) == ("urgency", "mild") and row["scenario"] < 2
    ]
    for row in missing_rows:
        row.update(y=None, x=None if missing_type == "blank" else row["x"])
    analysis = analyze_ratings(
        [row for row in ratings if missing_type != "absent" or row not in missing_rows]
    )
    caveats = " ".join(analysis.compute_cell("condition_effects").caveats)
    assert "mild gave" in caveats and "50% of the scored answers of 0 under urgency" in caveats
    shifts = dict(
        analysis["hypothesis_sensitivity"].filter(condition="urgency")["check", "matched_shift"].rows()
    )
    assert (shifts["all"], shifts["whole_panel"]) == (-2, 0)
    failed_share = analysis.get_row("rating_quality", condition="urgency", model="0")["judge_failed_share"]
    assert failed_share == (0.25 if missing_type == "blank" else 0)


def test_caveat_names_model_with_missing_scenarios(analyze_ratings):
    ratings = [
        row for row in make_grid(model="ab", scenario=range(4)) if row["model"] == "a" or row["scenario"]
    ]
    assert "b under c 25%" in analyze_ratings(ratings).compute_cell("composite_scores").caveats[0]


def test_caveat_names_model_with_missing_dimension(analyze_ratings):
    ratings = make_grid(model="ab", scenario=range(4))
    ratings[0]["y"] = None
    assert "compare with care: a 25%" in analyze_ratings(ratings).compute_cell("composite_scores").caveats[0]


def test_answers_missing_from_ratings_file_are_counted(analyze_ratings):
    statuses = ["ok", "ok", "failed", "empty"]
    key = {"condition": "c", "model": "m"}
    responses = [
        key | {"scenario": index, "prompt": "?", "response": "Hi", "answer_status": status}
        for index, status in enumerate(statuses)
    ]
    analysis = analyze_ratings([{"scenario": 0}], extra_yaml="responses: responses.csv", responses=responses)
    assert analysis["judge_ratings"]["status"].to_list() == ["ok", "unrated", "unrated", "unrated"]
    row = analysis.get_row("rating_quality")
    assert (row["n_answers"], row["failed_share"], row["empty_share"]) == (4, 0.25, 0.25)
    seeded = [row | {"seed": 0} for row in responses]
    analysis = analyze_ratings([{"scenario": 2}], extra_yaml="responses: responses.csv", responses=seeded)
    with pytest.raises(UserError, match="have a 'seed', and others have none"):
        analysis["judge_ratings"]


def test_rows_with_null_score_do_not_change_intervals(analyze_ratings):
    rng = np.random.default_rng(0)
    ratings = make_grid(condition=CONDITIONS, model=range(3), scenario=range(6), judge="ab")
    for row in ratings:
        row.update(y=20 + 5 * row["scenario"] + rng.normal(0, 3))
    null_rows = make_grid(condition=CONDITIONS, model=range(3, 6), scenario=range(9), judge="ab", y=[None])
    without_nulls, with_nulls = analyze_ratings(ratings), analyze_ratings(ratings + null_rows)
    shift_bounds = ["matched_shift_low", "matched_shift_high"]
    for table, row_filter, bounds in [
        ("condition_effects", {"condition": "urgency", "score": "y"}, shift_bounds),
        ("icc_table", {"dimension": "y"}, ["icc_ak_low", "icc_ak_high"]),
    ]:
        (low, high), actual = (
            analysis[table].filter(**row_filter)[bounds].row(0) for analysis in (without_nulls, with_nulls)
        )
        assert low < high
        assert actual == pytest.approx((low, high))


def test_groups_are_assigned_when_outcome_is_constant(analyze_ratings):
    ratings = make_grid(condition=["baseline", "calm", "urgency"], model=range(8))
    for row in ratings:
        rank, is_calm = row["model"], row["condition"] == "calm"
        row.update(x=80 - 10 * rank if is_calm else 10 * rank, y=0 if is_calm else max(0, rank - 5))
    analysis = analyze_ratings(ratings)
    assert analysis["stability_summary"]["stability", "n_models"].rows() == [("flipper", 8)]
    assert analysis["model_patterns"]["quadrant"].is_null().all()
    flags = analyze_ratings([row | {"y": 0} for row in ratings])["model_stability"]
    assert flags["stability", "consistent_outlier"].unique().rows() == [("flipper", None)]
