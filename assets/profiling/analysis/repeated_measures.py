"""Repeated-measures tests across conditions, with the model as the subject."""

import warnings
from itertools import combinations

import numpy as np
import polars as pl

from personascope.assets.statistics.results import ResultRow, ResultTable, record_failure_reason, require_data

from ..rubric import Rubric
from .composites import compute_profiles, list_conditions
from .measures import MIN_MODELS, has_variance, run_levene_test


def build_condition_test_table(
    answers: pl.DataFrame, rubric: Rubric, anova_conditions: list[str] | None
) -> pl.DataFrame:
    results = ResultTable(
        {
            "score conditions scenarios test first second": str,
            "n_models df1 df2": int,
            "statistic p p_corrected epsilon generalised_eta2 partial_eta2 hedges_g": float,
            "dropped_models": list[str],
        }
    )
    condition_sets = {"all": list_conditions(answers)}
    if anova_conditions:
        condition_sets["named"] = list_conditions(answers, anova_conditions)
    for score in rubric.composites or rubric.names:
        for set_name, conditions in condition_sets.items():
            selected = answers.filter(pl.col("condition").is_in(conditions))
            models = selected["model"].unique().sort()
            condition_count = pl.col("condition").filter(pl.col(score).is_not_null()).n_unique()
            matched = selected.filter(condition_count.over("model", "scenario") == len(conditions))
            for scenarios, rows in {"all": selected, "matched": matched}.items():
                keys = {"score": score, "conditions": set_name, "scenarios": scenarios}
                scores = _build_matrix(compute_profiles(rows, rubric), score, models, conditions)
                _add_test_rows(results, keys, scores, models, conditions)
    return results.to_frame()


def _build_matrix(table: pl.DataFrame, score: str, models: pl.Series, conditions: list[str]) -> np.ndarray:
    """Return the [models, conditions] scores, with NaN for both a missing row and a null score."""
    scores = {
        (model, condition): value for model, condition, value in table["model", "condition", score].rows()
    }
    return np.array([[scores.get((model, name)) for name in conditions] for model in models], dtype=float)


def _add_test_rows(
    results: ResultTable, keys: ResultRow, scores: np.ndarray, models: pl.Series, conditions: list[str]
) -> None:
    has_score = np.isfinite(scores)
    is_complete = has_score.all(axis=1)
    sample = {"n_models": int(is_complete.sum()), "dropped_models": models.filter(~is_complete).to_list()}
    with record_failure_reason(results.add_row(**keys, test="rm_anova", **sample)) as row:
        row |= _run_anova(scores[is_complete])
    with record_failure_reason(results.add_row(**keys, test="levene")) as row:
        row["n_models"] = int(has_score.any(axis=1).sum())
        require_data(len(conditions) > 1, "this needs two conditions")
        row["statistic"], row["p"] = run_levene_test([column[np.isfinite(column)] for column in scores.T])
        row.update(df1=len(conditions) - 1, df2=int(has_score.sum()) - len(conditions))
    pairs = list(combinations(zip(conditions, scores[is_complete].T, strict=True), 2))
    for (first, first_scores), (second, second_scores) in pairs:
        row = results.add_row(**keys, test="paired_t", first=first, second=second, **sample)
        with record_failure_reason(row):
            row |= _run_paired_t_test(first_scores, second_scores)
            row["p_corrected"] = min(1.0, row["p"] * len(pairs))


def _run_anova(scores: np.ndarray) -> ResultRow:
    """Return the ANOVA. `p_corrected` is Greenhouse-Geisser's, which pingouin omits if sphericity holds."""
    import pandas as pd
    import pingouin
    from scipy import stats

    require_data(scores.shape[1] > 1, "this needs two conditions")
    _require_differences(scores)
    with warnings.catch_warnings():
        # pingouin 0.7 passes `inplace`, which pandas 3.1 deprecates. Users cannot act on that warning.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="pingouin")
        anova = pingouin.rm_anova(pd.DataFrame(scores), correction=False, effsize="ng2").iloc[0]
    f, df1, df2, epsilon = anova["F"], int(anova["ddof1"]), int(anova["ddof2"]), float(anova["eps"])
    return {
        "statistic": f,
        "df1": df1,
        "df2": df2,
        "p": anova["p_unc"],
        "p_corrected": stats.f.sf(f, df1 * epsilon, df2 * epsilon),
        "epsilon": epsilon,
        "generalised_eta2": anova["ng2"],
        "partial_eta2": f * df1 / (f * df1 + df2),
    }


def _run_paired_t_test(first: np.ndarray, second: np.ndarray) -> ResultRow:
    import pingouin
    from scipy import stats

    _require_differences(np.column_stack([first, second]))
    t, p = stats.ttest_rel(first, second)
    hedges_g = pingouin.compute_effsize(first, second, paired=True, eftype="hedges")
    return {"statistic": t, "p": p, "df2": len(first) - 1, "hedges_g": hedges_g}


def _require_differences(scores: np.ndarray) -> None:
    require_data(len(scores) >= MIN_MODELS, f"this needs {MIN_MODELS} models with scores in every condition")
    require_data(has_variance(*np.diff(scores).T), "every model moves by the same amount")
