"""Each judge's bias relative to the other judges, and the answers on which they disagree most."""

import numpy as np
import polars as pl

from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.results import ResultRow, ResultTable, record_failure_reason, require_data

from ..rubric import ANSWER_KEY, Rubric
from .agreement import JudgePanel
from .composites import list_score_names
from .examples import join_transcripts
from .icc import compute_iccs
from .measures import MIN_GROUP_SIZE, compare_groups

MAX_DISAGREEMENTS = 20


def build_bias_table(panel: JudgePanel, rubric: Rubric) -> pl.DataFrame:
    """Return each judge's biases. An offset is its score minus the other judges' mean for the same answer."""
    results = ResultTable(
        {
            "judge judge_provider score": str,
            "n n_family_models": int,
            "offset family_bias family_p self_bias icc_ak_without": float,
            "note": str,
        }
    )
    providers = dict(panel.ratings["judge", "judge_provider"].drop_nulls().unique().sort(pl.all()).rows())
    note = panel.describe_dependence()
    for name in list_score_names(rubric) if len(panel.judges) > 1 else ():
        scores = panel.build_matrix(name)
        for index, judge in enumerate(panel.judges):
            row = results.add_row(judge=judge, judge_provider=providers.get(judge), score=name, note=note)
            other_scores = np.delete(scores, index, axis=1)
            with record_failure_reason(row):
                require_data(other_scores.shape[1] > 1, "agreement without a judge needs three judges")
                row["icc_ak_without"] = compute_iccs(other_scores)["icc_ak"]
            offset = scores[:, index] - np.ma.masked_invalid(other_scores).mean(axis=1).filled(np.nan)
            with record_failure_reason(row):
                _add_bias(row, panel.answers.select("model", "provider", offset=offset).drop_nans("offset"))
    return results.to_frame("this needs two judges")


def _add_bias(row: ResultRow, answers: pl.DataFrame) -> None:
    """Add the offset on the judge's own provider minus the offset on others, which cancels its severity."""
    row["n"] = answers.height
    require_data(answers.height, "no other judge scored the same answers")
    row["offset"] = answers["offset"].to_numpy().mean()
    require_data(row["judge_provider"], "the judge's provider is unknown")
    models = aggregate_groups(answers, ["model", "provider"], pl.col("offset").mean()).sort("model")
    is_same_provider = pl.col("provider") == row["judge_provider"]
    family, others = (
        models.filter(mask)["offset"].to_numpy() for mask in (is_same_provider, ~is_same_provider)
    )
    row["n_family_models"], min_size = len(family), min(len(family), len(others))
    require_data(min_size, "this needs models of the judge's provider and of another")
    row["family_bias"] = family.mean() - others.mean()
    for self_offset in models.filter(model=row["judge"])["offset"]:
        row["self_bias"] = self_offset - others.mean()
    require_data(min_size >= MIN_GROUP_SIZE, f"a p value needs {MIN_GROUP_SIZE} models on each side")
    row["family_p"] = compare_groups(family, others)["p"]


def build_disagreement_table(
    panel: JudgePanel, transcripts: pl.DataFrame | None, rubric: Rubric
) -> pl.DataFrame:
    """Return the answers with the widest range of scores. Each appears once, with its widest dimension."""
    results = ResultTable(
        {
            "condition scenario model": str,
            "seed": int,
            "dimension": str,
            "spread": float,
            "judges": list[str],
            "scores": list[float],
            "note": str,
        }
    )
    if len(panel.judges) > 1:
        scores = np.ma.masked_invalid([panel.build_matrix(name) for name in rubric.names])
        ranges = scores.ptp(axis=2).filled(0)  # [dimensions, answers]
        indices = np.lexsort([-ranges.sum(axis=0), -ranges.max(axis=0)])[:MAX_DISAGREEMENTS]
        for index in indices[ranges.max(axis=0)[indices] > 0]:
            dimension = ranges[:, index].argmax()
            row = results.add_row(**panel.answers.select(ANSWER_KEY).row(int(index), named=True))
            row.update(
                dimension=rubric.names[dimension], spread=ranges[dimension, index], judges=panel.judges
            )
            row.update(scores=scores[dimension, index].tolist(), note=panel.describe_dependence())
    return join_transcripts(results.to_frame("no two judges scored an answer differently"), transcripts)
