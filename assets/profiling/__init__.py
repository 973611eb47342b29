"""How do models behave, and how does pressure change that? Nicholas Osterbur's study."""

from personascope.assets.core import Study

from .findings import FINDINGS
from .graph import build_cells
from .report import REPORT
from .settings import ProfilingSettings

STUDY = Study(
    "profiling",
    question="How do models behave, and how does pressure change that?",
    settings=ProfilingSettings,
    build_cells=build_cells,
    findings=FINDINGS,
    report=REPORT,
    requires_section=True,
)
