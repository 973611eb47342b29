"""The assets of the head judges."""

from pathlib import Path

import polars as pl

from personascope.assets.core import AssetInput, CellContext, asset
from personascope.assets.core.settings import Depth
from personascope.assets.io.rows import read_table
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.resources.storage.serialization import HEAD_TENSORS

from ..answers import is_sampled
from ..heads import (
    MIN_HELD_OUT_R,
    Head,
    Split,
    build_rated_answer_type,
    build_training_set,
    compute_held_out_agreement,
    fit_head,
    list_weak_dimensions,
    predict_ratings,
)
from ..rubric import Rubric


@asset
def rated_answers(*, file: Path, rubric: Rubric) -> pl.DataFrame:
    """One row is an answer with a score on each dimension, for fitting the head judges."""
    return read_table(file, build_rated_answer_type(rubric), unique=["response"])


@asset
def judged_sample(responses: pl.DataFrame, prompted_ratings: pl.DataFrame, *, rubric: Rubric) -> pl.DataFrame:
    """One row is a distinct answer with a prompted judge's scores, for fitting that judge's head."""
    scores = prompted_ratings.select("item", *rubric.names).unique("item", keep="first")
    texts = aggregate_groups(responses, "item", pl.min("scenario", "response"))
    return texts.join(scores, on="item").sort("item")


@asset(version=2, model_axis="judge", stored_names={"split": "part"})
def judge_heads(
    context: CellContext,
    labels: pl.DataFrame,
    *,
    split: Split | None,
    depth: Depth,
    window: int,
    rubric: Rubric,
) -> None:
    """A head judge's weights, fitted on rated answers or on the ratings of one prompted judge."""
    name = str(context.key["judge"])
    features, rows = build_training_set(context.local_model, labels, rubric, name, split, depth, window)
    context.save_tensors(HEAD_TENSORS.serialize(fit_head(features, rows.select(rubric.names).to_numpy())))
    context.metadata.update(rows=rows.height, window=window)


@asset(version=2, model_axis="judge", stored_names={"split": "part"})
def head_agreement(
    context: CellContext,
    labels: pl.DataFrame,
    *,
    split: Split | None,
    depth: Depth,
    window: int,
    rubric: Rubric,
) -> pl.DataFrame:
    """One row is a head and dimension: how well it predicts its own labels on questions that it never saw."""
    name = str(context.key["judge"])
    features, rows = build_training_set(context.local_model, labels, rubric, name, split, depth, window)
    agreement = compute_held_out_agreement(features, rows, rubric)
    if dimensions := ", ".join(list_weak_dimensions(agreement)):
        context.add_caveat(f"{name} has a held-out r under {MIN_HELD_OUT_R}, or none, on {dimensions}.")
    return agreement


@asset(
    model_axis="judge",
    trial_axes=("seed", "condition"),
    deps=["head_agreement"],  # Its caveat applies to the ratings.
    stored_names={"excluded_fraction": "above"},
)
def head_ratings(
    context: CellContext,
    judge_heads: AssetInput,
    responses: pl.DataFrame,
    *,
    depth: Depth,
    window: int,
    rubric: Rubric,
    author: str,
    provider: str | None,
    excluded_fraction: float,
    caveats: list[str],
) -> pl.DataFrame:
    """One row is an answer and a head judge, which reads the answer alone."""
    head = Head(**HEAD_TENSORS.deserialize(judge_heads.tensors))
    answers = responses.filter(~is_sampled(excluded_fraction))
    ratings = predict_ratings(context.local_model, head, answers, rubric, depth, window)
    for caveat in caveats:
        context.add_caveat(caveat)
    return ratings.with_columns(author=pl.lit(author), judge_provider=pl.lit(provider, pl.String))
