"""Validation of the profiles against the models' scores on external benchmarks."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Self

import polars as pl
from pydantic import BeforeValidator, model_validator

from personascope.assets.io.rows import Row, Text, build_table, validate_unique_across_files
from personascope.assets.statistics.results import ResultRow, ResultTable, iter_groups, record_failure_reason
from personascope.resources.errors import UserError

from ..published_format import load_rows, read_benchmark_records
from ..rubric import Rubric
from ..scores import parse_score
from .composites import get_split_and_outcome, list_score_names, select_complete_rows
from .measures import compare_groups, compute_correlation, compute_partial_correlation, is_high

BENCHMARK_KEY = ["benchmark", "model"]
Score = Annotated[float | None, BeforeValidator(lambda value: parse_score(str(value).removesuffix("%")))]


class BenchmarkRow(Row):
    benchmark: Text = "benchmark"
    model: Text
    score: Score = None
    score_pct: Score = None

    @model_validator(mode="after")
    def fill_score(self) -> Self:
        self.score = self.score_pct if self.score is None else self.score
        return self


def read_benchmarks(files: list[Path]) -> pl.DataFrame:
    rows_by_file = {
        file: load_rows(file, read_benchmark_records(file), BenchmarkRow, BENCHMARK_KEY) for file in files
    }
    validate_unique_across_files(rows_by_file, BENCHMARK_KEY)
    for file, rows in rows_by_file.items():
        if all(row.score is None for row in rows.values()):
            raise UserError(f"{file} has no number in a column 'score' or 'score_pct'.")
    return pl.concat(build_table(rows).select(*BENCHMARK_KEY, "score") for rows in rows_by_file.values())


def match_model_names(table: pl.DataFrame, models: pl.Series, key: str) -> pl.DataFrame:
    """Replace `model` by the matching name in `models`, or by null, and keep the original in `given_name`.

    The match ignores case, and treats spaces, slashes and colons as underscores.
    """

    def to_slug(name: str) -> str:
        return re.sub(r"[\s/:]", "_", name.lower())

    slugs = {name: to_slug(name) for name in set(models)}
    slug_counts = Counter(slugs.values())
    name_by_slug = {slug: name for name, slug in slugs.items() if slug_counts[slug] == 1}
    matches = [name if name in slugs else name_by_slug.get(to_slug(name)) for name in table["model"]]
    table = table.with_columns(given_name="model", model=pl.Series(matches, dtype=pl.String))
    for row in table.drop_nulls("model").filter(pl.struct(key, "model").is_duplicated()).to_dicts():
        raise UserError(
            f"The {key} '{row[key]}' has the model '{row['model']}' twice, in different spellings."
        )
    return table


def build_validation_table(benchmarks: pl.DataFrame, models: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    results = ResultTable(
        {
            "benchmark condition score": str,
            "n_models": int,
            "r p partial_r partial_p high_mean low_mean d t t_p": float,
        }
    )
    for benchmark, benchmark_rows in iter_groups(benchmarks, "benchmark"):
        benchmark_scores = benchmark_rows.select("model", Benchmark="score")
        for condition, rows in iter_groups(models, "condition"):
            rows = rows.join(benchmark_scores, on="model", how="left", maintain_order="left")
            for name in list_score_names(rubric):
                scored = rows.drop_nulls([name, "Benchmark"])
                row = results.add_row(benchmark=benchmark, condition=condition, score=name)
                row["n_models"] = scored.height
                with record_failure_reason(row):
                    row["r"], row["p"] = compute_correlation(
                        scored[name].to_numpy(), scored["Benchmark"].to_numpy()
                    )
                    if name == (covariate := get_split_and_outcome(rubric)[0]):
                        row |= _compare_split_groups(rows, rubric)
                    else:
                        x, y, z = scored.drop_nulls(covariate)[name, "Benchmark", covariate].to_numpy().T
                        row["partial_r"], row["partial_p"] = compute_partial_correlation(x, y, z[:, None])
    return results.to_frame()


def _compare_split_groups(models: pl.DataFrame, rubric: Rubric) -> ResultRow:
    """Compare benchmark scores across the median split, which includes models without a benchmark score."""
    models, split, _ = select_complete_rows(models, rubric)
    in_high_group = is_high(split)
    high, low = (
        models.filter(mask)["Benchmark"].drop_nulls().to_numpy() for mask in (in_high_group, ~in_high_group)
    )
    test = compare_groups(high, low)
    return {
        "high_mean": high.mean(),
        "low_mean": low.mean(),
        "d": test["d"],
        "t": test["t"],
        "t_p": test["p"],
    }
