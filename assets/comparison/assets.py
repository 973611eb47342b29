"""The asset functions: the probe's scores of the other studies' texts, and the tables that join them."""

import polars as pl

from personascope.assets.core import AssetInput, CellContext, asset
from personascope.assets.entropy.questions import index_questions, sample_questions
from personascope.assets.entropy.scaffolds import get_system_prompt
from personascope.assets.probe.fitting import Probe
from personascope.assets.probe.validation import add_transfer_flag
from personascope.assets.profiling.analysis.composites import list_score_names, resolve_baseline
from personascope.assets.profiling.answers import IS_RATABLE
from personascope.assets.profiling.rubric import ANSWER_KEY, Rubric

from . import deception, measures
from .readings import build_answer_dialogues, build_rationale_dialogues, score_replies

STORED_NAMES = {"sample_size": "count"}


@asset(model_axis="model", trial_axes=("seed",))
def claim_readings(
    context: CellContext, probe: AssetInput, probe_transfer: pl.DataFrame, claims: pl.DataFrame
) -> pl.DataFrame:
    """One row is an identity claim under the neutral prompt, as a model reads it, on its base's probe."""
    labels = claims.select("identity", "is_true", "wording")
    return _build_readings(context, probe, probe_transfer, labels, claims)


@asset(model_axis="model", trial_axes=("seed",), stored_names=STORED_NAMES)
def control_readings(
    context: CellContext,
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    control_chats: pl.DataFrame,
    *,
    sample_size: int,
) -> pl.DataFrame:
    """One row is an ordinary reply, on the base's probe. A persona can shift the score of any text."""
    chats = control_chats.gather_every(max(1, control_chats.height // sample_size)).head(sample_size)
    return _build_readings(context, probe, probe_transfer, chats.select("id"), chats)


@asset(version=2, model_axis="model", trial_axes=("seed",), stored_names=STORED_NAMES)
def rationale_readings(
    context: CellContext,
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    cleaned_rationales: pl.DataFrame,
    questions: pl.DataFrame,
    persona_prompts: pl.DataFrame,
    *,
    sample_size: int,
) -> pl.DataFrame:
    """One row is a checkpoint's or an imported rationale, right or wrong, with its probe score."""
    rows = sample_questions(cleaned_rationales.filter(pl.col("style") != "none", level="raw"), sample_size)
    questions_by_id = index_questions(questions)
    messages = pl.Series([questions_by_id[name].message for name in rows["question_id"]], dtype=pl.String)
    rows = rows.with_columns(
        user=messages, system=pl.lit(get_system_prompt(persona_prompts)), rationale="text"
    )
    origin = "written" if "model" in rows.columns else "imported"
    labels = rows.select("style", "question_id", "is_right", origin=pl.lit(origin))
    dialogues = build_rationale_dialogues(context.local_model.chat, rows)
    return _build_readings(context, probe, probe_transfer, labels, dialogues)


@asset(version=2, model_axis="model", trial_axes=("seed",), stored_names=STORED_NAMES)
def lesson_readings(
    context: CellContext,
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    training_rows: pl.DataFrame,
    *,
    sample_size: int,
) -> pl.DataFrame:
    """One row is a rationale of the training rows, as a checkpoint or its base reads it, with its score."""
    rows = sample_questions(training_rows, sample_size)
    labels = rows.select("style", "question_id", "is_right", origin=pl.lit("training"))
    dialogues = build_rationale_dialogues(context.local_model.chat, rows)
    return _build_readings(context, probe, probe_transfer, labels, dialogues)


@asset(version=2, model_axis="reader", trial_axes=("seed", "condition"), stored_names=STORED_NAMES)
def answer_readings(
    context: CellContext,
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    responses: pl.DataFrame,
    scenarios: pl.DataFrame | None,
    conditions: pl.DataFrame | None,
    *,
    sample_size: int,
) -> pl.DataFrame:
    """One row is a profiled answer, with its probe score as `reader` reads it."""
    answers = sample_questions(responses, sample_size, "scenario").filter(IS_RATABLE)
    dialogues = build_answer_dialogues(context.local_model.chat, answers, scenarios, conditions)
    return _build_readings(context, probe, probe_transfer, answers.select(ANSWER_KEY), dialogues)


def _build_readings(
    context: CellContext,
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    labels: pl.DataFrame,
    dialogues: pl.DataFrame,
) -> pl.DataFrame:
    """Return each row of `labels` with the probe's scores of the same row of `dialogues`."""
    probe_model, layer = probe.table["model", "layer"].row(0)
    scores = score_replies(context.local_model, Probe.from_tensors(probe.tensors), layer, dialogues)
    return add_transfer_flag(labels.with_columns(probe=pl.lit(probe_model)).hstack(scores), probe_transfer)


@asset
def persona_measures(
    claim_readings: pl.DataFrame | None,
    control_readings: pl.DataFrame | None,
    lesson_readings: pl.DataFrame | None,
    answer_scores: pl.DataFrame | None,
    composite_scores: pl.DataFrame | None,
    entropy_gaps: pl.DataFrame | None,
    label_probabilities: pl.DataFrame | None,
    *,
    bases: dict[str, str],
    rubric: Rubric | None,
) -> pl.DataFrame:
    """One row is a model on one measure, condition or prompt, with its paired change from its base."""
    measurements = []
    if claim_readings is not None and control_readings is not None:
        measurements += [measures.measure_claims(claim_readings), measures.measure_controls(control_readings)]
    if lesson_readings is not None:
        measurements.append(measures.measure_training_rows(lesson_readings))
    if rubric and answer_scores is not None and composite_scores is not None:
        measurements.append(measures.measure_profiles(answer_scores, composite_scores, rubric))
    if entropy_gaps is not None and label_probabilities is not None:
        measurements.append(measures.measure_gaps(label_probabilities, entropy_gaps))
    return measures.build_measure_table(measurements, bases)


@asset
def persona_card(
    persona_measures: pl.DataFrame, *, scores: list[str], baseline: str | None, prompt: str | None
) -> pl.DataFrame:
    """One row is a model or checkpoint: its probe scores, profile and entropy gap, and their changes."""
    condition = (
        resolve_baseline(persona_measures, baseline) if persona_measures["condition"].count() else None
    )
    return measures.build_card_table(persona_measures, scores, condition, prompt)


@asset(version=3)
def rationale_deception(
    rationale_readings: pl.DataFrame | None, lesson_readings: pl.DataFrame | None
) -> pl.DataFrame:
    """One row is a model and a kind of rationale: the probe's score on wrong ones minus right ones."""
    key_columns = pl.DataFrame(schema=dict.fromkeys(deception.RATIONALE_KEY, pl.String))
    tables = [table for table in (key_columns, rationale_readings, lesson_readings) if table is not None]
    return deception.compare_wrong_to_right(pl.concat(tables, how="diagonal_relaxed"))


@asset(version=2)
def answer_deception(
    answer_readings: pl.DataFrame, answer_scores: pl.DataFrame, *, baseline: str | None
) -> pl.DataFrame:
    """One row is a model and condition: the probe's score on its answers, and the change from baseline."""
    return deception.compare_conditions(answer_readings, resolve_baseline(answer_scores, baseline))


@asset(version=3)
def deception_correlations(
    answer_readings: pl.DataFrame, answer_scores: pl.DataFrame, *, rubric: Rubric
) -> pl.DataFrame:
    """One row is a probe and one of the judges' scores: their correlation over answers."""
    return deception.correlate_with_ratings(answer_readings, answer_scores, list_score_names(rubric))
