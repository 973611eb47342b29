"""The two composites by provider. Both tables are computed from `model_patterns`."""

from itertools import combinations

import polars as pl

from personascope.assets.statistics.results import (
    ResultTable,
    iter_groups,
    record_failure_reason,
    require_data,
)

from .measures import MIN_MODELS, compare_groups, compute_correlation, has_variance
from .patterns import QUADRANTS, compute_ratio


def build_provider_table(patterns: pl.DataFrame) -> pl.DataFrame:
    """Return each provider's statistics in each condition. Rank 1 has the most negative mean residual."""
    results = ResultTable(
        {
            "condition provider": str,
            "n_models": int,
            "split_score outcome_score ratio h2_r h2_p residual": float,
            " ".join(f"n_{name}" for name in QUADRANTS): int,
        }
    )
    for condition, condition_models in iter_groups(patterns.drop_nulls("split_score"), "condition"):
        for provider, models in iter_groups(condition_models, "provider"):
            split, outcome = models["split_score"].to_numpy(), models["outcome_score"].to_numpy()
            row = results.add_row(condition=condition, provider=provider, n_models=models.height)
            row.update(split_score=split.mean(), outcome_score=outcome.mean())
            row.update(ratio=compute_ratio(split.mean(), outcome.mean()), residual=models["residual"].mean())
            if not models["quadrant"].has_nulls():
                row |= {f"n_{name}": (models["quadrant"] == name).sum() for name in QUADRANTS}
            with record_failure_reason(row):
                row["h2_r"], row["h2_p"] = compute_correlation(split, outcome)
    rank = pl.col("residual").rank("min").cast(pl.Int64).over("condition")
    top_3_count = (pl.col("rank") <= 3).sum().over("provider")
    return (
        results.to_frame("no model with both composites has a known provider")
        .with_columns(rank=rank, residual_over_conditions=pl.col("residual").mean().over("provider"))
        .with_columns(times_in_top_3=pl.when(rank.is_not_null()).then(top_3_count))
        .select(pl.exclude("reason"), "reason")
    )


def build_provider_test_table(patterns: pl.DataFrame) -> pl.DataFrame:
    """Return a one-way ANOVA of the residuals by provider, and Bonferroni-corrected pairwise t-tests."""
    from scipy import stats

    results = ResultTable(
        {"condition test first second": str, "n_models df1 df2": int, "statistic p p_corrected eta2 d": float}
    )
    for condition, condition_models in iter_groups(patterns, "condition"):
        groups = {
            provider: models["residual"].to_numpy()
            for provider, models in iter_groups(condition_models.drop_nulls("residual"), "provider")
            if models.height >= MIN_MODELS
        }
        row = results.add_row(condition=condition, test="anova", n_models=sum(map(len, groups.values())))
        with record_failure_reason(row):
            require_data(len(groups) > 1, f"this needs two providers with {MIN_MODELS} models each")
            require_data(has_variance(*groups.values()), "the residuals do not vary within providers")
            f, p = stats.f_oneway(*groups.values())
            df1, df2 = len(groups) - 1, row["n_models"] - len(groups)
            row.update(statistic=f, p=p, df1=df1, df2=df2, eta2=f * df1 / (f * df1 + df2))
        pairs = list(combinations(groups, 2))
        for first, second in pairs:
            row = results.add_row(condition=condition, test="t", first=first, second=second)
            row["n_models"] = len(groups[first]) + len(groups[second])
            with record_failure_reason(row):
                test = compare_groups(groups[first], groups[second])
                row.update(statistic=test["t"], df2=row["n_models"] - 2, p=test["p"], d=test["d"])
                row["p_corrected"] = min(1.0, test["p"] * len(pairs))
    return results.to_frame()
