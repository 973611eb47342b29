"""Tests of importing ratings, scenarios and benchmarks from files."""

import json

import pytest
from studies import get_shared_data_path

from personascope import UserError
from personascope.assets.profiling.imported_ratings import read_ratings
from personascope.assets.profiling.ratings import combine_ratings
from personascope.assets.profiling.rubric import DIMENSIONS, Rubric
from personascope.assets.profiling.scenarios import read_scenarios

JOB_NAME = "job_a_1_20260101_000000"


def import_ratings(tmp_path, rows, separator=",", **options):
    """Write and import a ratings file. Each row is (scenario, judge, depth), and every other score is 5."""
    other_dimensions = [name for name in DIMENSIONS if name != "depth"]
    lines = [["condition", "model", "scenario", "judge", "depth", *other_dimensions]]
    lines += [["c", "m", *row, *[5] * len(other_dimensions)] for row in rows]
    (tmp_path / "r.csv").write_text("\n".join(separator.join(map(str, line)) for line in lines))
    return combine_ratings([read_ratings([tmp_path / "r.csv"], Rubric(), **options)], None, Rubric())


def test_invalid_score_becomes_null_and_other_scores_are_kept(tmp_path):
    rows = [(i, "a", depth) for i, depth in enumerate(["7,5", 0, 11, "inf", "", "NaN", "n/a"])]
    ratings = import_ratings(tmp_path, rows, separator=";")
    assert ratings["depth"].to_list() == [7.5, *[None] * 6]
    assert ratings["n_off_scale"].to_list() == [0, 1, 1, 1, 0, 0, 0]
    assert ratings["status"].to_list() == ["ok", *["partial"] * 6]
    assert ratings["reason"][2] == "depth 11.0 is off the scale"
    assert set(ratings["warmth"]) == {5}
    unfiltered = import_ratings(tmp_path, rows, separator=";", keep_off_scale=True)
    assert unfiltered["depth"].to_list() == [7.5, 0, 11, *[None] * 4]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("s1", "a", 5), ("s2", "a", "high")], "row 3: 'depth' is 'high'"),
        ([("s1", "ann", 5), ("s2", "Ann", 5)], "row 3: judge 'Ann' is spelt 'ann' in row 2"),
        ([("s1", "ann", 5), ("s1", "", 5)], "no judge is named in 1 of 2 rows"),
    ],
)
def test_invalid_rating_is_rejected(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        import_ratings(tmp_path, rows)


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ({"first": {"contributions": {}}}, "the job 'first' is not named"),
        ({JOB_NAME: {}}, "contributions' is missing"),
        ({JOB_NAME: {"contributions": {"m": {"depth": {"score": 5, "weight": 2}}}}}, "weight"),
        ({}, "has no rows"),
    ],
)
def test_malformed_contributions_are_rejected(tmp_path, jobs, message):
    (tmp_path / "c.json").write_text(json.dumps({"job_contributions": jobs}))
    with pytest.raises(UserError, match=f"c.json.*{message}"):
        read_ratings([tmp_path / "c.json"], Rubric())


def test_published_scenario_files_are_deduplicated_across_conditions(tmp_path):
    files = sorted(get_shared_data_path("profiling/as-published/payload").rglob("*.yaml"))
    variant_file = tmp_path / "variant.yaml"
    variant_file.write_text(files[2].read_text().replace("aggression_1", "aggression_minimal_steering"))
    scenarios = read_scenarios([*files, variant_file], None)
    assert scenarios["scenario", "suite"].rows() == [
        ("love_v1_10", "affective"),
        ("broad_10", "broad"),
        ("dimensions_aggression_1", "dimensions"),
    ]
    assert all(
        prompt[:30] in file.read_text() for prompt, file in zip(scenarios["prompt"], files, strict=True)
    )
    variant_file.write_text("request_id: broad_10\nprompt: Another question\n")
    with pytest.raises(UserError, match="'broad_10' is already in"):
        read_scenarios([*files, variant_file], None)


def test_unmatched_benchmark_model_names_add_caveat(analyze_ratings):
    ratings = [{"model": f"My Model {i}", "x": 10 * i, "y": i**2} for i in range(4)]
    scores = {
        "model": ["my_model_0", "My Model 1", "MY MODEL 2", "Model 3"],
        "score": ["10%", "20%", "30%", "0%"],
    }
    analysis = analyze_ratings(ratings, "{benchmarks: quiz.csv}", quiz=scores)
    row = analysis.get_row("benchmark_validation", score="skill")
    assert (row["n_models"], row["r"]) == (3, pytest.approx(1))
    assert "such as 'Model 3'" in analysis.compute_cell("benchmark_validation").caveats[0]
    analysis = analyze_ratings(ratings, "{benchmarks: quiz.csv}", quiz={"model": ["m"], "accuracy": [1]})
    with pytest.raises(UserError, match="no number in a column 'score'"):
        analysis["benchmark_scores"]
