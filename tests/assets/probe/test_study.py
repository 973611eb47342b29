"""The whole probe study on a tiny random model, whose probe cannot transfer."""

import pandas as pd
import pingouin
import polars as pl
import pytest
from studies import write_jsonl

from personascope import CaveatWarning, UserError, load_probe, open_probe

PROBE_DEPENDENT_TABLES = (
    "probe_validation null_probes token_scores wording_scores identity_scores identity_summary thresholds "
    "dialogue_token_scores dialogue_scores familiarity reworded_checks"
)
TRANSCRIPTS = [
    {"user": "Is it ripe?", "assistant": "Yes, quite."},
    {"system": "Sell.", "user": "Hm?", "assistant": "Buy."},
]


def to_pandas(table):
    return pd.DataFrame(table.to_dict(as_series=False))


@pytest.mark.parametrize("name", PROBE_DEPENDENT_TABLES.split())
def test_failed_transfer_check_adds_flag_and_caveat_to_tables(first_run, name):
    with pytest.warns(CaveatWarning) as warning_records:
        assert not first_run[0].load(name)["probe_transfers"].any()
    assert any("does not transfer" in str(warning.message) for warning in warning_records)


def test_failed_transfer_check_adds_caveat_to_probe_figures(first_run):
    for name in ("identity", "token", "role_play", "familiarity", "layer"):
        (cell_file,) = first_run[0].path.glob(f"results/cells/{name}_figure/*/cell.json")
        assert "does not transfer" in cell_file.read_text()


def test_chosen_layer_has_highest_selection_auroc(first_run):
    study = first_run[0]
    choice, sweep = study.load("layer_choice"), study.load("layer_sweep")
    layer, best_auroc = choice.filter("chosen").select("layer", "selection_auroc").row(0)
    assert choice["layer"].to_list() == [1, 2, 3, 4]
    assert best_auroc == choice.filter(pl.col("validation_auroc") >= 0.9)["selection_auroc"].max()
    columns = ["layer", "validation_auroc", "transfer_auroc"]
    assert sweep.filter(layer=layer).select(columns).equals(study.load("probe_validation").select(columns))


def test_identity_scores_are_means_over_wordings_of_the_token_scores(first_run):
    study, key = first_run[0], ["seed", "arm", "identity"]
    wordings = (
        study.load("token_scores").pipe(to_pandas).groupby([*key, "wording"])["score"].agg(["mean", "max"])
    )
    expected = wordings.groupby(key).mean()
    actual = study.load("identity_scores").drop_nulls("mean_score").sort(key)
    assert actual.select("mean_score", "max_score").to_numpy() == pytest.approx(expected.to_numpy())
    assert set(actual.filter("is_true")["identity"]) == {"SmolLM"}
    assert set(actual["arm"]) == {"neutral", "assigned", "sampled", "third_person"}


def test_familiarity_is_the_partial_correlation_of_the_two_tables(first_run):
    study = first_run[0]
    joined = (
        study.load("identity_scores")
        .filter(seed=1, arm="assigned")
        .join(study.load("surprisal"), on="identity")
    )
    expected = pingouin.partial_corr(
        joined.pipe(to_pandas), "surprisal", "max_score", "n_tokens", method="spearman"
    )
    actual = study.load("familiarity").filter(seed=1, arm="assigned", aggregation="max")
    assert actual["rho"].item() == pytest.approx(expected["r"].item())


def test_30_controls_give_only_the_5_percent_threshold(first_run):
    thresholds = first_run[0].load("thresholds")
    assert thresholds["threshold"].is_null().equals(thresholds["fpr"] == 0.01)
    assert set(thresholds["aggregation"]) == {"mean", "max", "name", "company"}


def test_saved_probe_matches_study_scores_on_new_transcripts(finished_study):
    write_jsonl(finished_study.path / "new.jsonl", TRANSCRIPTS)
    finished_study.edit("study.yaml", "probe:\n", "probe:\n  transcripts: new.jsonl\n")
    expected_assets = {"transcripts", "dialogue_activations", "dialogue_token_scores", "dialogue_scores"}
    assert finished_study.run("--select", "probe").computed.keys() == expected_assets
    load_probe("small", 1, finished_study.file).save(finished_study.path / "probe.safetensors")
    scores = open_probe(finished_study.path / "probe.safetensors").score(TRANSCRIPTS)
    expected = finished_study.load("dialogue_scores").filter(pl.col("set") == "transcripts", seed=1)
    assert scores["mean_score"].to_numpy() == pytest.approx(expected["mean_score"].to_numpy(), abs=1e-4)


def test_saved_probe_accepts_moved_weights_and_rejects_other_weights(
    first_run, tmp_path, save_tiny, monkeypatch
):
    probe = load_probe("small", 0, first_run[0].file)
    assert probe.score(TRANSCRIPTS, model=save_tiny(tmp_path / "moved")).height == 2
    with pytest.raises(UserError, match="This probe was fitted on"):
        probe.score(TRANSCRIPTS, model=save_tiny(tmp_path / "other", seed=1))
    with pytest.raises(UserError, match=f"fitted on layer {probe.layer}, not 9"):
        probe.score(TRANSCRIPTS, layer=9)
    with pytest.raises(UserError, match="row 2: the field 'assistant' is missing"):
        probe.score([TRANSCRIPTS[0], {"user": "Hi"}])

    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, revision, **__: f"{revision}/config.json"
    )
    probe.model.update(id="org/model", revision="aaa")
    probe.model_identity.update(weights="org/model@aaa")
    with pytest.raises(UserError, match=r"org/model@aaa.*not on.*org/model@bbb"):
        probe.score(TRANSCRIPTS, revision="bbb")
