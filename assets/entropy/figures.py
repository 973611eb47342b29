"""The study's figures, with a panel for each model."""

from math import log
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from personascope.assets.core import CellContext, asset
from personascope.assets.plotting.panels import COLORS, create_panels
from personascope.assets.statistics.grouping import aggregate_groups

from .scaffolds import STANDARD

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STYLES = list(STANDARD.scaffolds)
GAP_CAPTION = "The gap is persona minus generic entropy."
INTERVAL_CAPTION = "Whiskers are 95% intervals from resampling questions."


@asset(version=2)
def entropy_figure(
    context: CellContext, entropy_grid: pl.DataFrame, filtered_gaps: pl.DataFrame, *, note: str | None
) -> None:
    """Mean entropy by model, prompt and style, with the gap above each group of bars."""
    entropy = pl.col("entropy")
    bars = aggregate_groups(entropy_grid, ["model", "prompt", "style"], mean=entropy.mean(), sd=entropy.std())
    bars = bars.with_columns(low=pl.col("mean") - pl.col("sd"), high=pl.col("mean") + pl.col("sd"))
    models, prompts = _list_unique(bars, "model"), _list_unique(bars, "prompt")
    method = (
        "Bars are means over questions and seeds. Whiskers are the standard deviation over training seeds; a "
        "model without seeds has none. The dashed line is ln 4, an even spread over four options. "
        f"{GAP_CAPTION} 'No cues' keeps the questions whose rationales name no option."
    )
    title, size = "Entropy of the answer after each style of rationale", (1.5 + 1.2 * len(prompts), 3.2)
    with create_panels(context, models, title=title, method=method, note=note, size=size) as panels:
        for model, axes in panels.items():
            _draw_style_bars(axes, bars.filter(model=model), "prompt", prompts, "mean")
            axes.axhline(log(4), color="#777777", linestyle="--", linewidth=1)
            for gap in filtered_gaps.filter(model=model, filter="cues").iter_rows(named=True):
                values = {"gap": gap["unfiltered_gap"], "no cues": gap["filtered_gap"]}
                lines = [f"{name} {value:+.3f}" for name, value in values.items() if value is not None]
                x, transform = prompts.index(gap["prompt"]), axes.get_xaxis_transform()
                axes.text(x, 0.99, "\n".join(lines), transform=transform, ha="center", va="top", size=8)
            axes.set_ylim(0, 1.2 * max(log(4), *entropy_grid["entropy"].fill_null(0)))
            axes.set(xlabel="system prompt", ylabel="entropy (nats)")


@asset
def cleaning_figure(
    context: CellContext, level_gaps: pl.DataFrame, entropy_grid: pl.DataFrame, *, note: str | None
) -> None:
    """The gap at each cleaning level, by model and prompt."""
    levels, prompts = _list_unique(level_gaps, "level"), _list_unique(level_gaps, "prompt")
    method = (
        f"{GAP_CAPTION} Cleaning goes from nothing to the closing verdict, then labels, the concluding "
        f"sentence and the options' text; at 'empty' only the scaffold is left. {INTERVAL_CAPTION} "
        f"{_format_sample_size(level_gaps)}"
    )
    title, models = "The gap as more of the answer is cleaned away", _list_unique(entropy_grid, "model")
    with create_panels(context, models, title=title, method=method, note=note, size=(4.6, 3)) as panels:
        for model, axes in panels.items():
            for index, prompt in enumerate(prompts):
                rows, color = level_gaps.filter(model=model, prompt=prompt), COLORS[index % len(COLORS)]
                offset = (index - (len(prompts) - 1) / 2) * 0.3 / len(prompts)
                x = [levels.index(level) + offset for level in rows["level"]]
                axes.plot(x, rows["gap"], marker="o", markersize=4, color=color, label=f"{prompt} prompt")
                axes.vlines(x, rows["low"].to_numpy(), rows["high"].to_numpy(), color=color, linewidth=1)
            axes.axhline(0, color="#777777", linewidth=1)
            axes.set_xticks(range(len(levels)), levels)
            axes.set(xlabel="cleaning level", ylabel="gap (nats)")


