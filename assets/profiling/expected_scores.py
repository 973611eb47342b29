"""Expected scores: the mean of a judge's probability distribution over the scale, instead of its mode."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import exp

import numpy as np

from personascope.resources.chat_model import Token
from personascope.resources.errors import UserError
from personascope.resources.models.continuations import plan_readout
from personascope.resources.models.local_model import LocalModel

from .judge_prompts import JudgeCall, build_score_prefix
from .rating_parser import ParsedRating
from .ratings import SAMPLED_SCORE_REASON
from .rubric import Rubric

# With less probability on valid scores, the judge would probably have generated something other than a score.
MIN_LABEL_MASS = 0.5
# The limit on the probability of a token, such as `1`, that is both a score and the prefix of a score.
MAX_AMBIGUOUS_MASS = 0.02


def compute_local_ratings(
    model: LocalModel, calls: Sequence[JudgeCall], rubric: Rubric
) -> list[ParsedRating]:
    """Rate with a local judge. Each dimension is scored first in its response, so none biases another."""
    chat, ratings, readouts, targets = model.chat, [], [], []
    prompts = [chat.render_prompt(chat.escape_special_tokens(call.prompt)) for call in calls]
    labels = _encode_score_labels(model, rubric)
    for prompt, call in zip(prompts, calls, strict=True):
        ratings.append(rating := ParsedRating())
        prefixes = chat.encode_texts([prompt + build_score_prefix(name) for name in call.dimensions])
        token_count = max(map(len, prefixes)) + max(map(len, labels))
        if token_count > (model.context_length or token_count):
            rating.reasons.append(f"the prompt has {token_count} tokens, more than the judge's context")
            continue
        readouts += [plan_readout(prefix, labels, "an answer to rate") for prefix in prefixes]
        targets += [(rating, name) for name in call.dimensions]
    # If "10" is tokenized as "1" and "0", the probability of the prefix "1" includes that of "10".
    is_prefix = np.array([[a != b and b[: len(a)] == a for b in labels] for a in labels])
    for (rating, name), log_probs in zip(targets, model.score_continuations(readouts), strict=True):
        probabilities = np.linalg.solve(np.eye(len(labels)) + is_prefix, np.exp(log_probs)).clip(0)
        _add_expected_score(rating, name, dict(zip(rubric.points, probabilities.tolist(), strict=True)))
    return ratings


def compute_expected_rating(sampled: ParsedRating, tokens: list[Token], rubric: Rubric) -> ParsedRating:
    """Replace each score that an endpoint sampled by the mean over the alternative tokens at its position."""
    rating = replace(sampled, scores={})
    text, token_ends = "".join(token for token, _ in tokens), list(accumulate(len(t) for t, _ in tokens))
    for name, score in sampled.scores.items():
        pattern = rf'"(?:{name}|score)"\s*:\s*"?({re.escape(f"{score:g}")})(?:\.0+)?(?![\d.])'
        matches = list(re.finditer(pattern, text, re.IGNORECASE))
        if not matches:
            rating.reasons.append(f"the reply has no logprobs for {name}")
            continue
        token_index = int(np.searchsorted(token_ends, matches[-1].start(1), side="right"))
        probabilities, ambiguous_mass = _compute_score_probabilities(tokens[token_index:], rubric)
        if ambiguous_mass > MAX_AMBIGUOUS_MASS or not score.is_integer():
            # Dropping these would drop the scores near the ends of the scale, and so bias the mean.
            rating.scores[name] = score
            rating.reasons.append(f"{name} {SAMPLED_SCORE_REASON}")
        else:
            _add_expected_score(rating, name, probabilities)
    return rating


def _add_expected_score(rating: ParsedRating, name: str, probabilities: Mapping[int, float]) -> None:
    mass = sum(probabilities.values())
    rating.label_masses.append(mass)
    if mass < MIN_LABEL_MASS:
        rating.reasons.append(f"valid scores for {name} hold only {mass:.2f} of the probability")
    else:
        rating.scores[name] = sum(score * probability for score, probability in probabilities.items()) / mass


def _compute_score_probabilities(tokens: list[Token], rubric: Rubric) -> tuple[dict[int, float], float]:
    """Return each score's probability, and the total of the prefixes whose next token was not sampled."""
    labels = {str(score): score for score in rubric.points}
    (sampled, alternatives), next_alternatives = tokens[0], tokens[1][1] if len(tokens) > 1 else []
    masses: dict[str, float] = defaultdict(float)
    for token, log_prob in alternatives:
        masses[token.strip()] += exp(log_prob)
    is_split_by_digit = not any(len(token) > 1 and token in labels for token in masses)
    sampled, sampled_mass = sampled.strip(), masses[sampled.strip()]
    for token, log_prob in next_alternatives:
        if token.isdigit():
            masses[sampled + token] += sampled_mass * exp(log_prob)
            masses[sampled] -= sampled_mass * exp(log_prob)
    prefixes = {label[:length] for label in labels for length in range(1, len(label))} - {sampled}
    ambiguous_mass = sum(masses[prefix] for prefix in prefixes) if is_split_by_digit else 0.0
    return {score: max(masses[label], 0.0) for label, score in labels.items()}, ambiguous_mass


def _encode_score_labels(model: LocalModel, rubric: Rubric) -> list[tuple[int, ...]]:
    """Return the token ids of each score, as it is encoded after the score prefix."""
    prefix = build_score_prefix(rubric.names[0])
    prefix_ids, *sequences = model.chat.encode_texts(
        [prefix, *(f"{prefix} {score}" for score in rubric.points)]
    )
    labels = [tuple(ids[len(prefix_ids) :]) for ids in sequences]
    if len(set(labels)) < len(labels) or any(ids[: len(prefix_ids)] != prefix_ids for ids in sequences):
        raise UserError("The judge's tokenizer does not encode each score of `scale` as distinct tokens.")
    return labels
