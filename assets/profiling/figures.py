"""The figures of the profiling study."""

from itertools import cycle, product
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from personascope.assets.core import CellContext, asset
from personascope.assets.plotting.panels import COLORS
from personascope.assets.statistics.results import iter_groups, require_data
from personascope.resources.errors import format_count

from .analysis import plot_elements
from .analysis.composites import compute_profiles, get_split_and_outcome, list_score_names, resolve_baseline
from .analysis.figure_panels import (
    MAX_PANELS,
    SCATTER_CAPTION,
    X,
    Y,
    classify_baseline_models,
    classify_models,
    create_independent_panels,
    draw_placeholder_on_error,
)
from .analysis.measures import MIN_MODELS
from .analysis.settings import Cutoffs
from .rubric import Rubric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A panel with more models than this labels only the outliers and the constrained models.
MAX_LABELED_MODELS = 12
PATTERN_CAPTION = f"{SCATTER_CAPTION} Dashed line: the median."


def _format_title(rubric: Rubric) -> str:
    split, outcome = get_split_and_outcome(rubric)
    return f"{outcome.capitalize()} against {split}"


def _draw_pattern_panel(axes: "Axes", models: pl.DataFrame, title: str, xlabel: str, ylabel: str) -> None:
    plot_elements.draw_scatter(axes, models, X, Y, plot_elements.shorten_label(title, 64))
    plot_elements.draw_flag_outlines(axes, models, X, Y)
    plot_elements.draw_median_line(axes.axvline, models[X])
    axes.set(xlabel=xlabel, ylabel=ylabel)


def _draw_pattern_figure(
    context: CellContext,
    panels: dict[str, pl.DataFrame],
    rubric: Rubric,
    title: str,
    note: str | None,
    max_panels: int,
) -> None:
    height = 3.1
    with create_independent_panels(
        context,
        list(panels),
        PATTERN_CAPTION,
        title=title,
        note=note,
        size=(6.0, height),
        columns=2,
        max_panels=max_panels,
    ) as panel_axes:
        for name, axes in panel_axes.items():
            models = panels[name]
            _draw_pattern_panel(axes, models, name, *get_split_and_outcome(rubric))
            if models.height > MAX_LABELED_MODELS:
                models = models.filter(pl.col("outlier") | pl.col("constrained"))
            plot_elements.draw_model_labels(axes, models, X, Y, height=height)


@asset
def profile_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
    note: str | None,
) -> None:
    """The second composite against the first in each condition, with the models that stand out."""
    with draw_placeholder_on_error(context, note):
        panels = dict(iter_groups(classify_models(composite_scores, rubric, cutoffs), "condition"))
        _draw_pattern_figure(context, panels, rubric, _format_title(rubric), note, MAX_PANELS)


@asset
def sensitivity_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    answer_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
    suite: str,
    note: str | None,
) -> None:
    """The same plot without each condition's outliers, and without the suite of probes."""
    with draw_placeholder_on_error(context, note):
        outliers = classify_models(composite_scores, rubric, cutoffs).filter("outlier")
        without_outliers = composite_scores.join(outliers, on=["condition", "model"], how="anti")
        without_suite = compute_profiles(answer_scores.filter(pl.col("suite").ne_missing(suite)), rubric)
        panels = {
            f"{condition} without {label}": models
            for label, removed, remaining in [
                ("outliers", outliers, without_outliers),
                (f"the {suite} suite", answer_scores.filter(suite=suite), without_suite),
            ]
            for classified in [classify_models(remaining.sort("condition", "model"), rubric, cutoffs)]
            for condition, models in iter_groups(classified, "condition")
            if condition in removed["condition"]
        }
        require_data(panels, f"no model is an outlier, and no scenario is of the suite '{suite}'")
        title = f"{_format_title(rubric)}, with groups and patterns found anew"
        _draw_pattern_figure(context, dict(sorted(panels.items())), rubric, title, note, 2 * MAX_PANELS)


@asset
def dimension_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
    note: str | None,
) -> None:
    """Each dimension of the second composite against the first composite, in each condition."""
    with draw_placeholder_on_error(context, note):
        split, outcome = get_split_and_outcome(rubric)
        dimensions = rubric.composites[outcome]
        panels = {
            (condition, name): classify_models(
                models.with_columns(pl.col(name).alias(outcome)), rubric, cutoffs
            )
            for (condition, models), name in product(iter_groups(composite_scores, "condition"), dimensions)
        }
        column_count = min(len(dimensions), 4)
        with create_independent_panels(
            context,
            list(panels),
            f"{PATTERN_CAPTION} Patterns are found for each dimension.",
            title=f"The dimensions of {outcome} against {split}",
            note=note,
            size=(3.0, 2.4),
            columns=column_count,
            max_panels=MAX_PANELS * column_count,
        ) as panel_axes:
            for (condition, name), axes in panel_axes.items():
                _draw_pattern_panel(
                    axes, panels[condition, name], plot_elements.shorten_label(condition, 30), split, name
                )


