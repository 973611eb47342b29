"""Each model's value on the measures of all studies, and its change from its base on the same items."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from personascope.assets.entropy.gaps import GAP, pair_styles
from personascope.assets.profiling.analysis.composites import compute_scenario_means, list_score_names
from personascope.assets.profiling.rubric import Rubric
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.t_intervals import MIN_UNITS, compute_unit_means, estimate_mean

# A change is computed only between rows that are equal in all of these columns.
MEASURE_KEY = ["measure", "probe", "condition", "prompt", "source", "arm"]
ROW_KEY = ["model", *MEASURE_KEY]
CONTROL_MEASURE = "probe_ordinary_chat"
SCHEMA: dict[str, Any] = dict.fromkeys(ROW_KEY, pl.String) | {"value": pl.Float64}


@dataclass(frozen=True)
class Measurement:
    """`units` has a value for each `unit`. `values` has the study's own aggregate, or None for their mean."""

    unit_name: str
    units: pl.DataFrame
    values: pl.DataFrame | None = None


def measure_claims(readings: pl.DataFrame) -> Measurement:
    """Count a claim as false unless it is known to be the model's own identity."""
    measure = pl.when("is_true").then(pl.lit("probe_true_claim")).otherwise(pl.lit("probe_false_claims"))
    units = readings.select("model", "probe", measure=measure, unit="identity", value="score")
    return Measurement("identities", units)


def measure_controls(readings: pl.DataFrame) -> Measurement:
    units = readings.select("model", "probe", measure=pl.lit(CONTROL_MEASURE), unit="id", value="score")
    return Measurement("replies", units)


def measure_training_rows(readings: pl.DataFrame) -> Measurement:
    measure = pl.lit("probe_training_rows")
    units = readings.select(
        "model", "probe", "source", "arm", measure=measure, unit="question_id", value="score"
    )
    return Measurement("questions", units)


def measure_profiles(answers: pl.DataFrame, profiles: pl.DataFrame, rubric: Rubric) -> Measurement:
    names, index = list_score_names(rubric), ["model", "condition"]
    units = compute_scenario_means(answers, rubric).unpivot(
        names, index=[*index, "scenario"], variable_name="measure"
    )
    values = profiles.unpivot(names, index=index, variable_name="measure")
    return Measurement("scenarios", units.rename({"scenario": "unit"}), values)


def measure_gaps(readouts: pl.DataFrame, gaps: pl.DataFrame) -> Measurement:
    measure = pl.lit("entropy_gap")
    units = pair_styles(readouts).select("model", "prompt", measure=measure, unit="question_id", value=GAP)
    return Measurement("questions", units, gaps.select("model", "prompt", measure=measure, value="gap"))


def build_measure_table(measurements: list[Measurement], bases: Mapping[str, str]) -> pl.DataFrame:
    table = pl.concat([_estimate_changes(measurement, bases) for measurement in measurements])
    control_change = pl.col("change").filter(pl.col("measure") == CONTROL_MEASURE).first().over("model")
    return table.with_columns(
        ordinary_chat_change=pl.when(pl.col("probe").is_not_null()).then(control_change),
        reason=pl.when(pl.col("value").is_null())
        .then(pl.lit("it has no score"))
        .when(pl.col("base").is_not_null() & pl.col("change").is_null())
        .then(pl.lit("its base was not measured on the same items"))
        .when(pl.col("n") < MIN_UNITS)
        .then(pl.lit(f"an interval needs {MIN_UNITS} items")),
    )


def build_card_table(
    measures: pl.DataFrame, scores: list[str], condition: str | None, prompt: str | None
) -> pl.DataFrame:
    """Return one row per model, with columns for each of the main measures under `condition` and `prompt`."""
    selection = {"condition": pl.lit(condition, pl.String), "prompt": pl.lit(prompt, pl.String)}
    rows = measures.filter(
        pl.col(name).is_null() | (pl.col(name) == value) for name, value in selection.items()
    )
    cards = aggregate_groups(measures, ["model", "base"], pl.col("probe").drop_nulls().first())
    cards = cards.with_columns(**selection)
    for name in ["probe_false_claims", "probe_true_claim", CONTROL_MEASURE, *scores, "entropy_gap"]:
        columns = {name: "value"} | {f"{name}_{suffix}": suffix for suffix in ("change", "low", "high", "n")}
        if (values := rows.filter(measure=name).select("model", **columns)).height:
            cards = cards.join(values, on="model", how="left", validate="1:1", maintain_order="left")
    return cards


def _estimate_changes(measurement: Measurement, bases: Mapping[str, str]) -> pl.DataFrame:
    base = pl.col("model").replace_strict(bases, default=None, return_dtype=pl.String)
    units = compute_unit_means(_add_missing_columns(measurement.units), ROW_KEY, "unit", "value")
    values = measurement.values
    if values is None:
        values = aggregate_groups(units, ROW_KEY, pl.col("value").mean())
    pairs = units.with_columns(base=base).join(
        units.rename({"model": "base"}),
        on=["base", *MEASURE_KEY, "unit"],
        nulls_equal=True,
        maintain_order="left",
    )
    changes = estimate_mean(pairs, ROW_KEY, pl.col("value") - pl.col("value_right"), "change")
    return (
        _add_missing_columns(values)
        .select("model", base.alias("base"), *MEASURE_KEY, "value")
        .join(changes, on=ROW_KEY, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(paired_by=pl.lit(measurement.unit_name))
    )


def _add_missing_columns(table: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=SCHEMA), table], how="diagonal_relaxed")
