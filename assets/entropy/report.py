"""What the entropy study adds to the report."""

from personascope.assets.core.report_content import ReportContent

REPORT = ReportContent(
    credit="the entropy study of superkaiba/explore-persona-space",
    link_columns=("arm", "prompt", "style", "question_id", "level", "source", "writer", "writer_prompt"),
    # A readout of another model's rationale links to the writer's row, and not to the reader's.
    link_aliases={
        "cleaned_rationales": {"model": "writer", "seed": "writer_seed", "prompt": "writer_prompt"}
    },
    flag_columns={"truncated": "cut off at the token limit"},
    complete_tables=("verdicts",),
)
