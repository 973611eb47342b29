import re

import numpy as np
import polars as pl
import pytest
from studies import ROOT

from personascope.assets.statistics.grouping import aggregate_groups


@pytest.mark.parametrize("row_count", [5000, 300_000])
def test_grouped_means_are_bitwise_reproducible(row_count):
    random = np.random.default_rng(0)
    groups, values = random.integers(0, 7, row_count), random.normal(size=row_count)
    table = pl.DataFrame({"group": groups, "value": values})
    first, *others = (aggregate_groups(table, "group", pl.col("value").mean()) for _ in range(10))
    assert all(first.equals(other) for other in others)
    assert first["group"].to_list() == list(dict.fromkeys(groups))
    assert first["value"].to_list() == pytest.approx([values[groups == g].mean() for g in first["group"]])


def test_no_study_aggregates_groups_directly():
    files = [file.name for file in ROOT.glob("assets/**/*.py") if re.search(r"\.agg\(", file.read_text())]
    assert files == ["grouping.py"]
