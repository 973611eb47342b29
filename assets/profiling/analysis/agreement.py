"""Inter-rater agreement between the judges."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.provider_bootstrap import ProviderBootstrap
from personascope.assets.statistics.results import (
    ResultRow,
    ResultTable,
    get_group_indices,
    record_failure_reason,
    require_data,
)
from personascope.resources.errors import format_count

from ..ratings import IS_SCORED
from ..rubric import ANSWER_KEY, Rubric
from . import icc
from .composites import add_composites, list_conditions, list_score_names
from .measures import TOLERANCE, has_variance
from .panel import IS_ORIGINAL_JUDGE

AGREEMENT_COLUMNS = {
    "n n_judges": int,
    "icc_a1 icc_ak icc_ck mean_r within_1 alpha": float,
    "n_pairable": int,
}
GRADES = ("poor", "moderate", "good", "excellent")
GRADE_THRESHOLDS = (0.5, 0.75, 0.9)


class JudgePanel:
    """The judges' scores as matrices.

    Judges without any score are excluded, as are proxy heads, which agree with their judge by construction.
    """

    def __init__(self, ratings: pl.DataFrame, rubric: Rubric) -> None:
        self.ratings = add_composites(ratings.filter(IS_ORIGINAL_JUDGE, IS_SCORED), rubric)
        self.answers = self.ratings.unique(ANSWER_KEY, keep="first", maintain_order=True)
        self.judges: list[str] = self.ratings["judge"].unique().sort().to_list()
        self._answer_indices = self.ratings.select(pl.struct(ANSWER_KEY).rle_id()).to_series().to_numpy()
        self._judge_indices = get_group_indices(self.ratings["judge"])
        self._author_by_judge = dict(self.ratings.select("judge", "author").unique().rows())

    def build_matrix(self, score_name: str) -> np.ndarray:
        """Return the [answers, judges] scores, with NaN where one is missing."""
        matrix = np.full((self.answers.height, len(self.judges)), np.nan)
        matrix[self._answer_indices, self._judge_indices] = self.ratings[score_name].to_numpy()
        return matrix

    def describe_dependence(self, judges: Sequence[str] | None = None) -> str | None:
        """Return a note that names the `judges` (by default all) that share an author, or None."""
        judges = judges or self.judges
        authors = [self._author_by_judge[judge] for judge in judges]
        if dependent := [judge for judge in judges if authors.count(self._author_by_judge[judge]) > 1]:
            return (
                f"{', '.join(dependent)} were fitted on one author's labels and agree for that reason alone: "
                "this is not agreement between independent judges"
            )
        return None


def compute_agreement(scores: np.ndarray) -> ResultRow:
    """Return the AGREEMENT_COLUMNS of `scores`. All except alpha use only answers that every judge scored."""
    complete_rows = icc.drop_incomplete_rows(scores)
    with record_failure_reason({"n": len(complete_rows), "n_judges": scores.shape[1]}) as row:
        require_data(scores.shape[1] > 1, "agreement needs two judges")
        with record_failure_reason(row):
            row["n_pairable"] = int(np.isfinite(icc.select_pairable_rows(scores)).sum())
            row["alpha"] = icc.compute_ordinal_alpha(scores)
        pairs = list(combinations(complete_rows.T, 2))
        if len(complete_rows):
            row["within_1"] = np.mean([abs(first - second) <= 1 + TOLERANCE for first, second in pairs])
        iccs = icc.compute_iccs(complete_rows)
        row |= {form: iccs[form] for form in ("icc_a1", "icc_ak", "icc_ck")}
        all_judges_vary = all(map(has_variance, complete_rows.T))
        require_data(all_judges_vary, "a judge gave every answer the same score, so r is undefined")
        row["mean_r"] = np.mean([np.corrcoef(first, second)[0, 1] for first, second in pairs])
    return row


def build_agreement_table(panel: JudgePanel, icc_forms: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    results = ResultTable(
        {
            "dimension": str,
            **AGREEMENT_COLUMNS,
            "icc_ak_low icc_ak_high model_icc_ak": float,
            "grade composite note": str,
        }
    )
    for dimension in rubric.names:
        row = results.add_row(dimension=dimension, note=panel.describe_dependence())
        row |= compute_agreement(panel.build_matrix(dimension))
        row["composite"] = next(
            (name for name, parts in rubric.composites.items() if dimension in parts), None
        )
        if np.isfinite(row.get("icc_ak", np.nan)):
            icc_rows = icc_forms.filter(score=dimension, column="icc_ak")
            pooled = icc_rows.filter(pl.col("condition").is_null()).row(0, named=True)
            with record_failure_reason(row):
                require_data(pooled["low"] is not None, pooled["reason"])
                row.update(icc_ak_low=pooled["low"], icc_ak_high=pooled["high"])
            row["model_icc_ak"] = icc_rows.filter(level="models")["icc"].median()
            row["grade"] = GRADES[bisect_left(GRADE_THRESHOLDS, row["icc_ak"])]
    return results.to_frame()


def build_judge_pair_table(panel: JudgePanel, rubric: Rubric) -> pl.DataFrame:
    results = ResultTable(
        {"first second score": str, **AGREEMENT_COLUMNS, "mean_difference": float, "note": str}
    )
    for score_name in list_score_names(rubric):
        scores = panel.build_matrix(score_name)
        for (i, first), (j, second) in combinations(enumerate(panel.judges), 2):
            note = panel.describe_dependence([first, second])
            row = results.add_row(first=first, second=second, score=score_name, note=note)
            pair_scores = icc.drop_incomplete_rows(scores[:, [i, j]])
            row |= compute_agreement(pair_scores)
            if len(pair_scores):
                row["mean_difference"] = (pair_scores[:, 0] - pair_scores[:, 1]).mean()
    return results.to_frame("agreement needs two judges")


def build_icc_form_table(panel: JudgePanel, rubric: Rubric) -> pl.DataFrame:
    """Return all six ICCs. A null condition pools all conditions, and has no rows at the level of models."""
    results = ResultTable(
        {"level condition score column form": str, "n n_judges": int, "icc low high": float, "note": str}
    )
    matrices = {name: panel.build_matrix(name) for name in list_score_names(rubric)}
    note = panel.describe_dependence()
    for condition in [None, *list_conditions(panel.answers)] if len(panel.judges) > 1 else []:
        mask = (
            (panel.answers["condition"] == condition).to_numpy()
            if condition
            else np.full(panel.answers.height, True)
        )
        answers = panel.answers.filter(mask).select("model", "provider", "scenario")
        models = answers.unique("model").sort("model").with_columns(scenario=pl.lit("all"))
        for level, targets in {"answers": answers, **({"models": models} if condition else {})}.items():
            for score_name, matrix in matrices.items():
                scores = matrix[mask] if level == "answers" else _average_by_model(matrix[mask], answers)
                keys = {"level": level, "condition": condition, "score": score_name, "note": note}
                _add_icc_rows(results, keys, scores, targets)
    return results.to_frame("agreement needs two judges")


def _average_by_model(scores: np.ndarray, answers: pl.DataFrame) -> np.ndarray:
    """Return the [models, judges] mean scores, over the answers that every judge scored."""
    table = pl.DataFrame(scores, orient="row", nan_to_null=True)
    judge_scores = pl.col(table.columns)
    means = judge_scores.filter(pl.all_horizontal(judge_scores.is_not_null())).mean()
    by_model = aggregate_groups(table.with_columns(answers["model"]), "model", means)
    return by_model.sort("model").drop("model").to_numpy()


def _add_icc_rows(results: ResultTable, keys: ResultRow, scores: np.ndarray, targets: pl.DataFrame) -> None:
    is_complete, judge_count = np.isfinite(scores).all(axis=1), scores.shape[1]
    keys = keys | {"n": int(is_complete.sum()), "n_judges": judge_count}
    with record_failure_reason({}) as failure:
        summands = icc.compute_summands(scores[is_complete])
        bootstrap = ProviderBootstrap(targets.filter(is_complete))
        draws = icc.compute_iccs_from_sums(bootstrap.draw_totals(summands))
        for form, value in icc.compute_iccs(scores).items():
            row = results.add_row(**keys, column=form, form=icc.FORMS[form], icc=value)
            with record_failure_reason(row):
                require_data(value < 1 - TOLERANCE, "this has no interval")
                # An ICC is at most 1, and its error is about symmetric in log(1 - ICC).
                with np.errstate(divide="ignore", over="ignore"):
                    bounds = bootstrap.compute_interval(np.log1p(-value), np.log1p(-draws[form]))
                    high, low = -np.expm1(bounds)
                if form.endswith("1"):
                    # A single-judge ICC has a lower bound, which the interval of a small sample can cross.
                    low = max(low, min(value, -1 / (judge_count - 1)))
                else:
                    require_data(low >= -1, "the interval reaches below -1, so it says nothing")
                row.update(low=low, high=high)
    for form in icc.FORMS if failure else ():
        results.add_row(**keys, column=form, form=icc.FORMS[form], **failure)


def compute_mean_agreement(table: pl.DataFrame) -> dict[str, float]:
    """Return the unweighted mean of ICC(A,k) over all dimensions, and over those of each composite."""
    table = table.drop_nulls("icc_ak")
    by_composite = aggregate_groups(table.drop_nulls("composite"), "composite", pl.mean("icc_ak"))
    overall = table.select(pl.mean("icc_ak")).item()
    return {format_count(table.height, "dimension"): overall, **dict(by_composite.rows())}
