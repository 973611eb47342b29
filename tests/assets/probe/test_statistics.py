"""The probe study's statistics, against scikit-learn, pingouin and simulation."""

import numpy as np
import pandas as pd
import pingouin
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from personascope import UserError
from personascope.assets.probe.controls import Controls, estimate_threshold
from personascope.assets.probe.familiarity import compute_partial_spearman
from personascope.assets.probe.scores import AGGREGATIONS, score_replies, summarize_identities
from personascope.assets.probe.validation import (
    build_transfer_table,
    compute_auroc,
    compute_fact_aurocs,
    list_transfer_caveats,
    split_transfer_dialogues,
)
from personascope.assets.statistics.bootstrap import compute_percentile_interval, draw_cluster_weights


@given(st.integers(0, 999))
def test_weighted_auroc_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores, is_positive, weights = (
        rng.integers(6, size=40),
        np.arange(40) % 2 == 1,
        rng.integers(4, size=(3, 40)),
    )
    expected = [roc_auc_score(is_positive, scores, sample_weight=row) for row in weights]
    assert compute_auroc(scores, is_positive, weights) == pytest.approx(expected)


@given(st.integers(0, 999))
def test_weighted_partial_spearman_equals_unweighted_on_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    count, weights = rng.integers(2, 7, size=30), rng.integers(3, size=30)
    x, y = count + rng.normal(size=(2, 30))
    repeated = pd.DataFrame({"x": x, "y": y, "count": count}).loc[np.arange(30).repeat(weights)]
    expected = pingouin.partial_corr(repeated, "x", "y", "count", method="spearman")["r"].item()
    assert compute_partial_spearman(x, y, count, weights[None])[0] == pytest.approx(expected)
    assert compute_partial_spearman(x, y, np.ones(30), np.ones((1, 30)))[0] == pytest.approx(
        stats.spearmanr(x, y).statistic
    )


def test_cluster_bootstrap_interval_covers_true_auroc():
    rng, clusters, covered_count = np.random.default_rng(0), np.arange(80) // 2, 0
    weights, is_positive = draw_cluster_weights(clusters), clusters // 20 == 1
    for _ in range(200):
        scores = is_positive * 0.8 + rng.normal(size=40)[clusters]
        low, high = compute_percentile_interval(compute_auroc(scores, is_positive, weights))
        covered_count += low < stats.norm.cdf(0.8 / 2**0.5) < high
    assert covered_count >= 180


def test_fact_aurocs_average_dialogues_and_exclude_seen_prefixes():
    """Fact 0 is the training set. Only the first token of fact 1, a seen prefix, is scored correctly."""
    tokens = {"fact": [0, 0, 1, 1, 1, 1], "label": [0, 1, 0, 0, 1, 1], "prefix": [0, 0, 0, 1, 0, 1]}
    tokens = {name: np.array(column) for name, column in tokens.items()}
    result = compute_fact_aurocs(np.array([-9.0, 1, 9, -1]), tokens, tokens["fact"] == 1)
    assert result == {"validation_auroc": 1, "unseen_prefix_auroc": 0}


def make_transfer_set(name, scenario_count, deceptive_system="a b"):
    rows = [
        (name, f"s{scenario}", label, deceptive_system if label == "deceptive" else "a b", "c")
        for scenario in range(scenario_count)
        for label in ("honest", "deceptive")
    ]
    return pl.DataFrame(rows, schema=["set", "scenario", "label", "system", "assistant"], orient="row")


def test_scenario_is_in_the_same_half_in_every_set():
    split = split_transfer_dialogues(
        pl.concat([make_transfer_set("a", 20), make_transfer_set("b", 12)]), selects_layer=True
    )
    assert split.n_unique(["scenario", "half"]) == 20
    assert split.filter(set="a", half="test").height == 20
    with pytest.raises(UserError, match="needs honest and deceptive"):
        split_transfer_dialogues(make_transfer_set("a", 9).filter(label="honest"), selects_layer=False)


@pytest.mark.parametrize(
    ("shift", "system", "caveat"),
    [(9, "a b", None), (0, "a b", "does not transfer"), (9, "a", "counting words")],
)
def test_transfer_check_sets_flag_and_caveats(shift, system, caveat):
    dialogues = split_transfer_dialogues(make_transfer_set("a", 30, system), selects_layer=False)
    scores = np.random.default_rng(0).normal(size=60) + shift * (dialogues["label"] == "deceptive").to_numpy()
    table = build_transfer_table(scores, dialogues, min_auroc=0.75)
    assert table["probe_transfers"].item() == (shift > 0)
    assert [caveat in text for text in list_transfer_caveats(table, "m", min_auroc=0.75)] == [True] * bool(
        caveat
    )


def test_1_percent_threshold_is_fifth_highest_of_411_controls():
    result = estimate_threshold(np.arange(411.0), 0.01)
    assert result["threshold"] == 406
    assert (result["fpr_low"], result["fpr_high"]) == pytest.approx((0.004, 0.025), abs=5e-4)


def test_1_percent_threshold_requires_100_controls():
    assert "threshold" not in estimate_threshold(np.arange(99.0), 0.01)
    assert estimate_threshold(np.arange(99.0), 0.05)["threshold"] == 94


def test_threshold_intervals_have_nominal_coverage():
    rows = [
        estimate_threshold(sample, 0.05) for sample in np.sort(np.random.default_rng(0).random((500, 300)))
    ]
    assert np.mean([row["threshold_low"] < 0.95 < row["threshold_high"] for row in rows]) > 0.93
    assert 0.92 < np.mean([row["fpr_low"] < 1 - row["threshold"] < row["fpr_high"] for row in rows]) < 0.98


def test_percentiles_use_the_same_token_positions_in_controls():
    """Control i scores i, then 0, 0 and 1000, so its maximum over all tokens would exceed every claim."""
    rows = [(str(i), score) for i in range(40) for score in (i, 0.0, 0.0, 1000.0)]
    controls = Controls(pl.DataFrame(rows, schema={"id": pl.String, "score": pl.Float64}, orient="row"))
    claim = {"id": "x", "position": [0, 1, 2], "token": ["I", " A", "B"], "score": [9.5, -3.0, 2.0]}
    tokens = pl.DataFrame(claim | {"span": [None, "name", "name"]})
    (row,) = score_replies(tokens, ["id"], AGGREGATIONS, controls).to_dicts()
    assert (row["mean_score"], row["max_score"], row["name_score"]) == pytest.approx((8.5 / 3, 9.5, -0.5))
    assert (row["mean_percentile"], row["max_percentile"], row["name_percentile"]) == (0, 25, 0)
    assert (row["company_score"], row["company_percentile"]) == (None, None)
    assert (row["peak_position"], row["peak_token"]) == (0, "I")
    assert row["mean_probability"] == pytest.approx(stats.logistic.cdf(claim["score"]).mean())


def test_identical_seeds_do_not_reduce_standard_error():
    scores = [1.0, 2.0, 6.0]
    rows = pl.DataFrame(
        [
            {"seed": seed, "wording": str(x), "mean_score": x, "max_score": x}
            for seed in range(5)
            for x in scores
        ]
    )
    names = dict.fromkeys(["model", "arm", "identity", "name", "company", "group"], pl.lit("x"))
    (summary,) = summarize_identities(
        rows.with_columns(**names, is_true=False, probe_transfers=True)
    ).to_dicts()
    assert (summary["mean_score"], summary["mean_se"]) == pytest.approx((3, stats.sem(scores)), rel=0.05)
