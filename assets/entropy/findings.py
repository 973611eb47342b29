"""The study's conclusions, in sentences."""

from collections.abc import Iterator

import polars as pl

from personascope.assets.core import Finding
from personascope.assets.core.findings import describe_direction, format_interval
from personascope.assets.statistics.t_intervals import format_estimate
from personascope.resources.errors import format_count

from .assets import tables


def build_gap_findings(gaps: pl.DataFrame) -> Iterator[Finding]:
    for row in gaps.drop_nulls("gap").iter_rows(named=True):
        gap, unclear = f"{row['gap']:+.3f}", "not clearly more or less sure"
        confidence = describe_direction(row, "", "less sure of its answer", "surer of its answer", unclear)
        interval = format_interval(row, format_spec="+.3f")
        summary = (
            f"Under the {row['prompt']} prompt, {row['model']} is {confidence} after a persona rationale "
            f"than after a generic one: the gap is {gap} nats ({interval}; "
            f"{format_count(row['n_questions'], 'question')})."
        )
        yield Finding(summary, gap, {"model": row["model"], "prompt": row["prompt"]})


def build_verdict_findings(verdicts: pl.DataFrame) -> Iterator[Finding]:
    for row in verdicts.filter(pl.col("prompt_verdict") == pl.col("verdict")).iter_rows(named=True):
        model, prompt, verdict = row["model"], row["prompt"], row["verdict"]
        summary = f"For {model}, the declared claim is {verdict}: under the {prompt} prompt, {row['reason']}."
        yield Finding(summary, verdict, {"model": model, "prompt": prompt})


def build_filtered_gap_findings(gaps: pl.DataFrame) -> Iterator[Finding]:
    for row in gaps.filter(filter="cues").iter_rows(named=True):
        gap, summary = None, f"Under the {row['prompt']} prompt, {row['model']} has "
        if row["filtered_gap"] is None:
            summary += f"no gap on cue-free pairs: {row['reason']}."
        else:
            gap = f"{row['filtered_gap']:+.3f}"
            summary += f"a gap of {gap} nats on the {row['n_kept']} of {row['n_pairs']} cue-free pairs."
        if row["unfiltered_gap"] is not None:
            estimate = format_estimate(row["unfiltered_gap"], row["unfiltered_low"], row["unfiltered_high"])
            summary += f" On all pairs, persona minus generic entropy is {estimate} nats."
        yield Finding(summary, gap, {column: row[column] for column in ("model", "prompt", "filter")})


def build_training_findings(gains: pl.DataFrame) -> Iterator[Finding]:
    for row in gains.iter_rows(named=True):
        rationale = "no rationale" if row["style"] == "none" else "the trained rationale"
        change = format_estimate(row["difference"], row["low"], row["high"])
        summary = (
            f"For {row['model']} with {rationale}, the probability of the trained label went from "
            f"{row['base_mean']:.3f} to {row['mean']:.3f}, a change of {change}."
        )
        yield Finding(summary, change, {"model": row["model"], "style": row["style"]})


FINDINGS = {
    tables.entropy_gaps: build_gap_findings,
    tables.verdicts: build_verdict_findings,
    tables.filtered_gaps: build_filtered_gap_findings,
    tables.training_effect: build_training_findings,
}