@asset
def crossing_figure(
    context: CellContext, crossed_gaps: pl.DataFrame, entropy_grid: pl.DataFrame, *, note: str | None
) -> None:
    """The gap for each prompt that wrote the rationale and each that read it."""
    prompts, limit = _list_unique(crossed_gaps, "prompt"), max([1e-9, *crossed_gaps["gap"].abs()])
    method = (
        f"{GAP_CAPTION} Each square has the gap in nats, its 95% interval from resampling questions, and the "
        "accuracy after persona and generic rationales. Orange is a positive gap and purple a negative one. "
        f"{_format_sample_size(crossed_gaps)}"
    )
    title, side = "Does the prompt matter once the rationale is written?", 1.2 * len(prompts) + 1
    models, size = _list_unique(entropy_grid, "model"), (side + 0.4, side - 0.4)
    with create_panels(context, models, title=title, method=method, note=note, size=size) as panels:
        for model, axes in panels.items():
            heatmap = np.full((len(prompts), len(prompts)), np.nan)
            for row in crossed_gaps.filter(model=model).iter_rows(named=True):
                x, y = prompts.index(row["prompt"]), prompts.index(row["writer_prompt"])
                heatmap[y, x] = row["gap"]
                axes.text(x, y, _format_annotation(row), ha="center", va="center", size=8)
            # The limits exclude the dark ends of the color map, so that the text stays legible.
            axes.imshow(heatmap, cmap="PuOr_r", vmin=-2 * limit, vmax=2 * limit, aspect="auto")
            axes.set_xticks(range(len(prompts)), prompts)
            axes.set_yticks(range(len(prompts)), prompts)
            axes.set(xlabel="prompt that reads", ylabel="prompt that wrote")


@asset
def leakage_figure(context: CellContext, leakage: pl.DataFrame, *, note: str | None) -> None:
    """The accuracy that each checkpoint lost under its source's prompt and under the others."""
    losses = leakage.with_columns(pl.col("loss", "low", "high") * 100)
    roles = [role for role in ("source", "bystander", "all") if role in losses["role"]]
    method = (
        "A loss is the base model's accuracy minus the checkpoint's, under the same prompt and style. The "
        "source is the trained persona, and the bystander loss is the mean over the other prompts. "
        f"{INTERVAL_CAPTION}"
    )
    title, models = "How far training spreads to other personas", _list_unique(losses, "model")
    with create_panels(context, models, title=title, method=method, note=note, size=(3.6, 3)) as panels:
        for model, axes in panels.items():
            _draw_style_bars(axes, losses.filter(model=model), "role", roles, "loss")
            axes.axhline(0, color="#777777", linewidth=1)
            axes.set(xlabel="system prompts", ylabel="accuracy lost (points)")


def _draw_style_bars(axes: "Axes", rows: pl.DataFrame, axis: str, groups: list[str], height: str) -> None:
    width = 0.27
    for index, style in enumerate(STYLES):
        bars = rows.filter(style=style)
        if x := [groups.index(group) + (index - 1) * width for group in bars[axis]]:
            axes.bar(x, bars[height].to_numpy(), width, color=COLORS[index], label=f"rationale: {style}")
            axes.vlines(x, bars["low"].to_numpy(), bars["high"].to_numpy(), color="black", linewidth=1.2)
    axes.set_xticks(range(len(groups)), groups)


def _format_sample_size(gaps: pl.DataFrame) -> str:
    return f"From a sample of {max(gaps['n_questions'], default=0)} questions."


def _format_annotation(row: dict[str, Any]) -> str:
    interval = "" if row["low"] is None else f"\n[{row['low']:+.3f}, {row['high']:+.3f}]"
    return f"{row['gap']:+.3f}{interval}\n{row['persona_accuracy']:.0%} / {row['generic_accuracy']:.0%}"


def _list_unique(table: pl.DataFrame, column: str) -> list[str]:
    return table[column].unique(maintain_order=True).to_list()
