"""Formats the output of `plan`, and the summary that `run` prints at its end."""

from collections import Counter
from collections.abc import Iterator

from personascope.assets.core import AssetFunction
from personascope.assets.core.dry_run import estimate_usage
from personascope.assets.core.executor import CellOutcome
from personascope.assets.core.resolver import CellResolver
from personascope.resources.errors import UserError, format_count
from personascope.resources.storage.store import REPORT_FILE

from ..orchestration.progress import format_status_counts
from ..pipeline import Pipeline
from .costs import format_spend, format_usage

PLAN_ROW = "{:<10} {:<22} {:>5} {:>5}  {}"


def format_plan(pipeline: Pipeline, assets: list[AssetFunction]) -> Iterator[str]:
    graph, resolver, pending_count = pipeline.graph, CellResolver(pipeline.store), 0
    yield PLAN_ROW.format("group", "asset", "cells", "to do", "why")
    for asset in assets:
        cells = graph.get_cells(asset)
        reasons = Counter(resolver.explain_status(cell) for cell in cells if not resolver.find_cell(cell))
        explanation = "; ".join(f"{text} ({n})" if len(reasons) > 1 else text for text, n in reasons.items())
        row = (graph.get_group(asset), asset.name, len(cells), reasons.total(), explanation)
        yield PLAN_ROW.format(*row).rstrip()
        pending_count += reasons.total()
    selected_cells = [cell for asset in assets for cell in graph.get_cells(asset)]
    estimates, errors = estimate_usage(selected_cells, resolver)
    yield from format_usage(estimates, pipeline.store.ledger)
    yield from (f"run will fail: {error}" for error in errors)
    yield from format_spend(pipeline.store.ledger)
    yield f"would compute at most {pending_count} of {len(selected_cells)} cells"


def format_run_summary(
    pipeline: Pipeline, assets: list[AssetFunction], outcomes: list[CellOutcome]
) -> Iterator[str]:
    store = pipeline.store
    yield from _format_findings(pipeline, assets)
    yield f"\nResults are in {store.root}. `personascope show TABLE` prints a table."
    yield from (f"  {path}" for asset in assets if (path := store.figures / f"{asset.name}.png").exists())
    if (report := store.report / REPORT_FILE).exists():
        yield f"The report is {report}"
    yield from format_spend(store.ledger)
    if blocked_count := sum(outcome.status == "blocked" for outcome in outcomes):
        yield f"Skipped because an input failed: {format_count(blocked_count, 'cell')}."
    yield format_status_counts(outcomes)


def _format_findings(pipeline: Pipeline, assets: list[AssetFunction]) -> Iterator[str]:
    """Yield each study's question, its findings, and those of their caveats that were not printed yet."""
    resolver = CellResolver(pipeline.store)
    printed_caveats: set[str] = set()
    for study in pipeline.study_file.registry.studies:
        lines, study_caveats = [], []
        for asset in filter(assets.__contains__, study.findings):
            cells = pipeline.graph.get_cells(asset)
            if not all(map(resolver.find_cell, cells)):
                lines.append(f"{asset.name} has no result, because it is not current.")
                continue
            try:
                table, caveats = resolver.load_table(cells)
                lines += [finding.summary for finding in study.build_findings(asset, table)]
                study_caveats += caveats
            except UserError as error:
                lines.append(f"FAILED to build the findings of {asset.name}: {error}")
        lines += [f"Caveat: {text}" for text in dict.fromkeys(study_caveats) if text not in printed_caveats]
        printed_caveats.update(study_caveats)
        if lines:
            yield f"\n{study.question}"
            yield from (f"  {line}" for line in lines)
