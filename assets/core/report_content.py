"""What a study adds to the report besides its findings, tables and figures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

type TablesByName = Mapping[str, pl.DataFrame]


@dataclass(frozen=True, kw_only=True)
class ReportSection:
    """A section of the index page, shown after all findings if the report has the table `table_name`.

    Attributes:
        template: A Jinja template of the section's body. It can call `build_link(table_name, row_filter)`.
        build_variables: Takes the table and returns the template's variables, or none to omit the section.
        anchor: The section's HTML id. The page's navigation lists each section that has one.
        order: The sections of all studies are sorted by it.
    """

    title: str
    table_name: str
    template: Path
    build_variables: Callable[[pl.DataFrame], Mapping[str, Any]]
    anchor: str | None = None
    order: int = 0


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    """How the report presents one study. The defaults suit a study that has only tables and findings.

    Attributes:
        credit: A noun phrase that names the method and its authors.
        link_columns: A row links to the rows of this study's tables that equal it in these columns. `model`,
            `seed` and the key axes of the study's cells are always among them.
        link_aliases: By table and then by link column, the column of a downstream table that has its value.
        reason_columns: Text columns that say why a row is incomplete, and are otherwise null.
        flag_columns: Boolean columns that mark an incomplete row, each with the reason to show.
        complete_tables: Tables whose `reason_columns` explain a result, and not a missing one.
        condense_table: Takes each of the study's tables and returns the rows to show, or None to omit it.
        list_notices: Takes the tables of all studies and returns warnings to show below the findings.
        requires_findings: Whether to omit the study's question when it has no findings.
        lists_models: Whether the provenance lists the models of the study's cells.
    """

    credit: str | None = None
    link_columns: tuple[str, ...] = ()
    link_aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    reason_columns: tuple[str, ...] = ("reason",)
    flag_columns: Mapping[str, str] = field(default_factory=dict)
    complete_tables: tuple[str, ...] = ()
    condense_table: Callable[[pl.DataFrame], pl.DataFrame | None] | None = None
    list_notices: Callable[[TablesByName], list[str]] | None = None
    sections: tuple[ReportSection, ...] = ()
    requires_findings: bool = False
    lists_models: bool = True
