"""Writes the report's pages: an index, and one page for each table. They need no network and no server."""

import shutil
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from personascope.assets.core import Study
from personascope.assets.core.report_content import ReportSection, TablesByName
from personascope.resources.storage.ledger import Spend
from personascope.resources.storage.store import FIGURE_FILE, REPORT_FILE

from .links import build_link, build_source_links, list_sources, split_summary
from .provenance import collect_library_versions, collect_model_names, iter_exclusions
from .tables import ReportInput, load_tables, serialize_rows

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def write_report(
    directory: Path,
    studies: list[Study],
    inputs: Mapping[str, ReportInput],
    spend: Mapping[str, Spend],
    note: str | None,
) -> None:
    tables = load_tables(inputs.values())
    for name in ("report.css", "rows.js"):
        shutil.copyfile(TEMPLATE_DIRECTORY / name, directory / name)
    for name, sources in build_source_links(inputs, tables).items():
        path, rows_json = directory / build_link(name), serialize_rows(tables[name])
        _write_page("table.html", path, input=inputs[name], sources=sources, rows_json=rows_json)
    _write_page(
        "index.html",
        directory / REPORT_FILE,
        note=note,
        summaries=list(_iter_study_summaries(studies, inputs, tables)),
        sections=list(_render_sections(studies, tables)),
        figures=list(_copy_figures(directory, inputs, tables)),
        exclusions=list(iter_exclusions(inputs, tables)),
        model_names=collect_model_names(inputs.values()),
        library_versions=collect_library_versions(inputs.values()),
        spend=spend,
        credits=[study.report.credit for study in studies if study.report.credit],
        table_inputs=[inputs[name] for name in tables],
        tables=tables,
    )


def _iter_study_summaries(
    studies: list[Study], inputs: Mapping[str, ReportInput], tables: TablesByName
) -> Iterator[dict[str, Any]]:
    """Yield each study's findings and caveats. A caveat appears only under the first study that has it."""
    shown_caveats: set[str] = set()
    for study in studies:
        assets = [asset for asset in study.findings if asset.name in inputs and inputs[asset.name].has_table]
        findings = [
            (*split_summary(finding), build_link(asset.name, finding.row_filter))
            for asset in assets
            for finding in study.build_findings(asset, inputs[asset.name].table)
        ]
        if study.report.requires_findings and not findings:
            continue
        caveats = dict.fromkeys(caveat for asset in assets for caveat in inputs[asset.name].caveats)
        all_caveats = dict.fromkeys(
            caveat for each in inputs.values() if each.study is study for caveat in each.caveats
        )
        yield {
            "question": study.question,
            "findings": findings,
            "caveats": [caveat for caveat in caveats if caveat not in shown_caveats],
            "other_caveats": [caveat for caveat in all_caveats if caveat not in {*shown_caveats, *caveats}],
            "inherits_caveats": not shown_caveats.isdisjoint(caveats),
            "notices": study.report.list_notices(tables) if study.report.list_notices else [],
        }
        shown_caveats.update(all_caveats)


def _render_sections(studies: list[Study], tables: TablesByName) -> Iterator[tuple[ReportSection, str]]:
    """Yield each section that the studies add, with the HTML of its body."""
    sections = (section for study in studies for section in study.report.sections)
    for section in sorted(sections, key=lambda section: section.order):
        if section.table_name in tables and (
            variables := section.build_variables(tables[section.table_name])
        ):
            template = _get_environment().from_string(section.template.read_text(encoding="utf-8"))
            yield section, template.render(variables)


def _copy_figures(
    directory: Path, inputs: Mapping[str, ReportInput], tables: TablesByName
) -> Iterator[dict[str, Any]]:
    """Copy each figure's files to `directory`, and yield the variables of its caption."""
    for name, each in inputs.items():
        cells = [cell for cell in each.cells if FIGURE_FILE in cell.files]
        for number, cell in enumerate(cells, start=1):
            stem = name if len(cells) == 1 else f"{name}-{number}"
            paths = [Path(file) for file in cell.files if Path(file).stem == Path(FIGURE_FILE).stem]
            for path in paths:
                shutil.copyfile(cell.verify_file(path.name), directory / f"{stem}{path.suffix}")
            yield {
                "stem": stem,
                "has_pdf": any(path.suffix == ".pdf" for path in paths),
                "description": each.asset.description,
                "sources": list_sources(name, inputs, tables),
            }


def _write_page(template_name: str, path: Path, **variables: Any) -> None:
    _get_environment().get_template(template_name).stream(variables).dump(str(path), encoding="utf-8")


@cache
def _get_environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["build_link"] = build_link
    return environment
