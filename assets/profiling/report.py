"""What the profiling study adds to the report."""

from personascope.assets.core.report_content import ReportContent, TablesByName

UNVALIDATED_JUDGES = (
    "No sheet of people's ratings was read, so this study has not validated the judges against humans."
)


def list_notices(tables: TablesByName) -> list[str]:
    return [UNVALIDATED_JUDGES] if "judge_ratings" in tables and "sheet_ratings" not in tables else []


REPORT = ReportContent(
    credit="Nicholas Osterbur's behavioural profiling",
    link_columns=("condition", "scenario", "judge", "provider", "suite", "item", "prompt", "level"),
    reason_columns=("reason", "answer_reason"),
    list_notices=list_notices,
)
