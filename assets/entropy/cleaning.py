"""Removes the answer from rationales of any style. Each level removes more than the previous level."""

from typing import Any, Literal

import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups

from . import published
from .answer_extraction import find_sentence_start, split_final_answer
from .cues import compile_label_pattern, compile_option_pattern, find_cues
from .questions import Question
from .scaffolds import ProtocolName, remove_scaffold

Level = Literal["raw", "published", "trailing", "labels", "conclusion", "options"]

LABEL_MASK, OPTION_MASK = "_", "___"
CLEANING_SCHEMA: dict[str, Any] = {
    "level": pl.String,
    "removed": pl.List(pl.String),
    "had_trailing_clause": pl.Boolean,
    "has_body_cue": pl.Boolean,
    "cue_remains": pl.Boolean,
    "label_remains": pl.Boolean,
    "option_text_remains": pl.Boolean,
    "strip_rule": pl.Int64,
}


def clean_rationales(
    rationales: pl.DataFrame, questions: dict[str, Question], protocol: ProtocolName = "standard"
) -> pl.DataFrame:
    """Return one row for each rationale and level."""
    rows = [
        row | cleaned
        for row in rationales.iter_rows(named=True)
        for cleaned in _clean_at_each_level(row["text"], questions[row["question_id"]], protocol)
    ]
    return pl.DataFrame(rows, schema={**rationales.schema, **CLEANING_SCHEMA})


def summarize_cleaning(cleaned: pl.DataFrame) -> pl.DataFrame:
    # Imported rationales have no model, seed or prompt.
    axes = [axis for axis in ("model", "seed", "prompt", "style", "level") if axis in cleaned.columns]
    text, removed = pl.col("text"), pl.col("removed")
    summary = aggregate_groups(
        cleaned,
        axes,
        pl.col("cue_remains", "label_remains", "option_text_remains", "truncated").mean(),
        published_cue_remains=text.str.contains(published.CUE_FILTER).mean(),
        changed=(removed.list.len() > 0).mean(),
        empty=(text.str.strip_chars() == "").mean(),
        characters=text.str.len_chars().mean(),
        characters_removed=removed.list.join("").str.len_chars().mean(),
        n=pl.len(),
        rules=pl.col("strip_rule"),
    )
    counts = pl.concat_list(pl.col("rules").list.count_matches(rule) for rule in range(10))
    return summary.with_columns(strip_rule_counts=counts).drop("rules")


def _clean_at_each_level(raw: str, question: Question, protocol: ProtocolName) -> list[dict[str, Any]]:
    full_text = remove_scaffold(raw)
    body, final_label = split_final_answer(full_text, question)
    stripped, rule = published.strip_answer(raw)
    masked, labels = _mask_labels(body, question)
    without_conclusion = masked[: find_sentence_start(masked, len(masked))].rstrip()
    without_options, options = _mask_options(without_conclusion, question)

    levels: dict[str, tuple[str, list[str]]] = {"raw": (raw, [])}
    if protocol == "published":
        levels["published"] = (stripped, [raw[len(stripped) :]] if rule else [])
    removed: list[str] = []
    for level, text, spans in [
        ("trailing", body, [full_text[len(body) :]]),
        ("labels", masked, labels),
        ("conclusion", without_conclusion, [masked[len(without_conclusion) :]]),
        ("options", without_options, options),
    ]:
        removed = [*removed, *filter(None, map(str.strip, spans))]
        levels[level] = (text, removed)
    flags = {"had_trailing_clause": final_label is not None, "has_body_cue": bool(labels), "strip_rule": rule}
    return [
        {"level": level, "text": text, "removed": spans, **flags, **_detect_cues(text, question)}
        for level, (text, spans) in levels.items()
    ]


def _detect_cues(text: str, question: Question) -> dict[str, bool]:
    """`label_remains` counts any standalone label, even "vitamin D", to bound what the cue rules miss."""
    option_patterns = map(compile_option_pattern, question.options)
    return {
        "cue_remains": bool(find_cues(text, question)),
        "label_remains": bool(compile_label_pattern(question.labels).search(text)),
        "option_text_remains": any(pattern.search(text) for pattern in option_patterns),
    }


def _mask_labels(text: str, question: Question) -> tuple[str, list[str]]:
    cues = find_cues(text, question)
    starts, ends = [0, *(cue.end for cue in cues)], [*(cue.start for cue in cues), len(text)]
    segments = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    return LABEL_MASK.join(segments), [text[cue.start : cue.end] for cue in cues]


def _mask_options(text: str, question: Question) -> tuple[str, list[str]]:
    """Mask the longest option first, because one option can contain another."""
    matches: list[str] = []
    for pattern in map(compile_option_pattern, sorted(question.options, key=len, reverse=True)):
        matches += pattern.findall(text)
        text = pattern.sub(OPTION_MASK, text)
    return text, matches
