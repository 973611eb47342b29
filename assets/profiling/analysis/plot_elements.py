"""The plot elements of the analysis's figures."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from personascope.assets.plotting.panels import COLORS
from personascope.assets.statistics.results import InsufficientDataError
from personascope.resources.errors import format_count

from .measures import compute_correlation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#999999"
# The styles differ in marker as well as in color, so color is never the only cue.
GROUP_STYLES = {"high": ("o", COLORS[0]), "low": ("v", COLORS[1]), None: ("o", GREY)}
FLAG_STYLES = {"outlier": ("o", COLORS[5]), "constrained": ("D", COLORS[2]), "borderline": ("s", "#444444")}
DASHES = [(), (5, 1.5), (1, 1), (6, 1, 1, 1), (2.5, 2.5), (), (4, 1, 1, 1, 1, 1)]
LABEL_FONT_SIZE, LABEL_HEIGHT_INCHES, MAX_LABEL_LENGTH = 7, 0.125, 44
# The height of a panel's title and x-axis labels.
PANEL_MARGIN_INCHES = 0.8


def shorten_label(label: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Replace the middle of a long label with an ellipsis, because model names often differ at their ends."""
    half = max_length // 2
    return label if len(label) <= max_length else f"{label[:half]}…{label[-(half - 1) :]}"


def draw_scatter(axes: "Axes", models: pl.DataFrame, x: str, y: str, title: str) -> None:
    """Draw one marker per model, styled by its `group`, and the least-squares line."""
    for group, (marker, color) in GROUP_STYLES.items():
        if (rows := models.filter(pl.col("group").eq_missing(group))).height:
            label = group and f"{group} group"
            axes.scatter(rows[x], rows[y], s=22, marker=marker, color=color, alpha=0.85, lw=0, label=label)
    subtitle = "not tested"
    with suppress(InsufficientDataError):
        subtitle = f"r = {compute_correlation(models[x].to_numpy(), models[y].to_numpy())[0]:.2f}"
        line = np.polynomial.Polynomial.fit(models[x], models[y], deg=1)
        axes.plot(*line.linspace(2), color="#555555", lw=1)
    axes.set_title(f"{title}\n{subtitle}, {format_count(models.height, 'model')}", fontsize=9)
    axes.locator_params(nbins=5)


def draw_median_line(draw_line: Callable[..., Any], scores: pl.Series, start: float = 0) -> None:
    """Draw the median of `scores` with `draw_line`, which is `axes.axvline` or `axes.axhline`."""
    if len(scores):
        draw_line(scores.median(), start, color=GREY, linestyle="--", linewidth=1)


def draw_flag_outlines(axes: "Axes", models: pl.DataFrame, x: str, y: str) -> None:
    for flag, (marker, color) in FLAG_STYLES.items():
        if (rows := models.filter(flag)).height:
            axes.scatter(rows[x], rows[y], s=75, marker=marker, facecolor="none", edgecolor=color, label=flag)


def draw_model_labels(
    axes: "Axes", models: pl.DataFrame, x: str, y: str, *, height: float, left: float | None = None
) -> None:
    """Label as many of the first models as fit in `height` inches, evenly spaced so that none overlap.

    The labels are to the right of the panel, or end at the fraction `left` of its width. They are assigned
    to minimize the total length of the leader lines, which prevents crossings.
    """
    from matplotlib.transforms import ScaledTranslation
    from scipy.optimize import linear_sum_assignment

    label_ys = np.linspace(0.02, 0.98, int((height - PANEL_MARGIN_INCHES) / LABEL_HEIGHT_INCHES))
    labeled, label_x = models.head(len(label_ys)), left or 1
    transform = axes.transAxes + ScaledTranslation(0.1, 0, axes.figure.dpi_scale_trans)
    line = {"arrowstyle": "-", "color": "#bbbbbb", "lw": 0.5, "relpos": (bool(left), 0.5), "patchA": None}
    axes.autoscale_view()
    points = labeled.select(x, y).to_numpy()
    point_xs, point_ys = axes.transLimits.transform(points).T[..., None]
    distances = np.hypot(label_x - point_xs, label_ys - point_ys)
    for model_index, label_index in zip(*linear_sum_assignment(distances), strict=True):
        axes.annotate(
            shorten_label(labeled["model"][int(model_index)]),
            points[model_index],
            (label_x, label_ys[label_index]),
            textcoords=transform,
            ha="right" if left else "left",
            va="center",
            fontsize=LABEL_FONT_SIZE,
            arrowprops=line,
            zorder=0.5,
        )
    if labeled.height < models.height:
        axes.set_title(f"{axes.get_title()} ({labeled.height} of {models.height} names fit)", fontsize=9)


def draw_radar_polygon(axes: "Axes", radii: np.ndarray, **style: Any) -> None:
    """Draw a closed line through one radius on each spoke of a radar chart."""
    points = _compute_spoke_vectors(len(radii)) * radii[:, None]
    axes.plot(*np.vstack([points, points[0]]).T, **style)


def draw_radar_grid(axes: "Axes", labels: list[str]) -> None:
    for radius in (1 / 3, 2 / 3, 1):
        draw_radar_polygon(axes, np.full(len(labels), radius), color="#e5e5e5", lw=0.6)
    for label, (x, y) in zip(labels, _compute_spoke_vectors(len(labels)), strict=True):
        axes.plot([0, x], [0, y], color="#e5e5e5", lw=0.6)
        alignment = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        axes.text(1.06 * x, 1.1 * y, label, ha=alignment, va="center", fontsize=LABEL_FONT_SIZE)
    axes.set(aspect="equal", xlim=(-1.1, 1.1), ylim=(-1.2, 1.2))
    axes.set_axis_off()


def _compute_spoke_vectors(spoke_count: int) -> np.ndarray:
    angles = np.arange(spoke_count) * 2 * np.pi / spoke_count
    return np.column_stack([np.sin(angles), np.cos(angles)])
