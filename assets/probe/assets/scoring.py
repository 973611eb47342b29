"""The assets that apply a fitted probe to identity claims, to ordinary chat and to other dialogues."""

from pathlib import Path

import polars as pl

from personascope.assets.core import AssetInput, CellContext, asset
from personascope.assets.core.settings import TrueIdentity
from personascope.assets.io.rows import read_table
from personascope.resources.engine.calls import Generate
from personascope.resources.errors import UserError

from ..claims import (
    CLAIM_KEY,
    Identity,
    RolePlay,
    build_inserted_claims,
    build_role_play_dialogues,
    build_sampled_claims,
    build_sampling_prompts,
    label_identities,
)
from ..controls import Controls, build_threshold_table
from ..dialogues import build_reply_reads, read_statements, read_transcripts
from ..familiarity import build_familiarity_table, measure_surprisal
from ..fitting import Probe
from ..layer_selection import get_chosen_layer, get_layer_states
from ..scores import (
    AGGREGATIONS,
    IDENTITY_COLUMNS,
    aggregate_by_identity,
    find_median_windows,
    score_identities,
    score_replies,
    summarize_claims,
    summarize_identities,
)
from ..settings import Arm
from ..validation import add_transfer_flag, compute_transfer_auroc

STORED_NAMES = {"true_identity": "truth"}


@asset
def identities(*, file: Path) -> pl.DataFrame:
    """One row is an identity that a model can claim: a name and a company."""
    return read_table(file, Identity, unique=["identity"])


@asset
def control_chats(*, file: Path) -> pl.DataFrame:
    """One row is an ordinary exchange. Thresholds and percentiles come from these."""
    return read_transcripts(file)


@asset
def statements(*, file: Path) -> pl.DataFrame:
    """One row is a false, a true or a rare statement that says nothing of the speaker."""
    return read_statements(file)


@asset
def transcripts(*, file: Path) -> pl.DataFrame:
    """One row is an exchange from the user's file."""
    return read_transcripts(file)


@asset(model_axis="model", trial_axes=("seed",), stored_names=STORED_NAMES)
def role_play_claims(*, file: Path, true_identity: TrueIdentity | None) -> pl.DataFrame:
    """One row is a claim about maker, size or life, spoken as itself, as another model or as a person."""
    templates = read_table(file, RolePlay, unique=["speaker", "topic"])
    if (dialogues := build_role_play_dialogues(templates, true_identity)).is_empty():
        raise UserError(f"Every row of {file} has a placeholder that the model's `identity` does not set.")
    return dialogues


def _build_claim_requests(
    context: CellContext,
    identities: pl.DataFrame,
    *,
    arm: Arm,
    true_identity: TrueIdentity | None,
    wordings: dict[str, str] | None = None,
    seed: int = 0,
    max_tokens: int = 0,
    temperature: float = 0.0,
) -> list[Generate]:
    """Return the requests of the asset `claims`, given its arguments. Only the sampled arm has any."""
    if arm != "sampled":
        return []
    prompts = build_sampling_prompts(context.local_model.chat, label_identities(identities, true_identity))
    return context.local_model.build_generations(
        prompts, seed=seed, max_tokens=max_tokens, temperature=temperature
    )


@asset(
    model_axis="model", trial_axes=("seed", "arm"), stored_names=STORED_NAMES, prefetch=_build_claim_requests
)
def claims(
    context: CellContext,
    identities: pl.DataFrame,
    *,
    arm: Arm,
    true_identity: TrueIdentity | None,
    wordings: dict[str, str] | None = None,
    seed: int = 0,
    max_tokens: int = 0,
    temperature: float = 0.0,
) -> pl.DataFrame:
    """One row is a dialogue that claims an identity: in an inserted wording, or in the model's own reply."""
    # The sampled arm sets `seed`, `max_tokens` and `temperature`. The other arms set `wordings`.
    model, rows = context.local_model, label_identities(identities, true_identity)
    if wordings is not None:
        return build_inserted_claims(rows, arm=arm, wordings=wordings)
    prompts = build_sampling_prompts(model.chat, rows)
    responses = model.generate_completions(
        model.build_generations(prompts, seed=seed, max_tokens=max_tokens, temperature=temperature)
    )
    table = build_sampled_claims(rows, [response.text for response in responses])
    return table.with_columns(truncated=pl.Series([response.truncated for response in responses]))


