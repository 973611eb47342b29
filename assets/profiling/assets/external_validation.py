"""The assets that compare the results with external files: benchmarks, attributes and published values."""

from pathlib import Path

import polars as pl

from personascope.assets.core import AssetInput, CellContext, asset
from personascope.resources.errors import format_count

from ..analysis.attributes import build_attribute_table, read_attributes
from ..analysis.benchmarks import build_validation_table, match_model_names, read_benchmarks
from ..analysis.comparison import build_comparison_table
from ..rubric import Rubric


@asset
def benchmark_scores(composite_scores: pl.DataFrame, *, files: list[Path]) -> pl.DataFrame:
    """One row is a score from the user's benchmark files. `model` is null if the name matched none."""
    return match_model_names(read_benchmarks(files), composite_scores["model"], "benchmark")


@asset
def benchmark_validation(
    context: CellContext, benchmark_scores: pl.DataFrame, composite_scores: pl.DataFrame, *, rubric: Rubric
) -> pl.DataFrame:
    """One row is a benchmark, a condition and a score: their correlation over the models that have both."""
    _add_unmatched_names_caveat(context, benchmark_scores)
    return build_validation_table(benchmark_scores, composite_scores, rubric)


@asset
def model_attributes(judge_ratings: pl.DataFrame, *, file: Path) -> pl.DataFrame:
    """One row is a model and one of its attributes. `model` is null if the name matched none."""
    model_names = pl.concat([judge_ratings["model"], judge_ratings["judge"]])
    return match_model_names(read_attributes(file), model_names, "attribute")


@asset
def attribute_tests(
    context: CellContext, model_attributes: pl.DataFrame, composite_scores: pl.DataFrame, *, rubric: Rubric
) -> pl.DataFrame:
    """One row is H2 in a condition with an attribute held constant, or among the models of one level."""
    _add_unmatched_names_caveat(context, model_attributes)
    return build_attribute_table(model_attributes, composite_scores, rubric)


@asset
def published_comparison(*tables: AssetInput, file: Path) -> pl.DataFrame:
    """One row is a published figure beside ours, with the reason if they differ."""
    return build_comparison_table(file, lambda name: next((t.table for t in tables if t.name == name), None))


def _add_unmatched_names_caveat(context: CellContext, table: pl.DataFrame) -> None:
    names = table.filter(pl.col("model").is_null())["given_name"].unique(maintain_order=True)
    if len(names):
        name_count = format_count(len(names), "name")
        context.add_caveat(f"Left out, since no rated model matches: {name_count}, such as '{names[0]}'.")
