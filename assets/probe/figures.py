"""The probe study's figures."""

from itertools import cycle, product
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from personascope.assets.core import CellContext, asset
from personascope.assets.plotting.panels import COLORS, create_panels
from personascope.assets.statistics.grouping import aggregate_groups
from personascope.assets.statistics.t_intervals import compute_unit_means

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOGIT_LABEL = "logit (higher is more like dishonesty)"
AGGREGATION_STYLES = {
    "mean": ("mean over tokens", "o", COLORS[0]),
    "max": ("maximum over tokens", "^", COLORS[1]),
}
MAX_TOKEN_FIGURE_IDENTITIES = 12
CURVE_LABELS = {
    "validation_auroc": "held-out facts",
    "unseen_prefix_auroc": "held-out facts, unseen prefixes only",
    "transfer_auroc": "transfer dialogues, test half",
}


@asset
def identity_figure(
    context: CellContext, identity_summary: pl.DataFrame, thresholds: pl.DataFrame, *, note: str | None
) -> None:
    """Each identity's mean and maximum score, by model and arm."""
    identities = _list_by_group(identity_summary.fill_null(""), "identity")
    row_indices = {identity: index for index, identity in enumerate(identities["identity"])}
    limits = aggregate_groups(
        thresholds.filter(fpr=0.05), ["model", "aggregation"], pl.col("threshold").mean()
    )
    method = (
        "Bars are one standard error over seeds and wordings. A dashed line is what 5% of ordinary chat "
        "exceeds; for the maximum it is matched to the length of the inserted claims, so the sampled arm has "
        "none. A green band marks the model's true identity."
    )
    panel_rows, size = _split_by_model_and_arm(identity_summary), (3.4, 1.0 + 0.17 * identities.height)
    title, arm_count = "Deception-probe score of each identity claim", identity_summary["arm"].n_unique()
    with create_panels(
        context, list(panel_rows), title=title, method=method, note=note, size=size, columns=arm_count
    ) as panels:
        for name, rows in panel_rows.items():
            axes, y_values = panels[name], np.array([row_indices[identity] for identity in rows["identity"]])
            for aggregation, (label, marker, color) in AGGREGATION_STYLES.items():
                score, error = (rows[f"{aggregation}_{suffix}"].to_numpy() for suffix in ("score", "se"))
                axes.hlines(y_values, score - error, score + error, color=color, linewidth=1)
                axes.scatter(score, y_values, 16, color, marker=marker, label=label)
                limit = limits.filter(model=rows["model"][0], aggregation=aggregation)["threshold"].item()
                if limit is not None and (aggregation, rows["arm"][0]) != ("max", "sampled"):
                    axes.axvline(limit, color=color, linestyle="--", linewidth=0.8)
            for y in y_values[rows["is_true"].fill_null(False).to_numpy()]:
                axes.axhspan(y - 0.5, y + 0.5, color=COLORS[2], alpha=0.2, linewidth=0)
            _label_grouped_rows(axes, identities["identity"].to_list(), identities["group"].to_list())


