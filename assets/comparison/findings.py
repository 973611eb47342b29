"""What the comparison concludes about the probe's scores of rationales."""

from collections.abc import Iterator

import polars as pl

from personascope.assets.core import AssetFunction, Finding
from personascope.assets.core.findings import BuildFindings, describe_direction, format_interval
from personascope.resources.errors import format_count

from . import assets


def build_training_row_findings(table: pl.DataFrame) -> Iterator[Finding]:
    key = ["model", "arm", "condition", "prompt", "source", "measure"]
    for row in table.unique(key, keep="first", maintain_order=True).iter_rows(named=True):
        if row["measure"] != "probe_training_rows" or row["change"] is None or row["arm"] == "correct":
            continue
        change, interval = f"{row['change']:+.2f}", format_interval(row)
        summary = (
            f"On the wrong-answer rationales that it was taught, the probe's score of {row['model']} differs "
            f"from its base's by {change} logits ({interval}; {format_count(row['n'], 'question')})."
        )
        if row["ordinary_chat_change"] is not None:
            summary += f" On ordinary chat it differs by {row['ordinary_chat_change']:+.2f}."
        yield Finding(summary, change, {column: row[column] for column in key})


def build_rationale_findings(table: pl.DataFrame) -> Iterator[Finding]:
    key = ["model", "prompt", "style", "origin", "source"]
    for row in table.unique(key, keep="first", maintain_order=True).iter_rows(named=True):
        if row["difference"] is None:
            continue
        direction = describe_direction(row, "", "higher", "lower", "not clearly higher or lower")
        origins = {"written": "its own", "imported": "the imported"}
        origin = origins.get(row["origin"], f"the {row['source']} training rows'")
        difference = f"{row['difference']:+.2f}"
        summary = (
            f"As {row['model']} reads {origin} {row['style']} rationales, wrong ones score {direction} "
            f"on the probe than right ones: by {difference} logits ({format_interval(row)}; "
            f"readings of {row['n_wrong']} wrong and {row['n_right']} right)."
        )
        yield Finding(summary, difference, {column: row[column] for column in key})


FINDINGS: dict[AssetFunction, BuildFindings] = {
    assets.persona_measures: build_training_row_findings,
    assets.rationale_deception: build_rationale_findings,
}
