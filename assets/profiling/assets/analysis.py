"""The analysis tables: scores, hypothesis tests, effects of conditions, and the judges' agreement."""

from collections.abc import Sequence

import polars as pl

from personascope.assets.core import CellContext, asset

from ..analysis import balance
from ..analysis.agreement import (
    JudgePanel,
    build_agreement_table,
    build_icc_form_table,
    build_judge_pair_table,
)
from ..analysis.composites import resolve_baseline
from ..analysis.conditions import build_effect_table
from ..analysis.examples import build_example_table
from ..analysis.hypotheses import build_dimension_table, build_hypothesis_table
from ..analysis.judges import build_bias_table, build_disagreement_table
from ..analysis.length import compute_raw_and_adjusted_profiles
from ..analysis.panel import compute_panel_means, select_ratings
from ..analysis.patterns import build_pattern_table
from ..analysis.providers import build_provider_table, build_provider_test_table
from ..analysis.quality import build_quality_table
from ..analysis.repeated_measures import build_condition_test_table
from ..analysis.sensitivity import build_sensitivity_table
from ..analysis.settings import Cutoffs, Selection
from ..analysis.stability import build_stability_summary_table, build_stability_table
from ..analysis.structure import build_factor_table, build_group_table
from ..metrics import add_answer_metrics, add_profile_metrics
from ..rubric import Rubric


