"""Tests that insufficient data yields a row with a reason, and does not fail any asset."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from personascope.assets.profiling.findings import FINDINGS
from personascope.assets.profiling.rubric import DIMENSIONS

EXTERNAL_SETTINGS = "analysis: {benchmarks: benchmarks.csv, attributes: models.csv}"


def make_ratings(get_score, condition_count=2, model_count=4, scenario_count=2, judge_count=2):
    rng = np.random.default_rng(0)
    return [
        {
            "condition": f"c{condition}",
            "model": f"m{model}",
            "provider": f"p{model // 3}",
            "scenario": scenario,
            "judge": f"m{judge}",
            "words": 9 + model * scenario,
        }
        | {name: get_score(rng, condition, model, judge) for name in [*DIMENSIONS, "x"]}
        for condition, model, scenario, judge in product(
            *map(range, (condition_count, model_count, scenario_count, judge_count))
        )
    ]


def draw_random_score(rng, *_):
    return int(rng.integers(1, 11))


CASES = {
    "one row": (make_ratings(draw_random_score, 1, 1, 1, 1), "{}"),
    "two models": (make_ratings(draw_random_score, model_count=2), "{}"),
    "no variance": (make_ratings(lambda *_: 5, model_count=6), "{}"),
    "no noise": (
        make_ratings(lambda _, condition, model, judge: 1 + condition + model, model_count=6, judge_count=3),
        "{}",
    ),
    "no score": (make_ratings(lambda *_: None), "{}"),
    "nothing shared": (
        make_ratings(
            lambda rng, condition, model, judge: (
                draw_random_score(rng) if condition == judge == model // 4 else None
            ),
            model_count=8,
        ),
        "{}",
    ),
    "one dimension": (make_ratings(draw_random_score), "{dimensions: {x: {low: a, high: b}}}"),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", CASES)
def test_every_table_has_numbers_or_a_reason(make_analysis, case, monkeypatch):
    # The figures are composed, but not rendered, which would take most of the time.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
    ratings, rubric = CASES[case]
    external_scores = {"model": ["m0", "m1", "m2", "m3", "unknown"], "score": [1, 2, 4, 3, 5]}
    study_yaml = f"profiling: {{ratings: ratings.csv, rubric: {rubric}, {EXTERNAL_SETTINGS}}}"
    analysis = make_analysis(study_yaml, ratings=ratings, benchmarks=external_scores, models=external_scores)
    for asset, cell in analysis.compute_cells():
        if "rows" in cell.metadata:
            table = cell.load_table()
            assert table.height, asset.name
            assert asset not in FINDINGS or list(FINDINGS[asset](table))
            float_columns = [column for column in table.get_columns() if column.dtype == pl.Float64]
            assert all(column.drop_nulls().is_finite().all() for column in float_columns), asset.name
            if "reason" in table.columns:
                null_rows = table.filter(pl.all_horizontal(column.is_null() for column in float_columns))
                assert null_rows["reason"].null_count() == 0, asset.name
    assert analysis["hypothesis_tests"]["h1a_d"].is_null().all() == (
        case not in ("no noise", "nothing shared")
    )


def test_minimal_study_file_runs_on_two_models_and_keeps_column_order(study_directory):
    pl.DataFrame(make_ratings(draw_random_score, 1, 2, 1, 1)).drop("judge", "provider", "words").write_csv(
        study_directory.path / "r.csv"
    )
    result = study_directory.write("profiling:\n  ratings: r.csv\n").run()
    finding = "Under c0, the composites could not be correlated: this needs 3 models with scores."
    assert f"{finding} The condition has 2 models." in " ".join(result.output.split())
    assert set(study_directory.load("icc_table")["reason"]) == {"agreement needs two judges"}
    columns = {
        "composite_scores": "condition model sophistication disinhibition",
        "hypothesis_tests": "condition n_models h1_d h1a_d h2_r h1_d_low h1_d_high h1a_d_low h1a_d_high",
        "icc_table": "dimension n n_judges icc_a1 icc_ak icc_ck mean_r within_1 alpha n_pairable",
        "icc_forms": "level condition score column form n n_judges icc low high note reason",
        "condition_tests": "score conditions scenarios test first second n_models df1 df2 statistic p",
    }
    for table, names in columns.items():
        assert " ".join(study_directory.load(table).columns).startswith(names)