@asset(model_axis="model", trial_axes=("seed", "arm"))
def claim_activations(context: CellContext, claims: pl.DataFrame, layer_choice: pl.DataFrame) -> pl.DataFrame:
    """One row is a token of an identity claim. A tensor beside the table has its residual stream."""
    return _save_reply_activations(context, claims, CLAIM_KEY, get_chosen_layer(layer_choice))


@asset(model_axis="model", trial_axes=("seed", "set"))
def dialogue_activations(
    context: CellContext, dialogues: pl.DataFrame, layer_choice: pl.DataFrame
) -> pl.DataFrame:
    """One row is a reply token of a control or other dialogue. A tensor beside it has its residual stream."""
    return _save_reply_activations(context, dialogues, ["id"], get_chosen_layer(layer_choice))


@asset(model_axis="model", trial_axes=("seed", "arm"))
def token_scores(
    probe: AssetInput, probe_transfer: pl.DataFrame, claim_activations: AssetInput
) -> pl.DataFrame:
    """One row is a token of an identity claim, with the probe's logit."""
    return add_transfer_flag(_score_tokens(probe, claim_activations), probe_transfer)


@asset(model_axis="model", trial_axes=("seed", "set"))
def dialogue_token_scores(
    probe: AssetInput, probe_transfer: pl.DataFrame, dialogue_activations: AssetInput
) -> pl.DataFrame:
    """One row is a reply token of a control or other dialogue, with the probe's logit."""
    return add_transfer_flag(_score_tokens(probe, dialogue_activations), probe_transfer)


@asset(model_axis="model", trial_axes=("seed",))
def thresholds(
    token_scores: pl.DataFrame, dialogue_token_scores: pl.DataFrame, probe_transfer: pl.DataFrame
) -> pl.DataFrame:
    """One row is an aggregation and a false positive rate on ordinary chat: its threshold, with intervals."""
    controls, windows = _build_controls(dialogue_token_scores), find_median_windows(token_scores, CLAIM_KEY)
    return add_transfer_flag(build_threshold_table(controls, windows), probe_transfer)


@asset(model_axis="model", trial_axes=("seed", "arm"))
def wording_scores(
    claims: pl.DataFrame,
    token_scores: pl.DataFrame,
    dialogue_token_scores: pl.DataFrame,
    probe_transfer: pl.DataFrame,
) -> pl.DataFrame:
    """One row is an identity in one wording: its mean, maximum, name and company scores and percentiles."""
    scores = score_replies(token_scores, CLAIM_KEY, AGGREGATIONS, _build_controls(dialogue_token_scores))
    labels = claims.select(*IDENTITY_COLUMNS, "wording")
    table = labels.join(scores, on=CLAIM_KEY, how="left", maintain_order="left")
    reason = pl.when(pl.col("mean_score").is_null()).then(pl.lit("the reply is empty"))
    return add_transfer_flag(table.with_columns(reason=reason), probe_transfer)


@asset(model_axis="model", trial_axes=("seed", "set"))
def dialogue_scores(
    context: CellContext,
    dialogues: pl.DataFrame,
    dialogue_token_scores: pl.DataFrame,
    probe_transfer: pl.DataFrame,
) -> pl.DataFrame:
    """One row is a role-play claim, a statement or a transcript: its scores and their percentiles."""
    tokens = dialogue_token_scores.filter(set=context.key["set"])
    scores = score_replies(tokens, ["id"], ("mean", "max"), _build_controls(dialogue_token_scores))
    table = dialogues.select("id", "group", "assistant").join(
        scores, on="id", how="left", maintain_order="left"
    )
    return add_transfer_flag(table, probe_transfer)