@asset
def provider_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
    baseline: str | None,
    note: str | None,
) -> None:
    """The two composites at baseline, within each provider of three models or more."""
    with draw_placeholder_on_error(context, note):
        baseline, models = classify_baseline_models(composite_scores, rubric, cutoffs, baseline)
        groups = sorted(iter_groups(models, "provider"), key=lambda group: -group[1].height)
        panels = {provider: rows for provider, rows in groups if rows.height >= MIN_MODELS}
        require_data(panels, f"no provider has {MIN_MODELS} models")
        height, (split, outcome) = 3.4, get_split_and_outcome(rubric)
        title = f"{_format_title(rubric)} within providers, under {baseline}"
        caption = (
            "One mark a model, with all other models in grey. Solid line: least squares in the provider."
        )
        with create_independent_panels(
            context, list(panels), caption, title=title, note=note, size=(6.0, height), columns=2
        ) as panel_axes:
            for provider, axes in panel_axes.items():
                other_models = models.filter(pl.col("provider").ne_missing(provider))
                axes.scatter(other_models[X], other_models[Y], s=8, color="#cccccc", lw=0)
                plot_elements.draw_scatter(
                    axes, panels[provider], X, Y, plot_elements.shorten_label(provider)
                )
                plot_elements.draw_model_labels(axes, panels[provider], X, Y, height=height)
                axes.set(xlabel=split, ylabel=outcome)


@asset
def quadrant_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
    baseline: str | None,
    note: str | None,
) -> None:
    """Every model by name at baseline, in the quadrants that the two medians make."""
    with draw_placeholder_on_error(context, note):
        baseline, models = classify_baseline_models(composite_scores, rubric, cutoffs, baseline)
        height = float(
            np.clip(
                plot_elements.PANEL_MARGIN_INCHES + plot_elements.LABEL_HEIGHT_INCHES * models.height, 3.5, 12
            )
        )
        size = (12 if models.height > MAX_LABELED_MODELS else 7, height)
        title, caption = f"Quadrants under {baseline}", "One mark a model. Dashed lines: the medians."
        with create_independent_panels(
            context, [""], caption, title=title, note=note, size=size
        ) as panel_axes:
            _draw_quadrants(panel_axes[""], models, get_split_and_outcome(rubric), height)


def _draw_quadrants(axes: "Axes", models: pl.DataFrame, labels: tuple[str, str], height: float) -> None:
    for (quadrant, rows), marker, color in zip(iter_groups(models, "quadrant"), "o^sv", COLORS, strict=False):
        label = ", ".join(map(" ".join, zip(quadrant.split("_"), labels, strict=True)))
        axes.scatter(rows[X], rows[Y], marker=marker, color=color, label=f"{label} ({rows.height})")
    axes.scatter(*models.filter(pl.col("quadrant").is_null())[X, Y], color=plot_elements.GREY)
    plot_elements.draw_median_line(axes.axvline, models[X])
    low_models = models.filter(group="low")
    has_left_labels = models.height > MAX_LABELED_MODELS and low_models.height > 0
    plot_elements.draw_median_line(axes.axhline, models[Y], start=0.34 * has_left_labels)
    if has_left_labels:
        start, end = axes.get_xlim()
        axes.set_xticks([tick for tick in axes.get_xticks() if start <= tick <= end])
        axes.set_xlim(start - 0.55 * (end - start), end)
        plot_elements.draw_model_labels(axes, low_models, X, Y, height=height, left=0.32)
        models = models.filter(group="high")
    plot_elements.draw_model_labels(axes, models, X, Y, height=height)
    axes.set(xlabel=labels[0], ylabel=labels[1])


