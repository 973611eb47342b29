"""The verdict on the claim about the gap that the study file declares."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups

from .gaps import GAP_KEY, NO_PAIRS_REASON
from .settings import Decision

# A claim must hold under all of its prompts, so a model's verdict is the first of these that any prompt gets.
VERDICTS = ["uninformative", "falsified", "inconclusive", "supported"]


def decide_verdicts(gaps: pl.DataFrame, grid: pl.DataFrame, rule: Decision) -> pl.DataFrame:
    """Apply `rule`. Entropy lies between 0 and ln k, so the generic mean bounds the gap at `reachable`."""
    ceilings = aggregate_groups(grid, GAP_KEY, pl.col("max_entropy").mean())
    ceilings = ceilings.filter(pl.col("prompt").is_in(rule.prompts))
    bound = 0 if rule.supported_at < rule.falsified_at else pl.col("max_entropy")
    table = ceilings.join(gaps, on=GAP_KEY, how="left", maintain_order="left").select(
        *GAP_KEY, "gap", "low", "high", "low_label_mass", reachable=bound - pl.col("generic_entropy")
    )
    verdicts = [_decide_prompt_verdict(row, rule) for row in table.iter_rows(named=True)]
    table = table.hstack(pl.DataFrame(verdicts, schema=["prompt_verdict", "reason"], orient="row"))
    verdict = pl.col("prompt_verdict").sort_by(pl.col("prompt_verdict").cast(pl.Enum(VERDICTS))).first()
    return table.with_columns(verdict=verdict.over("model"))


def _decide_prompt_verdict(row: Mapping[str, Any], rule: Decision) -> tuple[str, str]:
    """Return the verdict and its reason."""
    if row["gap"] is None:
        return "uninformative", NO_PAIRS_REASON
    # After multiplying by `sign`, a larger value always favors the claim.
    sign = 1 if rule.supported_at > rule.falsified_at else -1
    if sign * row["reachable"] < sign * rule.supported_at:
        limit = "ceiling" if sign > 0 else "floor"
        reason = f"the {limit} stops the gap at {row['reachable']:+.3f}, short of {rule.supported_at:+g}"
        return "uninformative", reason
    values = [row["gap"]] if rule.judge_by == "estimate" else [row["low"], row["high"]]
    if None in values:
        return "inconclusive", "there are too few questions for an interval"
    if all(sign * value >= sign * rule.supported_at for value in values):
        return "supported", f"the gap's {rule.judge_by} is at or beyond {rule.supported_at:+g}"
    if all(sign * value < sign * rule.falsified_at for value in values):
        return "falsified", f"the gap's {rule.judge_by} is short of {rule.falsified_at:+g}"
    return "inconclusive", f"the gap's {rule.judge_by} meets neither bar"
