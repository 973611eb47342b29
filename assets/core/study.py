"""A study as one object, and what it receives when it declares its cells."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from personascope.resources.errors import UserError, suggest_name

from .asset_function import AssetFunction
from .cells import Cell
from .findings import BuildFindings, Finding
from .graph import Graph
from .metrics import Metric
from .plugin_source import PluginSource, convert_plugin_errors
from .report_content import ReportContent
from .settings import AnyModel, Settings
from .subjects import Subject


@dataclass
class GraphContext[SectionSettings]:
    """What a study's `build_cells` receives.

    `settings` is the study's own section of the study file, and `sections` has those of all enabled studies
    by name. `graph` has the cells of the studies that were built before this one.
    """

    settings: SectionSettings
    sections: Mapping[str, Any]
    seeds: list[int]
    figure_note: str | None
    models: dict[str, AnyModel]
    subjects: dict[str, Subject]
    metrics: list[Metric]
    build_graph: Callable[[], Graph]

    @cached_property
    def graph(self) -> Graph:
        return self.build_graph()

    def get_cells(self, asset_name: str) -> list[Cell]:
        """Return the cells of an earlier study's asset, to use as inputs."""
        return self.graph.get_cells(self.graph.get_asset(asset_name))

    def add_subjects(self, subjects: Iterable[Subject]) -> None:
        """Offer subjects to later studies. One with a `base` replaces a declared model of the same name."""
        self.subjects |= {s.name: s for s in subjects if s.base or s.name not in self.subjects}


@dataclass(eq=False)
class Study:
    """One method, with its settings, cells and findings. Built-in studies and plug-ins both define one.

    Attributes:
        name: A lower-case identifier. It is the default of `section` and of `group`.
        question: The heading of the study in the report.
        build_cells: Takes a `GraphContext` and returns the study's cells. Their inputs are included.
        settings: The class that validates the study's section of the study file.
        findings: For an asset, the function that turns its table into findings.
        section: The study's key in the study file.
        group: The Dagster asset group of the study's assets.
        requires_section: Whether the study runs only if the study file has its section.
        list_subject_names: Takes the settings and lists the subjects that `build_cells` adds. Such a study
            is built first, so that the others can name those subjects.
        report: What the report shows of the study besides its findings, tables and figures.
    """

    name: str
    _: KW_ONLY
    question: str
    build_cells: Callable[[GraphContext[Any]], Iterable[Cell]]
    settings: type[Settings] = Settings
    findings: Mapping[AssetFunction, BuildFindings] = field(default_factory=dict)
    section: str = ""
    group: str = ""
    requires_section: bool = False
    list_subject_names: Callable[[Any], list[str]] | None = None
    report: ReportContent = field(default_factory=ReportContent)
    plugin_source: PluginSource | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.section, self.group = self.section or self.name, self.group or self.name
        for name in (self.name, self.section, self.group):
            if not (name.isascii() and name.isidentifier() and name.islower()) or name.startswith("_"):
                raise UserError(f"The study name '{name}' must be lower-case letters, digits and '_'.")
        if not issubclass(self.settings, Settings):
            raise UserError(f"`settings` of the study '{self.name}' must subclass personascope.Settings.")
        for asset in self.findings:
            if not isinstance(asset, AssetFunction):
                raise UserError(f"`findings` of '{self.name}' has the key {asset!r}, which is not an @asset.")

    def build_findings(self, asset: AssetFunction, table: pl.DataFrame) -> list[Finding]:
        """Return the findings of `asset`, given its whole table."""
        if asset not in self.findings:
            return []
        with convert_plugin_errors(self.plugin_source):
            result = self.findings[asset](table)
            findings = list(result) if isinstance(result, Iterable) else [result]
        label = f"The findings of {asset.name} in the study '{self.name}'"
        for finding in findings:
            if not isinstance(finding, Finding):
                raise UserError(f"{label} must be personascope.Finding objects, and one is {finding!r}.")
            if unknown := finding.row_filter.keys() - set(table.columns):
                hint = suggest_name(min(unknown), table.columns)
                raise UserError(f"{label} filter by the unknown column '{min(unknown)}'. {hint}")
        return findings

    def to_stored(self) -> list[str | None]:
        """Return the study's value in a fingerprint, when it is a cell's setting."""
        return [
            self.name,
            self.group,
            self.question,
            self.plugin_source.content_hash if self.plugin_source else None,
        ]