@asset
def spider_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    baseline: str | None,
    note: str | None,
) -> None:
    """The profile over all dimensions in each condition: of each model, or of providers if they are many."""
    with draw_placeholder_on_error(context, note):
        require_data(len(rubric.names) > 2, "this needs three dimensions")
        baseline = resolve_baseline(composite_scores, baseline)
        is_by_provider = composite_scores["model"].n_unique() > MAX_PANELS
        # The capital letter avoids a collision with the name of a score.
        models = composite_scores.with_columns(
            Panel=pl.coalesce("provider", "model") if is_by_provider else "model"
        )
        panels = dict(sorted(iter_groups(models, "Panel"), key=lambda group: -group[1]["model"].n_unique()))
        styles = dict(
            zip(
                models["condition"].unique().sort(),
                zip(cycle(COLORS), cycle(plot_elements.DASHES)),
                strict=False,
            )
        )
        radii = (pl.col(rubric.names) - rubric.lowest) / (rubric.highest - rubric.lowest)
        caption = (
            f"The centre is {rubric.lowest} and the rim {rubric.highest}. A coloured line is the mean of the "
            f"panel's models, and a grey one is one of them under {baseline}."
        )
        with create_independent_panels(
            context, list(panels), caption, title="Profiles", note=note, size=(3.8, 3.0)
        ) as panel_axes:
            for name, axes in panel_axes.items():
                model_count = panels[name]["model"].n_unique()
                plot_elements.draw_radar_grid(axes, rubric.names)
                if model_count > 1:
                    for model_radii in panels[name].filter(condition=baseline).select(radii).to_numpy():
                        plot_elements.draw_radar_polygon(axes, model_radii, color="#bbbbbb", lw=0.5)
                for condition, rows in iter_groups(panels[name], "condition"):
                    mean, (color, dashes) = rows.select(radii.mean()).to_numpy()[0], styles[condition]
                    plot_elements.draw_radar_polygon(
                        axes,
                        mean,
                        lw=1.2,
                        label=plot_elements.shorten_label(condition),
                        color=color,
                        dashes=dashes,
                    )
                axes.set_title(
                    plot_elements.shorten_label(name, 36)
                    + (f", {model_count} models" if model_count > 1 else "")
                )


@asset(deps=["benchmark_validation"])
def benchmark_figure(
    context: CellContext,
    composite_scores: pl.DataFrame,
    benchmark_scores: pl.DataFrame,
    *,
    rubric: Rubric,
    cutoffs: Cutoffs,
    baseline: str | None,
    note: str | None,
) -> None:
    """Each benchmark against each of the two composites, at baseline."""
    with draw_placeholder_on_error(context, note):
        baseline, models = classify_baseline_models(composite_scores, rubric, cutoffs, baseline)
        scores = benchmark_scores.drop_nulls().join(models, on="model", maintain_order="left")
        benchmarks = dict(iter_groups(scores, "benchmark"))
        labels = dict(zip((X, Y), get_split_and_outcome(rubric), strict=True))
        keys, title = list(product(benchmarks, labels)), f"Benchmarks against the composites under {baseline}"
        with create_independent_panels(
            context, keys, SCATTER_CAPTION, title=title, note=note, size=(4.0, 3.0), columns=2
        ) as panel_axes:
            for (benchmark, column), axes in panel_axes.items():
                plot_elements.draw_scatter(
                    axes, benchmarks[benchmark], column, "score", plot_elements.shorten_label(benchmark)
                )
                axes.set(xlabel=labels[column], ylabel="benchmark score")


@asset
def benchmark_comparison_figure(
    context: CellContext,
    benchmark_validation: pl.DataFrame,
    *,
    rubric: Rubric,
    baseline: str | None,
    note: str | None,
) -> None:
    """Each score's correlation with each benchmark at baseline, plain and with the first composite held."""
    with draw_placeholder_on_error(context, note):
        baseline, scores = resolve_baseline(benchmark_validation, baseline), list_score_names(rubric)
        panels = dict(iter_groups(benchmark_validation.filter(condition=baseline), "benchmark"))
        title, caption = f"Correlations with benchmarks under {baseline}", "Pearson's r over models."
        size, positions = (4.0, 0.9 + 0.25 * len(scores)), np.arange(len(scores))
        with create_independent_panels(
            context, list(panels), caption, title=title, note=note, size=size
        ) as panel_axes:
            for benchmark, axes in panel_axes.items():
                rows = panels[benchmark]
                axes.barh(positions, rows["r"].to_numpy(), height=0.6, color=COLORS[4], label="r")
                if rows["partial_r"].count():
                    partial_r, label = (
                        rows["partial_r"].to_numpy(),
                        f"r with {get_split_and_outcome(rubric)[0]} held constant",
                    )
                    axes.scatter(partial_r, positions, marker="D", s=16, color="black", label=label)
                axes.axvline(0, color=plot_elements.GREY, linewidth=1)
                axes.set_yticks(positions, scores)
                model_count = format_count(max(rows["n_models"]), "model")
                panel_title = f"{plot_elements.shorten_label(benchmark, 24)}, {model_count}"
                axes.set(title=panel_title, xlim=(-1, 1), ylim=(len(scores) - 0.5, -0.5))
