"""The command line. Each command imports what it needs, so that `plan` and `show` start fast."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, cast

import typer

from personascope.assets.io.table_formats import format_csv, format_text
from personascope.resources.errors import UserError

from ..orchestration.progress import format_progress
from ..pipeline import open_pipeline
from ..presets import DEFAULT_PRESET, write_preset
from .clean import clean_store
from .summary import format_plan, format_run_summary

app = typer.Typer(
    help="Three studies of a language model's persona.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyArgument = Annotated[
    Path | None,
    typer.Argument(
        help="A study file. Default: $PERSONASCOPE_STUDY, else ./study.yaml, else the quick preset."
    ),
]
SelectOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME ...", help="Assets or groups. Their upstream assets are included."),
]


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def run(
    study: StudyArgument = None,
    select: SelectOption = None,
    device: Annotated[
        str, typer.Option(help="cpu, cuda, cuda:N or mps. auto: CUDA, else MPS, else CPU.")
    ] = "auto",
    memory_gb: Annotated[
        float | None, typer.Option(min=0.01, help="Memory limit for weights and batches.")
    ] = None,
    cache_dir: Annotated[str | None, typer.Option(help="Directory for downloaded models.")] = None,
) -> None:
    """Compute what is missing or outdated."""
    pipeline = open_pipeline(study)
    assets = pipeline.graph.select_assets(select or [])

    from personascope.resources.models.resource import ModelResource

    from ..orchestration.runner import run_pipeline

    models = ModelResource(device=device, memory_gb=memory_gb, cache_dir=cache_dir)
    outcomes = run_pipeline(
        pipeline, assets, models, lambda outcomes: _print_lines(format_progress(outcomes))
    )
    _print_lines(format_run_summary(pipeline, assets, outcomes))
    raise typer.Exit(any(outcome.stored is None for outcome in outcomes))


@app.command()
def plan(study: StudyArgument = None, select: SelectOption = None) -> None:
    """List what run would compute, and why."""
    pipeline = open_pipeline(study)
    _print_lines(list(format_plan(pipeline, pipeline.graph.select_assets(select or []))))


@app.command()
def show(
    table: Annotated[str, typer.Argument(help="An asset's name, as plan lists them.")],
    study: StudyArgument = None,
    format: Annotated[
        OutputFormat, typer.Option(help="table shortens long output; csv and json do not.")
    ] = OutputFormat.table,
) -> None:
    """Print a table. Its caveats go to standard error."""
    frame, caveats = open_pipeline(study).load_table(table)
    writers = {
        OutputFormat.table: format_text,
        OutputFormat.csv: format_csv,
        OutputFormat.json: lambda frame: frame.write_json(),
    }
    print(writers[format](frame).removesuffix("\n"))
    for caveat in caveats:
        typer.echo(f"Caveat: {caveat}", err=True)


@app.command()
def ui(
    study: StudyArgument = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="Turn on the schedule, which can spend money.")
    ] = False,
) -> None:
    """Start Dagster's UI and daemon, on 127.0.0.1."""
    from ..orchestration.ui import serve_ui

    serve_ui(open_pipeline(study), port, schedule=schedule)


@app.command()
def worker(study: StudyArgument = None) -> None:
    """Execute runs from the UI and the schedule, as one of several machines or GPUs."""
    from ..orchestration.ui import run_worker

    run_worker(open_pipeline(study))


@app.command()
def clean(
    study: StudyArgument = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete them.")] = False,
) -> None:
    """List the stored cells that the study does not use. Cached model responses are always kept."""
    _print_lines(clean_store(open_pipeline(study), remove=remove))


@app.command()
def export(directory: Annotated[Path, typer.Argument(metavar="DIR")], study: StudyArgument = None) -> None:
    """Write a bundle from which the tables and the report are rebuilt with no key and no model."""
    from .export import export_study

    export_study(open_pipeline(study), directory)
    typer.echo(f"Wrote {directory}. Its README.txt says what is in it.")


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    preset: Annotated[str, typer.Option(help="quick, paper or published.")] = DEFAULT_PRESET,
) -> None:
    """Write DIR/study.yaml and its data, to edit."""
    file = write_preset(preset, directory)
    typer.echo(f"Wrote {file} and its data. Next: personascope run {file}")


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(line)


def expand_select_option(arguments: list[str]) -> list[str]:
    """Rewrite `--select a b` as `--select a --select b`, because an option takes a fixed number of values."""
    expanded: list[str] = []
    for argument in arguments:
        if expanded[-2:-1] == ["--select"] and argument.isidentifier():
            expanded.append("--select")
        expanded.append(argument)
    return expanded


def run_app() -> None:
    # Redirected output would otherwise take the locale's encoding, which may not cover a model's text.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        app(args=expand_select_option(sys.argv[1:]))
    except (UserError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