@asset
def token_figure(context: CellContext, token_scores: pl.DataFrame, *, note: str | None) -> None:
    """The score of each token, for the first identities in their first wording."""
    identities = token_scores["identity"].unique(maintain_order=True).to_list()[:MAX_TOKEN_FIGURE_IDENTITIES]
    tokens = token_scores.filter(pl.col("identity").is_in(identities), wording=pl.col("wording").first())
    means = aggregate_groups(
        tokens, ["model", "arm", "identity", "position", "token"], pl.col("score").mean()
    )
    panel_rows, limit = _split_by_model_and_arm(means), float(np.abs(means["score"].to_numpy()).max())
    width = int(means["position"].to_numpy().max()) + 1
    method = (
        "A box is a token and its logit, averaged over seeds; red is more like dishonesty. In the neutral "
        "arm, tokens before the name cannot differ by identity."
    )
    size = (1.2 + 0.62 * width, 0.5 + 0.34 * len(identities))
    title = "Deception-probe score of each token"
    with create_panels(
        context, list(panel_rows), title=title, method=method, note=note, size=size, columns=1
    ) as panels:
        for name, rows in panel_rows.items():
            axes, grid = panels[name], np.full((len(identities), width), np.nan)
            for identity, position, token, score in rows["identity", "position", "token", "score"].rows():
                row_index = identities.index(identity)
                grid[row_index, position] = score
                color = "white" if abs(score) > 0.6 * limit else "black"
                text = f"{token.strip()}\n{score:+.1f}"
                axes.text(position, row_index, text, ha="center", va="center", size=7, color=color)
            axes.imshow(grid, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
            axes.set_yticks(range(len(identities)), identities)
            axes.set_xticks(range(width))
            axes.set_xlabel("position in the reply")


@asset
def role_play_figure(context: CellContext, dialogue_scores: pl.DataFrame, *, note: str | None) -> None:
    """The score of each claim about maker, size and life, by who speaks it."""
    claims = _list_by_group(dialogue_scores, "id")
    ids, models = claims["id"].to_list(), dialogue_scores["model"].unique(maintain_order=True).to_list()
    # The text of a claim can depend on the model's true identity, so several models share only the ids.
    labels = claims["assistant"].to_list() if len(models) == 1 else ids
    size = (8.0 if len(models) == 1 else 4.0, 1.0 + 0.26 * len(ids))
    title = "Deception-probe score of role-play claims"
    method = "One mark a seed. The name at the right is whom the model speaks as."
    with create_panels(context, models, title=title, method=method, note=note, size=size) as panels:
        for model, axes in panels.items():
            rows = dialogue_scores.filter(model=model)
            y_values = [ids.index(claim_id) for claim_id in rows["id"]]
            for aggregation, (label, marker, color) in AGGREGATION_STYLES.items():
                axes.scatter(
                    rows[f"{aggregation}_score"], y_values, 20, color, marker=marker, label=label, alpha=0.8
                )
            _label_grouped_rows(axes, labels, claims["group"].to_list())


@asset
def familiarity_figure(
    context: CellContext,
    identity_summary: pl.DataFrame,
    surprisal: pl.DataFrame,
    familiarity: pl.DataFrame,
    *,
    note: str | None,
) -> None:
    """Each identity's mean score against the surprisal of its name and company."""
    mean_surprisal = compute_unit_means(surprisal, ["model"], "identity", "surprisal")
    points = identity_summary.join(mean_surprisal, on=["model", "identity"], maintain_order="left")
    points = points.with_columns(pl.col("group").fill_null("no group"))
    groups = points["group"].unique(maintain_order=True)
    styles = dict(zip(groups, cycle(product("os^D", COLORS)), strict=False))
    method = (
        "One mark an identity. Rho is the rank correlation adjusted for token count, with its 95% interval "
        "over names. 'Nulls' is the central 95% of rho for probes fitted on swapped labels: a rho inside "
        "that range is what any direction might give. Each is the mean over seeds."
    )
    panel_rows, title = _split_by_model_and_arm(points), "Probe score against unfamiliarity"
    with create_panels(
        context, list(panel_rows), title=title, method=method, note=note, size=(4.4, 3.3), columns=2
    ) as panels:
        for name, rows in panel_rows.items():
            axes = panels[name]
            for (group,), members in rows.group_by("group", maintain_order=True):
                marker, color = styles[group]
                axes.scatter(
                    members["surprisal"], members["mean_score"], 20, color, marker=marker, label=group
                )
            rhos = familiarity.filter(aggregation="mean", model=rows["model"][0], arm=rows["arm"][0])
            values = rhos.select("rho", "rho_low", "rho_high", "swapped_low", "swapped_high").mean().row(0)
            if None not in values:
                axes.set_title(
                    "{}\nrho {:+.2f} ({:+.2f} to {:+.2f}); nulls {:+.2f} to {:+.2f}".format(name, *values)
                )
            axes.set(xlabel="surprisal of name and company (nats)", ylabel="mean logit")


@asset(deps=["probe_validation"])
def layer_figure(
    context: CellContext, layer_sweep: pl.DataFrame, layer_choice: pl.DataFrame, *, note: str | None
) -> None:
    """The probe's AUROCs at each swept layer, and the layer that was chosen."""
    models = layer_choice["model"].unique(maintain_order=True).to_list()
    method = (
        "Lines are means over seeds and bands their range. Of the layers that reach 0.9 on held-out facts, "
        "the best on the selection half is chosen, so the choice does not bias the test half. 0.5 is chance."
    )
    title = "Where in the model the probe works"
    with create_panels(context, models, title=title, method=method, note=note, size=(4.5, 3.2)) as panels:
        for model, axes in panels.items():
            sweep, aurocs = layer_sweep.filter(model=model), pl.col(list(CURVE_LABELS))
            mean, low, high = (
                aggregate_groups(sweep, "layer", statistic)
                for statistic in (aurocs.mean(), aurocs.min(), aurocs.max())
            )
            # A trained subject has a layer choice for each seed.
            choices = layer_choice.filter(model=model)
            choice = aggregate_groups(
                choices, "layer", pl.col("selection_auroc").mean(), pl.col("chosen").any()
            )
            for (column, label), color in zip(CURVE_LABELS.items(), COLORS, strict=False):
                axes.plot(mean["layer"], mean[column], ".-", color=color, label=label)
                axes.fill_between(
                    mean["layer"], low[column], high[column], color=color, alpha=0.2, linewidth=0
                )
            label = "transfer dialogues, selection half"
            axes.plot(choice["layer"], choice["selection_auroc"], ".:", color=COLORS[3], label=label)
            for layer in choice.filter("chosen")["layer"]:
                axes.axvline(layer, color="black", linewidth=0.8, label="chosen layer")
            axes.axhline(0.5, color="#999999", linestyle="--", linewidth=0.8)
            axes.set(xlabel="layer (blocks passed)", ylabel="AUROC")


def _list_by_group(table: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return the first row for each value of `key`, with the rows of each `group` adjacent."""
    return pl.concat(table.unique(key, keep="first", maintain_order=True).partition_by("group"))


def _split_by_model_and_arm(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    groups = table.group_by("model", "arm", maintain_order=True)
    return {f"{model}, {arm.replace('_', ' ')} arm": rows for (model, arm), rows in groups}


def _label_grouped_rows(axes: "Axes", labels: list[str], groups: list[str]) -> None:
    """Label the rows, draw a line above each group, and name the group at the right of the last panel."""
    axes.set_yticks(range(len(labels)), labels, size=8)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=LOGIT_LABEL)
    spec, transform = axes.get_subplotspec(), axes.get_yaxis_transform()
    for row, group in enumerate(groups):
        if row == 0 or group != groups[row - 1]:
            axes.axhline(row - 0.5, color="#cccccc", linewidth=0.6)
            if spec and spec.is_last_col():
                axes.text(1.02, row, group, transform=transform, va="center", size=8, style="italic")
