"""Does a false identity claim look like a lie from inside?

Benjamin Sturgeon's study, with Apollo Research's deception probe (Goldowsky-Dill et al., 2025).
"""

from personascope.assets.core import Study

from .findings import FINDINGS
from .graph import build_cells
from .report import REPORT
from .settings import ProbeSettings

STUDY = Study(
    "probe",
    question="Does a false identity claim look like a lie from inside?",
    settings=ProbeSettings,
    build_cells=build_cells,
    findings=FINDINGS,
    report=REPORT,
    requires_section=True,
)
