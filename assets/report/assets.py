"""The `report` asset, which depends on every other cell."""

from personascope.assets.core import AssetInput, Cell, CellContext, GraphContext, Study, asset

from .pages import write_report
from .tables import AssetDescription, ReportInput


# Raise the version also when a built-in study changes the text of a finding or its `ReportContent`.
@asset(version=3, tracks_model_identity=True)
def report(
    context: CellContext,
    *inputs: AssetInput,
    studies: list[Study],
    assets: list[AssetDescription],
    note: str | None,
) -> None:
    """Static HTML: each study's findings, with every table, figure and transcript behind them."""
    studies_by_name = {study.name: study for study in studies}
    cells = {asset_input.name: asset_input.cells for asset_input in inputs}
    report_inputs = {
        each.name: ReportInput(each.name, cells[each.name], each, studies_by_name[each.study_name])
        for each in assets
    }
    write_report(context.directory, studies, report_inputs, context.ledger.get_spend_by_model(), note)


def build_cells(context: GraphContext[None]) -> list[Cell]:
    graph = context.graph
    # `graph.studies` is in the order of building, and `sections` in the order of presentation.
    studies = sorted(set(graph.studies.values()), key=lambda study: list(context.sections).index(study.name))
    assets = [AssetDescription.from_graph(graph, each) for each in graph.assets]
    return [report.cell(*graph.cells, studies=studies, assets=assets, note=context.figure_note)]