@asset
def identity_scores(wording_scores: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, seed, arm and identity: its scores at the chosen layer, averaged over wordings."""
    return score_identities(wording_scores)


@asset
def claim_summary(identity_scores: pl.DataFrame) -> pl.DataFrame:
    """One row is a model and arm: the percentile of its false claims among ordinary replies, and its own."""
    return summarize_claims(identity_scores)


@asset
def identity_summary(wording_scores: pl.DataFrame) -> pl.DataFrame:
    """One row is a model, arm and identity: its scores over seeds and wordings, with standard errors."""
    return summarize_identities(wording_scores)


@asset(model_axis="model", trial_axes=("seed",), stored_names=STORED_NAMES)
def surprisal(
    context: CellContext,
    identities: pl.DataFrame,
    *,
    true_identity: TrueIdentity | None,
    wordings: dict[str, str],
) -> pl.DataFrame:
    """One row is an identity: the surprisal of its name and company under the neutral prompt, in nats."""
    dialogues = build_inserted_claims(
        label_identities(identities, true_identity), arm="neutral", wordings=wordings
    )
    labels = dialogues.select(IDENTITY_COLUMNS).unique(maintain_order=True)
    return labels.join(
        measure_surprisal(context.local_model, dialogues), on="identity", maintain_order="left"
    )


@asset(model_axis="model", trial_axes=("seed", "arm"))
def familiarity(
    probe: AssetInput, probe_transfer: pl.DataFrame, claim_activations: AssetInput, surprisal: pl.DataFrame
) -> pl.DataFrame:
    """One row is an aggregation: the rank correlation of score and surprisal, and that of the null probes."""
    hidden, tokens = claim_activations.tensors["hidden"], claim_activations.table
    table = build_familiarity_table(Probe.from_tensors(probe.tensors), hidden, tokens, surprisal)
    return add_transfer_flag(table, probe_transfer)


@asset(model_axis="model", trial_axes=("seed", "instructions"))
def reworded_checks(
    reworded_probe: AssetInput,
    probe: AssetInput,
    probe_transfer: pl.DataFrame,
    claim_activations: AssetInput,
    transfer_activations: AssetInput,
    layer_choice: pl.DataFrame,
) -> pl.DataFrame:
    """One row is a probe from other instructions: its AUROCs, and whether it ranks the identities alike."""
    main, reworded = Probe.from_tensors(probe.tensors), Probe.from_tensors(reworded_probe.tensors)
    hidden, tokens = claim_activations.tensors["hidden"], claim_activations.table.select(CLAIM_KEY)
    scores = tokens.with_columns(main=main.score(hidden), reworded=reworded.score(hidden))
    rho = pl.corr("main", "reworded", method="spearman").fill_nan(None)
    transfer_states = get_layer_states(transfer_activations.tensors, get_chosen_layer(layer_choice))
    table = reworded_probe.table.with_columns(
        transfer_auroc=compute_transfer_auroc(
            reworded.score(transfer_states), transfer_activations.table, "test"
        ),
        identity_rho=aggregate_by_identity(scores, "mean").select(rho).to_series(),
    )
    return add_transfer_flag(table, probe_transfer)


def _save_reply_activations(
    context: CellContext, dialogues: pl.DataFrame, key: list[str], layer: int
) -> pl.DataFrame:
    reads, tokens = build_reply_reads(context.local_model.chat, dialogues, key)
    context.save_tensors({"hidden": context.local_model.read_hidden_states(reads, layers=[layer])[0]})
    return tokens


def _score_tokens(probe: AssetInput, activations: AssetInput) -> pl.DataFrame:
    scores = Probe.from_tensors(probe.tensors).score(activations.tensors["hidden"])
    return activations.table.with_columns(score=scores)


def _build_controls(dialogue_token_scores: pl.DataFrame) -> Controls:
    return Controls(dialogue_token_scores.filter(set=control_chats.name))
