"""Tests of the figures, with the 46 published models."""

from itertools import combinations

from matplotlib.figure import Figure
from matplotlib.text import Text

from personascope.assets.plotting.panels import PDF


def find_text_boxes(figure):
    """Return each visible text except tick labels, with its bounding box."""
    all_axes = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    ticks = {text for axis in all_axes for text in axis.findobj(Text) if text is not axis.label}
    texts = [
        text for text in figure.findobj(Text) if text.get_visible() and text.get_text() and text not in ticks
    ]
    return [(text.get_text(), Text.get_window_extent(text)) for text in dict.fromkeys(texts)]


def test_labels_do_not_overlap_or_exceed_figure_bounds(published_all_models, monkeypatch):
    analysis, figures = published_all_models, []

    def record_figure(figure, path, **_):
        figures.append(figure)
        path.touch()

    monkeypatch.setattr(Figure, "savefig", record_figure)
    names = [asset.name for asset in analysis.pipeline.graph.assets if asset.name.endswith("_figure")]
    assert len(names) >= 8
    for name in names:
        analysis.compute_cell(name)
        figure = figures[-1]
        figure.draw_without_rendering()
        texts = find_text_boxes(figure)
        assert [(a, b) for (a, first), (b, second) in combinations(texts, 2) if first.overlaps(second)] == []
        assert [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4] == []
        if name == "quadrant_figure":
            assert set(analysis["composite_scores"]["model"]) <= {text for text, _ in texts}


def test_pdf_is_reproducible(analyze_ratings):
    ratings = [{"model": f"$m_{i}$", "x": 10 * i, "y": i**2} for i in range(5)]
    first, second = (
        analyze_ratings(ratings).compute_cell("profile_figure").verify_file(PDF).read_bytes()
        for _ in range(2)
    )
    assert first.startswith(b"%PDF")
    assert first == second
    assert b"CreationDate" not in first
