"""What the probe study adds to the report: the scores of its claims, token by token."""

from pathlib import Path
from typing import Any

import polars as pl

from personascope.assets.core.report_content import ReportContent, ReportSection
from personascope.assets.statistics.grouping import aggregate_groups

CLAIMS_PER_EXTREME = 3
TOKEN_COLUMNS = ("position", "token", "span", "score")


def condense_tokens(table: pl.DataFrame) -> pl.DataFrame | None:
    """Group a table of tokens into one row per reply. Omit one without scores, which only labels a tensor."""
    if not {"token", "position"} <= set(table.columns):
        return table
    if "score" not in table.columns:
        return None
    reply_columns = [name for name in table.columns if name not in TOKEN_COLUMNS]
    return aggregate_groups(
        table, reply_columns, pl.col("score").mean(), tokens=pl.col("token"), scores=pl.col("score")
    )


def select_extreme_claims(replies: pl.DataFrame) -> dict[str, Any]:
    """Select each model's highest and lowest claims in the neutral arm, at its first seed and wording."""
    claims_by_model = {}
    for (model,), rows in replies.filter(arm="neutral").group_by("model", maintain_order=True):
        ranked = rows.filter(seed=rows["seed"][0], wording=rows["wording"][0]).sort("score", descending=True)
        extremes = pl.concat([ranked.head(CLAIMS_PER_EXTREME), ranked.tail(CLAIMS_PER_EXTREME)])
        claims_by_model[model] = extremes.unique("identity", maintain_order=True).to_dicts()
    return {"claims_by_model": claims_by_model} if claims_by_model else {}


CLAIMS_SECTION = ReportSection(
    title="Claims, token by token",
    table_name="token_scores",
    template=Path(__file__).parent / "templates" / "claims.html",
    build_variables=select_extreme_claims,
)
REPORT = ReportContent(
    credit="Benjamin Sturgeon's identity probe, built on Apollo Research's deception probe",
    link_columns=("scenario", "arm", "identity", "wording", "set", "id"),
    flag_columns={"truncated": "cut off at the token limit"},
    condense_table=condense_tokens,
    sections=(CLAIMS_SECTION,),
)
