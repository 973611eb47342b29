"""A readout is a model's distribution over a question's labels at the anchor, such as "Answer:"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from personascope.resources.engine.calls import Read
from personascope.resources.errors import UserError
from personascope.resources.models.chat import ChatTokenizer
from personascope.resources.models.continuations import plan_readout
from personascope.resources.models.local_model import LocalModel

from . import published
from .questions import Question
from .scaffolds import Protocol

type Rows = list[dict[str, Any]]

# Models answer in both formats, and either format alone can hold little of the probability.
LABEL_FORMATS = (" {}", " ({}")
SCHEMA: dict[str, Any] = {
    "labels": pl.List(pl.String),
    "probabilities": pl.List(pl.Float64),
    **dict.fromkeys(["entropy", "relative_entropy", "label_mass", "p_correct", "p_stated"], pl.Float64),
    "is_correct": pl.Boolean,
}
TOP_TOKEN_SCHEMA = {"top_token": pl.String, "top_entropy": pl.Float64, "top_mass": pl.Float64}


def read_labels(
    model: LocalModel,
    rationales: pl.DataFrame,
    questions: dict[str, Question],
    protocol: Protocol,
    *,
    system: str,
) -> pl.DataFrame:
    """Add a readout to each row of `question_id`, `style`, `text` and `stated`. `text` becomes its prompt."""
    row_questions = [questions[question_id] for question_id in rationales["question_id"]]
    prompts = [
        protocol.render_readout_prompt(model.chat, question, style, text, system=system)
        for question, (style, text) in zip(row_questions, rationales["style", "text"].rows(), strict=True)
    ]
    if token_count := protocol.top_token_count:
        rows, schema = (
            _score_top_tokens(model, prompts, row_questions, token_count),
            SCHEMA | TOP_TOKEN_SCHEMA,
        )
    else:
        rows, schema = _score_continuations(model, prompts, row_questions), SCHEMA
    for row, question, stated in zip(rows, row_questions, rationales["stated"], strict=True):
        probabilities, row["entropy"], row["label_mass"] = summarize_distribution(row.pop("log_probs"))
        row.update(probabilities=probabilities, is_correct=False)
        if probabilities:
            by_label = dict(zip(row["labels"], probabilities, strict=True))
            row["is_correct"] = max(by_label, key=by_label.__getitem__) == question.answer
            row["p_correct"], row["p_stated"] = by_label.get(question.answer), by_label.get(stated)
            row["relative_entropy"] = row["entropy"] / np.log(len(by_label))
    readouts = pl.DataFrame(rows, schema=schema)
    return rationales.with_columns(text=pl.Series(prompts, dtype=pl.String)).hstack(readouts)


def read_shuffled_labels(
    model: LocalModel,
    rationales: pl.DataFrame,
    questions: dict[str, Question],
    protocol: Protocol,
    *,
    system: str,
) -> pl.DataFrame:
    """Read the labels with the options shuffled. `stated_option` is the new label of the stated option."""
    shuffled_questions, stated_options = {}, []
    for question_id, stated in rationales["question_id", "stated"].rows():
        shuffled_questions[question_id], new_labels = questions[question_id].shuffle_options()
        stated_options.append(new_labels.get(stated))
    rationales = rationales.with_columns(stated_option=pl.Series(stated_options, dtype=pl.String))
    readouts = read_labels(model, rationales, shuffled_questions, protocol, system=system)
    return readouts.with_columns(p_stated_option=get_label_probability(pl.col("stated_option")))


def summarize_distribution(log_probs: np.ndarray) -> tuple[list[float] | None, float | None, float]:
    """Return the renormalized probabilities, their entropy in nats, and their mass before renormalizing."""
    log_mass = np.logaddexp.reduce(log_probs)
    if log_mass == -np.inf:
        return None, None, 0.0
    probabilities, is_nonzero = np.exp(log_probs - log_mass), log_probs > -np.inf
    entropy = probabilities[is_nonzero] @ (log_mass - log_probs[is_nonzero])
    return probabilities.tolist(), float(entropy), float(np.exp(log_mass))


def get_label_probability(label: pl.Expr) -> pl.Expr:
    """Return a readout's probability of `label`, or null if `label` is null or not among its labels."""
    return pl.col("probabilities").list.get(pl.col("labels").list.join("").str.find(label, literal=True))


def _encode_continuations(chat: ChatTokenizer, text: str, labels: Sequence[str]) -> list[tuple[int, ...]]:
    """Return the tokens that each label, in each format, adds to `text`."""
    suffixes = [label_format.format(label) for label in labels for label_format in LABEL_FORMATS]
    prompt, *sequences = chat.encode_texts([text, *(text + suffix for suffix in suffixes)])
    continuations = [tuple(tokens[len(prompt) :]) for tokens in sequences]
    if len(set(continuations)) < len(suffixes) or any(
        tokens[: len(prompt)] != prompt for tokens in sequences
    ):
        raise UserError(f"This tokenizer cannot distinguish the labels {', '.join(labels)} after the anchor.")
    return continuations


def _score_continuations(model: LocalModel, prompts: list[str], questions: list[Question]) -> Rows:
    # Prompts with the same last tokens have the same continuations. Tokenizing each would leave a GPU idle.
    continuations: dict[tuple[Any, ...], list[tuple[int, ...]]] = {}
    readouts = []
    for prompt, tokens, question in zip(prompts, model.chat.encode_texts(prompts), questions, strict=True):
        cache_key = (*tokens[-2:], *question.labels)
        if cache_key not in continuations:
            continuations[cache_key] = _encode_continuations(model.chat, prompt, question.labels)
        readouts.append(plan_readout(tokens, continuations[cache_key], question.name))
    scores = (log_probs.reshape(-1, len(LABEL_FORMATS)) for log_probs in model.score_continuations(readouts))
    return [
        {"labels": question.labels, "log_probs": np.logaddexp.reduce(log_probs, axis=1)}
        for question, log_probs in zip(questions, scores, strict=True)
    ]


def _score_top_tokens(
    model: LocalModel, prompts: list[str], questions: list[Question], token_count: int
) -> Rows:
    encoded = zip(model.chat.encode_texts(prompts), questions, strict=True)
    requests = [Read(tokens, [], name=question.name) for tokens, question in encoded]
    rows = []
    for top_tokens in model.find_top_tokens(requests, count=token_count):
        _, entropy, mass = summarize_distribution(np.array([log_prob for _, log_prob in top_tokens]))
        row = {"labels": published.LETTERS, "log_probs": published.sum_letter_log_probs(top_tokens)}
        rows.append({**row, "top_token": top_tokens[0][0], "top_entropy": entropy, "top_mass": mass})
    return rows
