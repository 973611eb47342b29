"""Renders the findings, tables and figures of all enabled studies as static HTML. It imports no study."""

from personascope.assets.core import Study

from .assets import build_cells

# The report is built like a study, after all the others.
STUDY = Study("report", question="", build_cells=build_cells)
