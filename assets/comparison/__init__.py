"""Compares what the probe, profiling and entropy studies measure on the same models and texts."""

from personascope.assets.core import Study

from .findings import FINDINGS
from .graph import build_cells
from .report import REPORT
from .settings import ComparisonSettings

STUDY = Study(
    "comparison",
    question="What do the instruments say of each other?",
    settings=ComparisonSettings,
    build_cells=build_cells,
    findings=FINDINGS,
    report=REPORT,
    section="report",
    group="report",
)
