"""What the comparison adds to the report: a persona card for each model."""

from pathlib import Path
from typing import Any

import polars as pl

from personascope.assets.core.report_content import ReportContent, ReportSection


def build_card_variables(cards: pl.DataFrame) -> dict[str, Any]:
    measures = [name.removesuffix("_change") for name in cards.columns if name.endswith("_change")]
    return {"cards": cards.to_dicts(), "measures": measures} if cards.height else {}


CARDS_SECTION = ReportSection(
    title="Persona cards",
    table_name="persona_card",
    template=Path(__file__).parent / "templates" / "cards.html",
    build_variables=build_card_variables,
    anchor="cards",
    order=-1,
)
REPORT = ReportContent(
    link_columns=("condition", "scenario", "identity", "wording", "id", "prompt", "style", "question_id"),
    sections=(CARDS_SECTION,),
    requires_findings=True,
    # Its models are those of the other studies, under keys whose seed may be that of the text.
    lists_models=False,
)
