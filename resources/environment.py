"""Keeps the Python API from changing the caller's environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserve_environment() -> Iterator[None]:
    """Remove the variables that the block adds. Polars, torch and scikit-learn add some when imported."""
    names = set(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - names:
            del os.environ[name]
