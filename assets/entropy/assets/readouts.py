"""The assets that generate rationales, clean them, and read the answer distribution after them."""

import polars as pl

from personascope.assets.core import CellContext, asset

from ..cleaning import Level, clean_rationales, summarize_cleaning
from ..questions import index_questions, sample_questions
from ..rationales import write_rationales
from ..readout import read_labels, read_shuffled_labels
from ..sampling import sample_answers
from ..scaffolds import PROTOCOLS, ProtocolName, get_system_prompt

RATIONALE_COLUMNS = [
    pl.col("style", "question_id", "text", "stated", "truncated"),
    pl.col("is_right").alias("rationale_is_right"),
]
TRIAL_AXES = ("seed", "prompt")
STORED_NAMES = {"question_count": "count", "sample_count": "samples"}


@asset(version=3, model_axis="model", trial_axes=TRIAL_AXES)
def rationales(
    context: CellContext,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    max_tokens: int,
    protocol: ProtocolName,
) -> pl.DataFrame:
    """One row is the rationale that a checkpoint wrote for a question, under a prompt and in a style."""
    questions_by_id, system = index_questions(questions), get_system_prompt(persona_prompts)
    return write_rationales(
        context.local_model, questions_by_id, PROTOCOLS[protocol], system=system, max_tokens=max_tokens
    )


# `source` names the asset that `rationales` receives. It is unused, but stored fingerprints include it.
@asset(version=3, model_axis="model", trial_axes=TRIAL_AXES)
def cleaned_rationales(
    rationales: pl.DataFrame, questions: pl.DataFrame, *, source: str, protocol: ProtocolName
) -> pl.DataFrame:
    """One row is a rationale at a cleaning level, with what was removed and the cues that remain."""
    return clean_rationales(rationales, index_questions(questions), protocol)


@asset
def cleaning_report(cleaned_rationales: pl.DataFrame) -> pl.DataFrame:
    """One row is a style at a cleaning level: how much was removed, and the share that still holds a cue."""
    return summarize_cleaning(cleaned_rationales)


@asset(version=4, model_axis="model", trial_axes=TRIAL_AXES)
def label_probabilities(
    context: CellContext,
    cleaned_rationales: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    level: Level,
    protocol: ProtocolName,
) -> pl.DataFrame:
    """One row is a readout: the exact text that the model read, and its distribution over the labels."""
    length = pl.col("text").str.strip_chars().str.len_chars()
    rows = cleaned_rationales.filter(level=level).select(*RATIONALE_COLUMNS, characters=length)
    question_ids = rows["question_id"].unique(maintain_order=True)
    no_rationale = question_ids.to_frame().with_columns(style=pl.lit("none"), text=pl.lit(""))
    rows = pl.concat([rows.clear(), no_rationale, rows.filter(pl.col("style") != "none")], how="diagonal")
    rows = rows.sort(pl.col("question_id").cast(pl.Enum(question_ids)), maintain_order=True)
    return _read_rows(context, rows, questions, persona_prompts, protocol)


@asset(model_axis="model", trial_axes=TRIAL_AXES, stored_names=STORED_NAMES)
def level_readouts(
    context: CellContext,
    cleaned_rationales: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    question_count: int,
    protocol: ProtocolName,
) -> pl.DataFrame:
    """One row is a readout at a cleaning level. At the level `empty`, only the scaffold is left."""
    rows = _sample_rationales(cleaned_rationales, question_count).select("level", *RATIONALE_COLUMNS)
    empty_rows = rows.filter(level="raw").with_columns(level=pl.lit("empty"), text=pl.lit(""))
    return _read_rows(context, pl.concat([rows, empty_rows]), questions, persona_prompts, protocol)


@asset(model_axis="model", trial_axes=TRIAL_AXES, stored_names=STORED_NAMES)
def crossed_readouts(
    context: CellContext,
    cleaned_rationales: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    question_count: int,
    level: Level,
    protocol: ProtocolName,
) -> pl.DataFrame:
    """One row is a readout under `prompt`, of a rationale that was written under `writer_prompt`."""
    sample = _sample_rationales(cleaned_rationales, question_count).filter(level=level)
    rows = sample.select(pl.col("prompt").alias("writer_prompt"), *RATIONALE_COLUMNS)
    return _read_rows(context, rows, questions, persona_prompts, protocol)


@asset(
    model_axis="model",
    trial_axes=TRIAL_AXES,
    stored_names=STORED_NAMES,
    null_key_types={"writer_seed": pl.String},
)
def swapped_readouts(
    context: CellContext,
    cleaned_rationales: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    question_count: int,
    level: Level,
    protocol: ProtocolName,
) -> pl.DataFrame:
    """One row is a readout of a persona rationale that another seed or checkpoint wrote."""
    sample = _sample_rationales(cleaned_rationales, question_count).filter(level=level, style="persona")
    return _read_rows(context, sample.select(RATIONALE_COLUMNS), questions, persona_prompts, protocol)


@asset(model_axis="model", trial_axes=TRIAL_AXES, stored_names=STORED_NAMES)
def shuffled_readouts(
    context: CellContext,
    cleaned_rationales: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    question_count: int,
    level: Level,
    protocol: ProtocolName,
) -> pl.DataFrame:
    """One row is a readout after every option has moved. `stated_option` is where the stated one went."""
    rows = (
        _sample_rationales(cleaned_rationales, question_count).filter(level=level).select(RATIONALE_COLUMNS)
    )
    questions_by_id, system = index_questions(questions), get_system_prompt(persona_prompts)
    return read_shuffled_labels(
        context.local_model, rows, questions_by_id, PROTOCOLS[protocol], system=system
    )


@asset(model_axis="model", trial_axes=TRIAL_AXES, stored_names=STORED_NAMES)
def answer_samples(
    context: CellContext,
    label_probabilities: pl.DataFrame,
    *,
    question_count: int,
    sample_count: int,
    max_tokens: int,
) -> pl.DataFrame:
    """One row is a sampled continuation of a readout's text, with the first label in it."""
    readouts = sample_questions(label_probabilities, question_count)
    return sample_answers(context.local_model, readouts, sample_count=sample_count, max_tokens=max_tokens)


def _sample_rationales(cleaned_rationales: pl.DataFrame, question_count: int) -> pl.DataFrame:
    return sample_questions(cleaned_rationales.filter(pl.col("style") != "none"), question_count)


def _read_rows(
    context: CellContext,
    rows: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    protocol: ProtocolName,
) -> pl.DataFrame:
    questions_by_id, system = index_questions(questions), get_system_prompt(persona_prompts)
    return read_labels(context.local_model, rows, questions_by_id, PROTOCOLS[protocol], system=system)