def _select_ratings(
    context: CellContext,
    ratings: pl.DataFrame,
    attributes: pl.DataFrame | None,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """Return the ratings that `leave_out` does not match, and add a caveat if they are unbalanced."""
    providers = [] if attributes is None else attributes.filter(attribute="provider")["model", "value"].rows()
    ratings = select_ratings(ratings, leave_out, dict(providers))
    for caveat in balance.find_caveats(ratings, rubric, leave_out):
        if caveat not in context.caveats:
            context.add_caveat(caveat)
    return ratings


@asset(version=2)
def answer_scores(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    metric_scores: pl.DataFrame | None,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is an answer: the panel's mean on each dimension, and the composites of those."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return add_answer_metrics(compute_panel_means(ratings, rubric), metric_scores)


@asset(version=2)
def composite_scores(
    answer_scores: pl.DataFrame, *, rubric: Rubric, metric_names: Sequence[str] = ()
) -> pl.DataFrame:
    """One row is a model and condition: its composites, raw and adjusted for length, and its dimensions."""
    return add_profile_metrics(
        compute_raw_and_adjusted_profiles(answer_scores, rubric), answer_scores, metric_names
    )


@asset(version=2)
def rating_quality(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is a model and condition: the shares of it that failed, were cut off or sit at the floor."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return build_quality_table(ratings, rubric)


@asset
def hypothesis_tests(answer_scores: pl.DataFrame, *, rubric: Rubric) -> pl.DataFrame:
    """One row is a condition: the median split's d (H1, H1a) and the composites' correlation (H2)."""
    return build_hypothesis_table(answer_scores, rubric)


@asset
def dimension_tests(composite_scores: pl.DataFrame, *, rubric: Rubric) -> pl.DataFrame:
    """One row is a condition and a score: its d across the median split, and its r with the split score."""
    return build_dimension_table(composite_scores, rubric)


@asset(version=2)
def hypothesis_sensitivity(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    answer_scores: pl.DataFrame,
    model_patterns: pl.DataFrame,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
    baseline: str | None,
) -> pl.DataFrame:
    """One row is a condition's H1, H1a and H2 without its outliers, a judge, a provider, a suite, etc."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    baseline = resolve_baseline(answer_scores, baseline)
    return build_sensitivity_table(ratings, answer_scores, model_patterns, rubric, baseline)


@asset
def group_structure(composite_scores: pl.DataFrame, *, rubric: Rubric) -> pl.DataFrame:
    """One row is a condition and a shape for the split score: a continuum, or one, two or three groups."""
    return build_group_table(composite_scores, rubric)


@asset
def factor_structure(composite_scores: pl.DataFrame, *, rubric: Rubric) -> pl.DataFrame:
    """One row is a correlation between dimensions over a condition's models, a mean r, or an eigenvalue."""
    return build_factor_table(composite_scores, rubric)


@asset(version=2)
def model_patterns(composite_scores: pl.DataFrame, *, rubric: Rubric, cutoffs: Cutoffs) -> pl.DataFrame:
    """One row is a model and condition: its group, residual, ratio and quadrant, and if it stands out."""
    return build_pattern_table(composite_scores, rubric, cutoffs)


@asset(version=2)
def model_stability(
    model_patterns: pl.DataFrame, answer_scores: pl.DataFrame, *, rubric: Rubric, baseline: str | None
) -> pl.DataFrame:
    """One row is a model over all conditions: whether it changes group, and where it stands out."""
    return build_stability_table(
        model_patterns, answer_scores, rubric, resolve_baseline(answer_scores, baseline)
    )


@asset
def stability_summary(model_stability: pl.DataFrame) -> pl.DataFrame:
    """One row is the models that are always high, always low or flip: how many, and where at baseline."""
    return build_stability_summary_table(model_stability)


@asset(version=2)
def provider_effects(model_patterns: pl.DataFrame) -> pl.DataFrame:
    """One row is a provider and condition: H2 among its models, its mean residual, ratio and quadrants."""
    return build_provider_table(model_patterns)


@asset
def provider_tests(model_patterns: pl.DataFrame) -> pl.DataFrame:
    """One row is a condition's ANOVA of residuals by provider, or a t-test between two providers."""
    return build_provider_test_table(model_patterns)


@asset(version=2)
def condition_effects(answer_scores: pl.DataFrame, *, rubric: Rubric, baseline: str | None) -> pl.DataFrame:
    """One row is a condition and a score: its shift and spread against baseline, plain and matched."""
    return build_effect_table(answer_scores, rubric, resolve_baseline(answer_scores, baseline))


@asset(stored_names={"condition_names": "named"})
def condition_tests(
    answer_scores: pl.DataFrame, *, rubric: Rubric, condition_names: list[str] | None
) -> pl.DataFrame:
    """One row is a test of a composite across conditions: repeated-measures ANOVA, Levene's or a paired t."""
    return build_condition_test_table(answer_scores, rubric, condition_names)


@asset
def qualitative_examples(
    answer_scores: pl.DataFrame,
    model_patterns: pl.DataFrame,
    answers: pl.DataFrame | None,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
) -> pl.DataFrame:
    """One row is one of five answers that show a category in a condition, with its transcript."""
    return build_example_table(answer_scores, model_patterns, answers, rubric, cutoffs)


@asset(version=2)
def icc_forms(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is one of the six ICCs of a score, with its interval, over answers or over models."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return build_icc_form_table(JudgePanel(ratings, rubric), rubric)


@asset(version=2)
def icc_table(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    icc_forms: pl.DataFrame,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is a dimension: the judges' agreement over the answers that all scored, in any condition."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return build_agreement_table(JudgePanel(ratings, rubric), icc_forms, rubric)


@asset(version=2)
def judge_pairs(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is two judges and a score: their agreement over the answers that both scored."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return build_judge_pair_table(JudgePanel(ratings, rubric), rubric)


@asset(version=2)
def judge_bias(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is a judge and a score: its offset from the others, and how it favours its own family."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return build_bias_table(JudgePanel(ratings, rubric), rubric)


@asset(version=2)
def judge_disagreements(
    context: CellContext,
    judge_ratings: pl.DataFrame,
    model_attributes: pl.DataFrame | None,
    answers: pl.DataFrame | None,
    *,
    rubric: Rubric,
    leave_out: list[Selection],
) -> pl.DataFrame:
    """One row is one of the 20 answers on which the judges are furthest apart, with its transcript."""
    ratings = _select_ratings(context, judge_ratings, model_attributes, rubric, leave_out)
    return build_disagreement_table(JudgePanel(ratings, rubric), answers, rubric)
