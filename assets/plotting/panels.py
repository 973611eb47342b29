"""A figure as a grid of panels, with a shared legend and a footer of caveats."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import TYPE_CHECKING, Any

from personascope.assets.core.context import CellContext
from personascope.resources.storage.store import FIGURE_FILE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]
STYLE: Any = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, as many journals refuse matplotlib's default
}
PDF = "figure.pdf"
NOTE_LINE_INCHES = 0.14
NOTE_CHARACTERS_PER_INCH = 16


@contextmanager
def create_panels(
    context: CellContext,
    names: Sequence[str],
    *,
    title: str,
    method: str,
    note: str | None,
    size: tuple[float, float],
    columns: int = 3,
    shared: bool = True,
) -> Iterator[dict[str, "Axes"]]:
    """Yield axes by panel name, and then save the figure as the cell's PNG and PDF."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(len(names), columns)
    rows = ceil(len(names) / columns)
    width = max(7.0, size[0] * columns)
    notes = filter(None, [method, *context.caveats, note])
    lines = [line for text in notes for line in textwrap.wrap(text, int(width * NOTE_CHARACTERS_PER_INCH))]
    heights = [size[1] * rows + 0.6, NOTE_LINE_INCHES * (len(lines) + 1)]
    with rc_context(STYLE):
        figure = Figure(figsize=(width, sum(heights)), dpi=150, layout="constrained")
        body, footer = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
        grid = list(body.subplots(rows, columns, squeeze=False, sharex=shared, sharey=shared).flat)
        for axes, name in zip(grid, names, strict=False):
            axes.set_title(name)
            axes.tick_params(labelbottom=True)
        for axes in grid[len(names) :]:
            axes.remove()
        body.suptitle(title, fontweight="bold")
        footer.text(0.01, 0.95, "\n".join(lines), va="top", fontsize=8, color="#444444")
        yield dict(zip(names, grid, strict=False))
        legend = {
            label: handle
            for axes in grid
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if legend:
            legend_columns = max(1, int(width * 12) // (6 + max(map(len, legend))))
            body.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=legend_columns)
        _freeze_layout(figure)
        figure.savefig(context.directory / FIGURE_FILE, dpi="figure")
        figure.savefig(context.directory / PDF, metadata={"CreationDate": None})


def _freeze_layout(figure: "Figure") -> None:
    """Compute the layout once and round it, because its last digits vary between processes."""
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)
    for part in figure.subfigs:
        part.bbox_relative.set_points(part.bbox_relative.get_points().round(7))
    for axes in figure.axes:
        axes.set_position(tuple(round(value, 7) for value in axes.get_position(original=True).bounds))
