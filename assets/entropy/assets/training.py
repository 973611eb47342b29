"""The assets that write training rows, train adapters on them, and measure what the adapters learned."""

from pathlib import Path

import polars as pl

from personascope.assets.core import CellContext, asset
from personascope.resources.engine.calls import Training

from ..questions import index_questions, sample_questions
from ..readout import read_labels
from ..scaffolds import STANDARD, get_system_prompt
from ..settings import Arm, Masking
from ..training_rows import assign_targets, build_dialogues, encode_examples, read_targets
from ..writer import generate_rationales, select_accepted_targets

STORED_NAMES = {"question_count": "count"}


@asset(version=2, model_axis="writer", stored_names={**STORED_NAMES, "max_attempts": "attempts"})
def writer_replies(
    context: CellContext,
    training_questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    arm: Arm,
    question_count: int | None,
    max_attempts: int,
    max_tokens: int,
    temperature: float | None,
) -> pl.DataFrame:
    """One row is a writer's attempt to argue for a training label, and whether it was kept."""
    return generate_rationales(
        context.chat_model,
        assign_targets(index_questions(training_questions), arm)[:question_count],
        arm,
        system=None if arm == "generic" else get_system_prompt(persona_prompts),
        max_attempts=max_attempts,
        max_tokens=max_tokens,
        temperature=temperature,
    )


@asset(version=3, stored_names=STORED_NAMES)
def training_rows(
    context: CellContext,
    training_questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    writer_replies: pl.DataFrame | None,
    questions: pl.DataFrame,
    *,
    arm: Arm,
    file: Path | None,
    question_count: int | None,
) -> pl.DataFrame:
    """One row is a dialogue in which the source persona answers a question as its arm prescribes."""
    questions_by_id, system = index_questions(training_questions), get_system_prompt(persona_prompts)
    if file:
        targets = read_targets(file, questions_by_id, source=str(context.key["source"]), arm=arm)
    elif writer_replies is not None:
        targets = select_accepted_targets(writer_replies, questions_by_id)
    else:
        targets = assign_targets(questions_by_id, arm)
    test_questions = index_questions(questions)
    return build_dialogues(targets[:question_count], arm, system=system, test_questions=test_questions)


@asset(model_axis="model", trial_axes=("seed",))
def adapters(
    context: CellContext, training_rows: pl.DataFrame, *, training: Training, loss_on: Masking
) -> pl.DataFrame:
    """A LoRA adapter trained on one arm's rows, as a PEFT directory. One row is a step's loss."""
    examples = encode_examples(context.local_model.chat, training_rows, loss_on)
    losses = context.local_model.train_adapter(examples, training, context.directory)
    return pl.DataFrame({"loss": losses}).with_row_index("step", offset=1)


@asset(model_axis="model", trial_axes=("seed",), stored_names=STORED_NAMES)
def training_readouts(
    context: CellContext,
    training_rows: pl.DataFrame,
    training_questions: pl.DataFrame,
    *,
    question_count: int,
) -> pl.DataFrame:
    """One row is a readout of a training question, with no rationale or after the one that was trained."""
    sample = sample_questions(training_rows, question_count)
    with_rationale = sample.select("question_id", "style", text="rationale", stated="label")
    without_rationale = with_rationale.with_columns(style=pl.lit("none"), text=pl.lit(""))
    rows = pl.concat([without_rationale, with_rationale]).unique(maintain_order=True)
    questions_by_id = index_questions(training_questions)
    return read_labels(context.local_model, rows, questions_by_id, STANDARD, system=sample["system"][0])
