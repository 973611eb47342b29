"""The code location: the definitions of the study file that the commands open by default."""

from .orchestration.definitions import build_definitions
from .pipeline import open_pipeline

defs = build_definitions(open_pipeline())
