"""Head judges: ridge regressions on a small model's mean activations over an answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import numpy as np
import polars as pl
from pydantic import Field, create_model

from personascope.assets.core.settings import Depth
from personascope.assets.io.rows import Row, Text
from personascope.resources.engine.calls import Read
from personascope.resources.errors import UserError
from personascope.resources.models.local_model import LocalModel

from .answers import IS_RATABLE
from .rubric import ANSWER_KEY, Rubric
from .scores import build_score_fields

LAYER_COUNT, FOLD_COUNT, MIN_SCORE_COUNT = 2, 5, 20
MIN_HELD_OUT_R = 0.5
AGREEMENT_SCHEMA: dict[str, Any] = {
    "dimension": pl.String,
    "n": pl.Int64,
    "n_questions": pl.Int64,
    "r": pl.Float64,
    "mae": pl.Float64,
    "reason": pl.String,
}
SINGLE_AUTHOR_CAVEAT = (
    "The head judges are fitted on one set of labels. They rank answers, but are not on a frontier "
    "judge's scale, and their agreement is not that of independent judges."
)
MIXED_PANEL_CAVEAT = (
    "The panel pools head judges with other judges, and the two kinds are not on one scale. "
    "Compare them in judge_ratings before you use their mean."
)
DISTILLED_HEADS_CAVEAT = (
    "The judges rated a sample, and heads fitted on it rated the rest. A head's scores lie nearer the "
    "mean than its judge's, so differences shrink. See head_agreement."
)


class Split(TypedDict):
    """The index of a head among the `count` heads that share one file of labels. The keys are hashed."""

    head: int
    count: int


@dataclass(frozen=True)
class Head:
    weights: np.ndarray  # [width, dimensions]
    intercept: np.ndarray  # [dimensions]

    def predict_scores(self, features: np.ndarray, rubric: Rubric) -> np.ndarray:
        """Return [answers, dimensions], clipped because a linear prediction can leave the scale."""
        return np.clip(features @ self.weights + self.intercept, *rubric.scale)


def build_rated_answer_type(rubric: Rubric) -> type[Row]:
    score = Annotated[float, Field(ge=rubric.lowest, le=rubric.highest)]
    fields = {"prompt": (Text | None, None), "response": (Text, ...), **build_score_fields(rubric, score)}
    return create_model("RatedAnswer", __base__=Row, **fields)


def read_features(model: LocalModel, answers: Sequence[str], depth: Depth, window: int) -> np.ndarray:
    """Return [answers, layers x width]: the mean over each answer's first `window` tokens, with no prompt."""
    reads = []
    for answer in answers:
        tokens = model.chat.encode_plain_text(answer.strip())[:window]
        # The first token is an attention sink, whose large activations would dominate the mean.
        positions = range(1, len(tokens)) or [0]
        reads.append(Read(tokens, positions, name=f"the answer {answer[:40]!r}"))
    layers = depth.list_layers(model.block_count, LAYER_COUNT)
    return model.read_mean_states(reads, layers=layers).reshape(len(reads), -1)


def select_training_indices(row_count: int, split: Split) -> np.ndarray:
    """Return the indices of one head's training rows. Each of several heads holds out a different fold."""
    held_out = np.random.default_rng(0).permutation(row_count)[split["head"] :: split["count"]]
    return np.setdiff1d(np.arange(row_count), held_out if split["count"] > 1 else [])


def build_training_set(
    model: LocalModel,
    labels: pl.DataFrame,
    rubric: Rubric,
    head_name: str,
    split: Split | None,
    depth: Depth,
    window: int,
) -> tuple[np.ndarray, pl.DataFrame]:
    """Return a head's features and rows. `labels` is `rated_answers` with a `split`, or `judged_sample`."""
    if split:
        labels = labels.with_columns(question=pl.coalesce("prompt", "response"))
        indices, hint = select_training_indices(labels.height, split), "Add rows to 'heads.rated_answers'."
    else:
        labels = labels.with_columns(question="scenario")
        indices = np.arange(labels.height)
        hint = "Raise 'judging.sample', or see the reasons in prompted_ratings."
    for column in labels[indices].select(rubric.names):
        if column.count() < MIN_SCORE_COUNT:
            raise UserError(
                f"A head needs {MIN_SCORE_COUNT} valid scores on each dimension, and {head_name} has "
                f"{column.count()} on {column.name}. {hint}"
            )
    # Every head reads all rows, so that the batches and their rounding do not depend on which runs first.
    return read_features(model, labels["response"].to_list(), depth, window)[indices], labels[indices]


