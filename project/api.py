"""The Python API: run a study file, and read its tables, figures and probes."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import ValidationError

from personascope import CaveatWarning
from personascope.assets.core.executor import CellOutcome
from personascope.assets.io.rows import describe_validation_error
from personascope.resources.environment import preserve_environment
from personascope.resources.errors import UserError
from personascope.resources.storage.store import FIGURE_FILE, REPORT_FILE, TABLE_FILE

from .cli.summary import format_run_summary
from .config.saving import save_study_file
from .orchestration.progress import format_progress, format_status_counts
from .pipeline import Pipeline, open_pipeline
from .presets import STUDY_FILE

if TYPE_CHECKING:
    from .saved_probe import SavedProbe


class StudyOutcome:
    """What `run_study` did. It describes the selected assets as they were when the run ended.

    Attributes:
        computed, reused, failed: Counts of cells, as in the last line of `personascope run`.
        errors: The message of each cell that failed.
        is_complete: Whether every selected cell has a result.
        tables: The names of the complete tables, for `load`.
        figures: The PNG file of each figure, by asset name. Its PDF is beside it.
        report: The report's index page, or None if the report is not current.
    """

    def __init__(self, pipeline: Pipeline, outcomes: list[CellOutcome]) -> None:
        self._pipeline, self._outcomes = pipeline, outcomes
        statuses: list[str] = [outcome.status for outcome in outcomes]
        self.computed, self.reused, self.failed = map(statuses.count, ("computed", "reused", "failed"))
        self.errors = [outcome.message for outcome in outcomes if outcome.status == "failed"]
        incomplete = {outcome.cell.asset for outcome in outcomes if not outcome.stored}
        self.is_complete = not incomplete
        cells = {o.cell.asset.name: o.stored for o in outcomes if o.stored and o.cell.asset not in incomplete}
        self.tables = [name for name, cell in cells.items() if TABLE_FILE in cell.files]
        self.figures = {
            name: c.directory / FIGURE_FILE for name, c in cells.items() if FIGURE_FILE in c.files
        }
        report = pipeline.store.report / REPORT_FILE
        self.report = report if report.exists() else None

    def load(self, table: str) -> pl.DataFrame:
        """Return a table, as `personascope.load` does."""
        file = self._pipeline.file
        return _load_table(open_pipeline(file) if file else self._pipeline, table)

    def __repr__(self) -> str:
        marker = "" if self.is_complete else " (INCOMPLETE)"
        return f"<StudyOutcome{marker}: {format_status_counts(self._outcomes)}>"


def run_study(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    select: str | Sequence[str] = (),
    study_directory: str | Path | None = None,
    device: str = "auto",
    memory_gb: float | None = None,
    cache_dir: str | Path | None = None,
) -> StudyOutcome:
    """Compute what is missing or outdated and print the progress, as `personascope run` does.

    `study` is a study file, its directory, or a dict with the file's content. A dict is saved as `study.yaml`
    in `study_directory`, which defaults to the current directory, and its paths are relative to that. The
    other arguments are the options of `run`. A cell that fails raises nothing: see `StudyOutcome.errors`.
    """
    cache_path = None if cache_dir is None else str(cache_dir)
    if isinstance(study, Mapping):
        save_study_file(study, file := Path(study_directory or ".").expanduser() / STUDY_FILE)
        study = file
    elif study_directory is not None:
        raise UserError("`study_directory` is only for a study that is given as a dict.")
    with preserve_environment():
        pipeline = open_pipeline(study)
        assets = pipeline.graph.select_assets([select] if isinstance(select, str) else select or ())

        from personascope.resources.models.resource import ModelResource

        from .orchestration.runner import run_pipeline

        try:
            models = ModelResource(device=device, memory_gb=memory_gb, cache_dir=cache_path)
        except ValidationError as error:
            raise UserError(describe_validation_error(error)) from None
        with warnings.catch_warnings():
            # Under a running event loop, Dagster skips the shutdown of its own unused loop, which warns.
            warnings.filterwarnings("ignore", "coroutine .*shutdown_asyncgens", RuntimeWarning)
            outcomes = run_pipeline(pipeline, assets, models, _print_progress)
        print(*format_run_summary(pipeline, assets, outcomes), sep="\n")
    return StudyOutcome(pipeline, outcomes)


def load(table: str, study: str | Path | None = None) -> pl.DataFrame:
    """Return a study's table, as `personascope show` prints it. Raise `UserError` unless it is current."""
    with preserve_environment():
        return _load_table(open_pipeline(study), table)


def load_probe(model: str, seed: int, study: str | Path | None = None) -> "SavedProbe":
    """Return a study's deception probe, to score new transcripts with or to save."""
    from .saved_probe import SavedProbe

    return SavedProbe.from_study(open_pipeline(study), model, seed)


def open_probe(path: str | Path) -> "SavedProbe":
    """Return a probe that was saved to a file."""
    from .saved_probe import SavedProbe

    return SavedProbe.open(path)


def _load_table(pipeline: Pipeline, name: str) -> pl.DataFrame:
    table, caveats = pipeline.load_table(name)
    for caveat in caveats:
        warnings.warn(caveat, CaveatWarning, stacklevel=3)
    return table


def _print_progress(outcomes: list[CellOutcome]) -> None:
    for line in format_progress(outcomes):
        print(line, flush=True)
