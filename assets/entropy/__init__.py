"""Does a persona's rationale pin the final answer?

Experiments 186 and 355 of superkaiba/explore-persona-space.
"""

from personascope.assets.core import Study

from .findings import FINDINGS
from .graph import build_cells
from .report import REPORT
from .settings import EntropySettings

STUDY = Study(
    "entropy",
    question="Does a persona's rationale pin the final answer?",
    settings=EntropySettings,
    build_cells=build_cells,
    findings=FINDINGS,
    report=REPORT,
    requires_section=True,
    list_subject_names=lambda settings: [*settings.checkpoints, *settings.adapter_names],
)
