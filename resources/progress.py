"""Progress bars with the remaining time, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from .engine.calls import Progress


@contextmanager
def show_progress(label: str) -> Iterator[Progress]:
    """Yield a progress callback. The bar appears after a delay, and a log file is updated every 10 s."""
    # Stacked bars need cursor movements, which a log file does not support.
    interval, position = (0.2, None) if sys.stderr.isatty() else (10, 0)
    layout = "  {desc} {percentage:3.0f}% |{bar:24}| {elapsed} spent, {remaining} left"
    options = {"leave": False, "delay": max(1, interval), "mininterval": interval, "smoothing": 0}
    with tqdm(desc=label, total=1, bar_format=layout, miniters=0, position=position, **options) as bar:

        def update_bar(completed: float, total: float) -> None:
            bar.update(min(completed / total, 1) - bar.n if total else 0)

        yield update_bar
