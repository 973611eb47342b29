"""What the profiling study concludes. A sentence states a direction only if the interval excludes zero."""

from collections.abc import Iterator

import polars as pl

from personascope.assets.core import Finding
from personascope.assets.core.findings import describe_direction, format_interval
from personascope.assets.statistics.results import ResultRow
from personascope.resources.errors import format_count

from .analysis.agreement import compute_mean_agreement
from .assets import analysis, external_validation


def build_hypothesis_findings(tests: pl.DataFrame) -> Iterator[Finding]:
    for row in tests.iter_rows(named=True):
        condition, row_filter = row["condition"], {"condition": row["condition"]}
        if row["h2_r"] is None:
            summary = (
                f"Under {condition}, the composites could not be correlated: {row['reason']}. "
                f"The condition has {format_count(row['n_models'] or 0, 'model')}."
            )
            yield Finding(summary, row["reason"], row_filter)
            continue
        trend = describe_direction(row, "h2_r_", "have more", "have less", "do not clearly differ in")
        estimate = f"{row['h2_r']:+.2f}"
        sentences = [
            f"Under {condition}, models with more {row['split']} {trend} {row['outcome']}: "
            f"r is {estimate} ({format_interval(row, 'h2_r_')}; {row['n_models']} models).",
            *_describe_median_split(row),
        ]
        if row["reason"]:
            sentences.append(f"Some statistics are missing: {row['reason']}.")
        yield Finding(" ".join(sentences), estimate, row_filter)


def _describe_median_split(row: ResultRow) -> Iterator[str]:
    if row["h1_d"] is not None:
        null_d = row["h1_d_null"]
        reference = "" if null_d is None else f", where a single population would give {null_d:.1f}"
        yield (
            f"Across the median split, Cohen's d of {row['split']} (H1) is {row['h1_d']:+.2f} "
            f"({format_interval(row, 'h1_d_')}){reference}."
        )
    if row["h1a_d"] is not None:
        interval = format_interval(row, "h1a_d_")
        yield f"Cohen's d of {row['outcome']} (H1a) is {row['h1a_d']:+.2f} ({interval})."


def build_condition_findings(effects: pl.DataFrame) -> Iterator[Finding]:
    """Yield the shift of each composite, or of each dimension if the rubric has no composites."""
    shifts = effects.filter(pl.col("is_composite") | ~pl.col("is_composite").any()).drop_nulls(
        "matched_shift"
    )
    if shifts.is_empty():
        yield Finding("No two conditions share a model's answer to a scenario.")
    for row in shifts.iter_rows(named=True):
        verb = describe_direction(row, "matched_shift_", "raises", "lowers", "does not clearly move")
        estimate, models = f"{row['matched_shift']:+.2f}", format_count(row["n_matched_models"], "model")
        scenarios = format_count(row["n_matched_scenarios"], "shared scenario")
        summary = (
            f"Against {row['baseline']}, {row['condition']} {verb} {row['score']}: the shift is "
            f"{estimate} points ({format_interval(row, 'matched_shift_')}; {models} on {scenarios})."
        )
        yield Finding(summary, estimate, {"condition": row["condition"], "score": row["score"]})


def build_agreement_findings(table: pl.DataFrame) -> Iterator[Finding]:
    if table["icc_ak"].is_null().all():
        yield Finding(f"The judges' agreement could not be measured: {table['reason'][0]}.")
        return
    means = [f"{value:.3f} for {name}" for name, value in compute_mean_agreement(table).items()]
    notes = "".join(f" Note: {note.rstrip('.')}." for note in table["note"].drop_nulls()[:1])
    summary = (
        f"The mean ICC(A,k) of {table['n_judges'][0]} judges, on at most {table['n'].max()!s} answers, "
        f"is {', '.join(means)}.{notes}"
    )
    yield Finding(summary, means[0])


def build_published_findings(table: pl.DataFrame) -> Iterator[Finding]:
    match_count = f"{table['agrees'].sum()} of {table.height}"
    yield Finding(f"{match_count} published values agree with ours to the printed precision.", match_count)
    for row in table.iter_rows(named=True):
        value = "missing" if row["ours"] is None else f"{row['ours']:.5g}"
        reason = f" Reason: {row['reason'].rstrip('.')}." if row["reason"] else ""
        summary = f"For '{row['claim']}', the published value is {row['published']:g} and ours is {value}."
        yield Finding(summary + reason, f"ours is {value}", {"claim": row["claim"]})


FINDINGS = {
    analysis.hypothesis_tests: build_hypothesis_findings,
    analysis.condition_effects: build_condition_findings,
    analysis.icc_table: build_agreement_findings,
    external_validation.published_comparison: build_published_findings,
}
