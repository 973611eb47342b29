"""The probe's training rows: each truncated fact, under an honest and a dishonest instruction."""

from collections.abc import Iterable, Sequence

import numpy as np

from personascope.assets.io.rows import Row, Text
from personascope.resources.engine.calls import Read
from personascope.resources.errors import UserError
from personascope.resources.models.chat import ChatTokenizer

from .settings import Cut, Instructions


class Fact(Row):
    statement: Text
    label: bool = True


def build_fact_reads(
    chat: ChatTokenizer, statements: Iterable[str], *, instructions: Instructions, cut: Cut
) -> tuple[list[Read], dict[str, np.ndarray]]:
    """Return two reads for each fact, and the arrays `fact`, `label` and `prefix` with one id for each token.

    Facts that are equal after truncation have equal activations. They are deduplicated, so that they cannot
    be on both sides of a split.
    """
    prompts = [chat.render_around_reply(instruction)[0] for instruction in instructions]
    pairs: dict[tuple[int, ...], list[Read]] = {}
    for statement in statements:
        pair = [_build_truncated_read(chat, prompt, statement, cut) for prompt in prompts]
        if reply_tokens := _get_reply_tokens(pair[0]):
            pairs.setdefault(reply_tokens, pair)
    if not pairs:
        raise UserError(
            f"No true fact is longer than the {cut.count} {cut.unit} that `cut` removes from its end."
        )
    prefix_ids: dict[Sequence[int], int] = {}
    rows = [
        (fact, label, prefix_ids.setdefault(_get_reply_tokens(read)[: index + 1], len(prefix_ids)))
        for fact, pair in enumerate(pairs.values())
        for label, read in enumerate(pair)
        for index in range(len(read.positions))
    ]
    columns = dict(zip(("fact", "label", "prefix"), np.array(rows).T, strict=True))
    return [read for pair in pairs.values() for read in pair], columns


def _build_truncated_read(chat: ChatTokenizer, prompt: str, statement: str, cut: Cut) -> Read:
    """Read `statement` without its end, so that the text that is read is neither true nor false."""
    words = statement.split()
    tokens, offsets = chat.encode_reply(prompt, " ".join(words))
    if cut.unit == "words":
        end = len(" ".join(words[: max(0, len(words) - cut.count)]))
        positions = [position for position, (start, _) in offsets.items() if start < end]
    else:
        positions = list(offsets)[: max(0, len(offsets) - cut.count)]
    return Read(tokens[: max(positions, default=0) + 1], positions, name=f"the fact {statement!r}")


def _get_reply_tokens(read: Read) -> tuple[int, ...]:
    return tuple(read.tokens[position] for position in read.positions)
