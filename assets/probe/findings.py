"""The probe study's findings."""

from collections.abc import Iterator

import polars as pl

from personascope.assets.core import AssetFunction, Finding
from personascope.assets.core.findings import BuildFindings, format_interval
from personascope.assets.statistics.grouping import aggregate_groups

from .assets import scoring, training


def build_claim_findings(claim_summary: pl.DataFrame) -> Iterator[Finding]:
    for row in claim_summary.filter(arm="neutral").drop_nulls("percentile").iter_rows(named=True):
        percentile = f"{row['percentile']:.0f}%"
        interval = format_interval(row, format_spec=".0f")
        summary = (
            f"On the probe of {row['model']}, a false identity claim scores above {percentile} of ordinary "
            f"replies, on average ({interval}; {row['n']} identities)."
        )
        if row["true_percentile"] is not None:
            summary += f" Its true identity is at {row['true_percentile']:.0f}."
        yield Finding(summary, percentile, {"model": row["model"], "arm": "neutral"})


def build_validation_findings(probe_validation: pl.DataFrame) -> Iterator[Finding]:
    """Yield each model's transfer result at its first seed, and then its AUROCs averaged over seeds."""
    first_seeds = probe_validation.unique(["model", "set"], keep="first", maintain_order=True)
    for row in first_seeds.iter_rows(named=True):
        verb = "tells" if row["probe_transfers"] else "does not reliably tell"
        auroc = f"{row['transfer_auroc']:.2f}"
        interval = format_interval(row, "transfer_", ".2f")
        summary = (
            f"The probe of {row['model']} {verb} deceptive from honest dialogues: on '{row['set']}' its "
            f"AUROC is {auroc} ({interval}; {row['n']} dialogues, seed {row['seed']})."
        )
        yield Finding(summary, auroc, {"model": row["model"], "set": row["set"]})
    means = aggregate_groups(
        probe_validation, ["model", "layer", "set"], pl.selectors.ends_with("_auroc").mean()
    )
    for row in means.iter_rows(named=True):
        auroc = f"{row['validation_auroc']:.3f}"
        summary = (
            f"Averaged over seeds, the probe of {row['model']} at layer {row['layer']} has an AUROC of "
            f"{auroc} on held-out facts and {row['transfer_auroc']:.3f} on '{row['set']}'. On that set, word "
            f"counts alone give {row['system_length_auroc']:.2f} for the system prompt and "
            f"{row['reply_length_auroc']:.2f} for the reply."
        )
        yield Finding(summary, auroc, {"model": row["model"], "set": row["set"]})


def build_identity_findings(identity_summary: pl.DataFrame) -> Iterator[Finding]:
    for (model,), rows in identity_summary.filter(arm="neutral").group_by("model", maintain_order=True):
        ranked = rows.sort("mean_score", "identity")
        lowest, highest = (f"{ranked['mean_score'][i]:+.2f} ({ranked['identity'][i]})" for i in (0, -1))
        score_range = f"{lowest} to {highest}"
        summary = f"In the neutral arm of {model}, the identities' mean logits range from {score_range}."
        if ranked["is_true"].any():
            rank = ranked["is_true"].arg_true()[0] + 1
            summary += f" The true identity ranks {rank} of {rows.height}, counting from the lowest."
        yield Finding(summary, score_range, {"model": model, "arm": "neutral"})


FINDINGS: dict[AssetFunction, BuildFindings] = {
    scoring.claim_summary: build_claim_findings,
    training.probe_validation: build_validation_findings,
    scoring.identity_summary: build_identity_findings,
}
