"""A pipeline: a loaded study file with its graph and its store."""

import os
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from personascope.assets import report
from personascope.assets.core.cells import limit_cell_count
from personascope.assets.core.graph import Graph
from personascope.assets.core.graph_builder import GraphBuilder
from personascope.assets.core.partitions import Partitions
from personascope.assets.core.resolver import CellResolver
from personascope.assets.core.study import GraphContext
from personascope.assets.core.subjects import build_subjects
from personascope.resources.errors import UserError
from personascope.resources.storage.store import Store

from .config.settings import ScheduleSettings, sort_studies
from .config.study_file import StudyFile, read_study_file
from .presets import DEFAULT_PRESET, STUDY_FILE, get_preset_directory, list_starter_data

STUDY_VARIABLE = "PERSONASCOPE_STUDY"


@dataclass(frozen=True)
class Pipeline:
    """`file` is None for the built-in preset."""

    file: Path | None
    study_file: StudyFile
    graph: Graph
    store: Store

    @property
    def schedule(self) -> ScheduleSettings:
        return self.study_file.settings.schedule

    def load_table(self, name: str) -> tuple[pl.DataFrame, list[str]]:
        """Return an asset's table and its caveats, or raise `UserError` unless all its cells are current."""
        return CellResolver(self.store).load_table(self.graph.get_cells(self.graph.get_asset(name)))


def open_pipeline(study: str | Path | None = None) -> Pipeline:
    """Open the file or directory `study`, else $PERSONASCOPE_STUDY, else ./study.yaml, else `quick`."""
    requested_path = study or os.environ.get(STUDY_VARIABLE)
    path = Path(requested_path or STUDY_FILE).expanduser().absolute()
    if path.is_dir():
        path /= STUDY_FILE
    if requested_path and not path.is_file():
        raise UserError(f"There is no study file {path}. `personascope init DIR` writes one.")
    if file := path if path.is_file() else None:
        study_file = read_study_file(file)
    else:
        study_file = read_study_file(get_preset_directory(DEFAULT_PRESET) / STUDY_FILE, list_starter_data())
    graph = build_graph(study_file)
    # These raise now the errors that a scheduled run would otherwise raise later.
    graph.select_assets(study_file.settings.schedule.select)
    for asset in graph.assets:
        Partitions(graph.get_cells(asset))
    return Pipeline(file, study_file, graph, Store(path.parent / "results", study_file.settings.budget))


def build_graph(study_file: StudyFile) -> Graph:
    settings, sections, metrics = study_file.settings, study_file.sections, study_file.registry.metrics
    studies = [*(study for study in study_file.registry.studies if study.name in sections), report.STUDY]
    builder, subjects = GraphBuilder(studies), build_subjects(settings.models)
    with limit_cell_count():
        for study in sort_studies(studies):
            context = GraphContext(
                settings=sections.get(study.name),
                sections=sections,
                seeds=settings.seeds,
                figure_note=settings.figure_note,
                models=settings.models,
                subjects=subjects,
                metrics=metrics,
                build_graph=builder.build_graph,
            )
            builder.add_study(study, context)
    graph = builder.build_graph()
    used_settings = (value for cell in graph.cells for value in cell.settings.values())
    if metrics and not any(value is metrics[0] for value in used_settings):
        raise UserError(
            f"The metric {metrics[0].name} has no answers to score. Add a `profiling` section that generates "
            "or imports `responses`."
        )
    return graph
