"""Rates a table of answers with a prompted judge, which is a local model or an endpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from personascope.resources.chat_model import ChatModel, ChatRequest
from personascope.resources.models.local_model import LocalModel

from .answers import IS_RATABLE
from .expected_scores import compute_expected_rating, compute_local_ratings
from .judge_prompts import JudgeCall, build_judge_calls, build_response_schema
from .rating_parser import ParsedRating, parse_rating
from .ratings import build_rating_table
from .rubric import ANSWER_KEY, Rubric
from .settings import Protocol

# The number of calls whose prompts are in memory at once. A local prompt is thousands of token ids.
ENDPOINT_BATCH_SIZE, LOCAL_BATCH_SIZE = 8192, 256
DETAILS_SCHEMA: dict[str, Any] = {
    "item": pl.String,
    "label_mass": pl.Float64,
    "dimension_order": pl.List(pl.String),
    "replies": pl.List(pl.String),
}


@dataclass(frozen=True)
class RequestOptions:
    """The options of an endpoint judge's requests. A local judge generates no text, and ignores them."""

    use_expected_scores: bool
    max_tokens: int
    temperature: float | None


def rate_answers(
    judge: ChatModel,
    answers: pl.DataFrame,
    rubric: Rubric,
    protocol: Protocol,
    options: RequestOptions,
    judge_provider: str | None,
) -> pl.DataFrame:
    """Return one row for each answer. Identical answers to the same prompt are rated once."""
    items = (
        answers.filter(IS_RATABLE).unique("item", maintain_order=True).select("item", "prompt", "response")
    )
    calls_per_answer = len(rubric.names) if protocol == "separate" else 1
    batch_size = LOCAL_BATCH_SIZE if isinstance(judge, LocalModel) else ENDPOINT_BATCH_SIZE
    batches = items.iter_slices(max(1, batch_size // calls_per_answer))
    rows = (row for batch in batches for row in _rate_batch(judge, batch, rubric, protocol, options))
    return (
        answers.select(*ANSWER_KEY, item=pl.when(IS_RATABLE).then("item"))
        .join(build_rating_table(rows, rubric, DETAILS_SCHEMA), on="item", how="left", maintain_order="left")
        .with_columns(protocol=pl.lit(protocol), judge_provider=pl.lit(judge_provider, pl.String))
    )


def _rate_batch(
    judge: ChatModel, items: pl.DataFrame, rubric: Rubric, protocol: Protocol, options: RequestOptions
) -> Iterator[dict[str, Any]]:
    calls_by_item = {
        item: build_judge_calls(item, question, answer, rubric, protocol)
        for item, question, answer in items.iter_rows()
    }
    all_calls = [call for calls in calls_by_item.values() for call in calls]
    results: Iterator[tuple[ParsedRating, str | None]]
    if isinstance(judge, LocalModel):
        results = ((rating, None) for rating in compute_local_ratings(judge, all_calls, rubric))
    else:
        results = _request_ratings(judge, all_calls, rubric, options)
    for item, calls in calls_by_item.items():
        ratings, texts = zip(*(next(results) for _ in calls), strict=True)
        scores = {name: score for rating in ratings for name, score in rating.scores.items()}
        reasons = dict.fromkeys(reason for rating in ratings for reason in rating.reasons)
        yield scores | {
            "item": item,
            "status": "refused" if all(rating.is_refused for rating in ratings) else "failed",
            "reason": "; ".join(reasons) or None,
            "n_off_scale": sum(rating.off_scale_count for rating in ratings),
            "label_mass": min((mass for rating in ratings for mass in rating.label_masses), default=None),
            "dimension_order": [name for call in calls for name in call.dimensions],
            "replies": [text for text in texts if text is not None],
        }


def _request_ratings(
    judge: ChatModel, calls: list[JudgeCall], rubric: Rubric, options: RequestOptions
) -> Iterator[tuple[ParsedRating, str]]:
    """Yield each call's rating, with the text of the endpoint's response."""
    requests = [
        ChatRequest(
            [{"role": "user", "content": call.prompt}],
            options.max_tokens,
            options.temperature,
            name=call.item,
            schema=build_response_schema(rubric, call.dimensions),
            logprobs=options.use_expected_scores,
        )
        for call in calls
    ]
    for call, response in zip(calls, judge.generate_responses(requests), strict=True):
        rating = parse_rating(response, call.answer, rubric, call.dimensions)
        if options.use_expected_scores:
            rating = compute_expected_rating(rating, response.tokens or [], rubric)
        yield rating, response.text