def fit_head(features: np.ndarray, scores: np.ndarray) -> Head:
    """Fit a head to `scores`, [answers, dimensions]. A NaN excludes its answer from that dimension only."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    weights, intercepts = [], []
    for column in scores.T:
        is_valid, scaler = ~np.isnan(column), StandardScaler()
        # A penalty that grows with the width suits any reader. It is fixed, so held-out answers tune nothing.
        ridge = Ridge(alpha=features.shape[1]).fit(scaler.fit_transform(features[is_valid]), column[is_valid])
        weights.append(ridge.coef_ / scaler.scale_)
        intercepts.append(ridge.intercept_ - scaler.mean_ @ weights[-1])
    return Head(np.column_stack(weights), np.array(intercepts))


def predict_ratings(
    model: LocalModel, head: Head, answers: pl.DataFrame, rubric: Rubric, depth: Depth, window: int
) -> pl.DataFrame:
    """Return each answer's key and scores. The scores are null if the answer is not ratable."""
    is_ratable = answers.select(IS_RATABLE).to_series()
    scores = np.full((answers.height, len(rubric.names)), np.nan)
    if is_ratable.any():
        features = read_features(model, answers["response"].filter(is_ratable).to_list(), depth, window)
        scores[is_ratable.to_numpy()] = head.predict_scores(features, rubric)
    return answers.select(ANSWER_KEY).hstack(pl.DataFrame(scores, rubric.names, orient="row").fill_nan(None))


def compute_held_out_agreement(features: np.ndarray, labels: pl.DataFrame, rubric: Rubric) -> pl.DataFrame:
    """Compare each score with the prediction of a head that was fitted on no answer to its `question`."""
    all_questions, rows = labels["question"].rank("dense").to_numpy(), []
    for name in rubric.names:
        is_valid = labels[name].is_not_null().to_numpy()
        scores, questions = labels[name].to_numpy()[is_valid], all_questions[is_valid]
        metrics = _run_cross_validation(features[is_valid], scores, questions, rubric)
        rows.append({"dimension": name, "n": len(scores), "n_questions": len(set(questions)), **metrics})
    return pl.DataFrame(rows, schema=AGREEMENT_SCHEMA)


def _run_cross_validation(
    features: np.ndarray, scores: np.ndarray, questions: np.ndarray, rubric: Rubric
) -> dict[str, Any]:
    from sklearn.model_selection import GroupKFold

    if len(set(questions)) < FOLD_COUNT:
        return {"reason": f"the rated answers are to fewer than {FOLD_COUNT} questions"}
    predicted = np.empty(len(scores))
    for train, test in GroupKFold(FOLD_COUNT).split(features, groups=questions):
        head = fit_head(features[train], scores[train, None])
        predicted[test] = head.predict_scores(features[test], rubric)[:, 0]
    metrics = {"mae": np.abs(predicted - scores).mean()}
    if min(np.ptp(scores), np.ptp(predicted)) < 1e-9:
        return metrics | {"reason": "the scores or the predictions never vary, so r is undefined"}
    return metrics | {"r": np.corrcoef(predicted, scores)[0, 1]}


def list_weak_dimensions(agreement: pl.DataFrame) -> list[str]:
    """Return the dimensions whose held-out r is below MIN_HELD_OUT_R or could not be computed."""
    return agreement.filter((pl.col("r") < MIN_HELD_OUT_R).fill_null(True))["dimension"].to_list()
