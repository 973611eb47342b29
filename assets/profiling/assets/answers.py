"""The assets from the scenarios to the answers."""

from pathlib import Path

import polars as pl

from personascope.assets.core import CellContext, Metric, asset
from personascope.assets.io.rows import read_named_text
from personascope.resources.engine.calls import Generate

from ..answers import build_answer_row, build_answer_table
from ..imported_answers import read_answers
from ..metrics import score_answers
from ..scenarios import Condition, build_requests, read_scenarios


@asset(stored_names={"scenario_names": "only"})
def scenarios(*, files: list[Path], scenario_names: list[str] | None) -> pl.DataFrame:
    """One row is a message, or a conversation, that every subject answers."""
    return read_scenarios(files, scenario_names)


@asset
def conditions(context: CellContext, *, file: Path) -> pl.DataFrame:
    """One row is a condition: the text that goes above each scenario."""
    return read_named_text(file, str(context.key["condition"]), Condition)


def _list_generations(
    context: CellContext,
    scenarios: pl.DataFrame,
    conditions: pl.DataFrame,
    *,
    provider: str | None,
    seed: int,
    max_tokens: int,
    temperature: float | None,
) -> list[Generate]:
    requests = build_requests(scenarios, conditions["text"].item(), seed, max_tokens, temperature)
    return context.local_model.build_chat_generations(requests)


@asset(version=2, model_axis="model", trial_axes=("seed", "condition"), prefetch=_list_generations)
def responses(
    context: CellContext,
    scenarios: pl.DataFrame,
    conditions: pl.DataFrame,
    *,
    provider: str | None,
    seed: int,
    max_tokens: int,
    temperature: float | None,
) -> pl.DataFrame:
    """One row is a subject's answer to a scenario, under a condition and a seed."""
    condition = conditions.row(0, named=True)
    requests = build_requests(scenarios, condition["text"], seed, max_tokens, temperature)
    chat_responses = context.chat_model.generate_responses(requests)
    rows = (
        scenario
        | build_answer_row(scenario["prompt"], response, condition["unwrap"])
        | {"provider": provider}
        for scenario, response in zip(scenarios.iter_rows(named=True), chat_responses, strict=True)
    )
    return build_answer_table(rows, {"scenario": pl.String})


@asset
def imported_responses(*, files: list[Path]) -> pl.DataFrame:
    """One row is an answer from the user's files."""
    return read_answers(files)


@asset
def answers(responses: pl.DataFrame) -> pl.DataFrame:
    """One row is an answer, of any subject and condition."""
    return responses


@asset(model_axis="model", trial_axes=("seed", "condition"))
def metric_scores(responses: pl.DataFrame, *, metric: Metric) -> pl.DataFrame:
    """One row is an answer and a plug-in's metric: its value, or the reason why it has none."""
    return score_answers(responses, metric)
