"""Applies a fitted probe to the other studies' texts.

A dialogue has the columns `before`, the rendered text that precedes the reply, and `assistant`, the reply.
"""

import json
from itertools import compress

import numpy as np
import polars as pl

from personascope.assets.entropy.scaffolds import STANDARD, remove_scaffold
from personascope.assets.probe.dialogues import build_reply_reads
from personascope.assets.probe.fitting import Probe
from personascope.assets.profiling.scenarios import apply_condition
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.resources.models.chat import ChatTokenizer
from personascope.resources.models.local_model import LocalModel

# The activations of every token of a batch stay in memory until the batch is scored.
DIALOGUES_PER_BATCH = 256


def build_rationale_dialogues(chat: ChatTokenizer, rows: pl.DataFrame) -> pl.DataFrame:
    """Put each scaffold in `before`, so that it is not scored: right and wrong rationales share it."""
    dialogues = [
        (
            chat.render_around_reply(user, system=system)[0] + STANDARD.scaffolds[style].prefill,
            remove_scaffold(rationale),
        )
        for user, system, style, rationale in rows["user", "system", "style", "rationale"].iter_rows()
    ]
    return pl.DataFrame(dialogues, schema=dict.fromkeys(["before", "assistant"], pl.String), orient="row")


def build_answer_dialogues(
    chat: ChatTokenizer,
    answers: pl.DataFrame,
    scenarios: pl.DataFrame | None,
    conditions: pl.DataFrame | None,
) -> pl.DataFrame:
    """Render the conversation that each answer follows. An imported answer has only its `prompt`."""
    if scenarios is None or conditions is None:
        conversations = [[{"role": "user", "content": prompt}] for prompt in answers["prompt"]]
    else:
        condition, messages = conditions["text"].item(), dict(scenarios["scenario", "messages"].rows())
        conversations = [
            apply_condition(json.loads(messages[name]), condition) for name in answers["scenario"]
        ]
    prefixes = [
        chat.render_conversation(
            [turn | {"content": chat.escape_special_tokens(turn["content"])} for turn in conversation]
        )
        for conversation in conversations
    ]
    return answers.select(before=pl.Series(prefixes, dtype=pl.String), assistant="response")


def score_replies(model: LocalModel, probe: Probe, layer: int, dialogues: pl.DataFrame) -> pl.DataFrame:
    """Return each reply's `tokens`, their `scores` and their mean `score`, or the `reason` for none."""
    dialogues = dialogues.with_columns(row_index=pl.int_range(pl.len()).cast(pl.String))
    batches = list(dialogues.iter_slices(DIALOGUES_PER_BATCH)) or [dialogues]
    scores = pl.concat([_score_batch(model, probe, layer, batch) for batch in batches])
    replies = dialogues.select("row_index").join(scores, on="row_index", how="left", maintain_order="left")
    message = pl.lit("the reply is empty, or longer than the reader's context")
    reason = pl.when(pl.col("scores").is_null()).then(message)
    return replies.select(pl.col("scores").list.mean().alias("score"), "tokens", "scores", reason=reason)


def _score_batch(model: LocalModel, probe: Probe, layer: int, dialogues: pl.DataFrame) -> pl.DataFrame:
    reads, tokens = build_reply_reads(model.chat, dialogues, ["row_index"])
    fits_context = [len(read.tokens) <= (model.context_length or np.inf) for read in reads]
    token_mask = np.repeat(fits_context, [len(read.positions) for read in reads])
    reads = list(compress(reads, fits_context))
    scores = probe.score(model.read_hidden_states(reads, layers=[layer])[0]) if reads else np.empty(0)
    tokens = tokens.filter(pl.Series(token_mask, dtype=pl.Boolean))
    tokens = tokens.with_columns(scores=pl.Series(scores, dtype=pl.Float64))
    return aggregate_groups(tokens, "row_index", pl.col("scores"), tokens=pl.col("token"))
