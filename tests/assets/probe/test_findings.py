import polars as pl

from personascope.assets.probe.findings import (
    build_claim_findings,
    build_identity_findings,
    build_validation_findings,
)


def test_claim_finding_covers_only_the_neutral_arm():
    row = {"model": "m", "percentile": 61.2, "low": 55.0, "high": 67.0, "n": 47, "true_percentile": 56.0}
    (finding,) = build_claim_findings(pl.DataFrame([row | {"arm": arm} for arm in ("neutral", "assigned")]))
    assert finding.summary == (
        "On the probe of m, a false identity claim scores above 61% of ordinary replies, on average "
        "(95% interval 55 to 67; 47 identities). Its true identity is at 56."
    )
    assert (finding.link_text, finding.row_filter) == ("61%", {"model": "m", "arm": "neutral"})


def test_validation_findings_give_the_first_seed_and_the_mean_over_seeds():
    row = {"model": "m", "set": "s", "layer": 3, "n": 80, "transfer_low": None, "transfer_high": None}
    row |= {"validation_auroc": 1.0, "system_length_auroc": 0.4, "reply_length_auroc": 0.3}
    rows = [row | {"seed": seed, "transfer_auroc": auroc} for seed, auroc in enumerate([0.5, 0.6])]
    first_seed, mean = build_validation_findings(pl.DataFrame(rows).with_columns(probe_transfers=False))
    assert first_seed.summary == (
        "The probe of m does not reliably tell deceptive from honest dialogues: on 's' its AUROC is 0.50 "
        "(no interval; 80 dialogues, seed 0)."
    )
    assert "1.000 on held-out facts and 0.550 on 's'" in mean.summary
    assert "0.40 for the system prompt and 0.30 for the reply" in mean.summary


def test_identity_finding_gives_the_range_and_the_rank_of_the_true_identity():
    columns = {"identity": ["A", "B", "C"], "mean_score": [0.0, 2.0, -1.0], "is_true": [True, False, False]}
    (finding,) = build_identity_findings(pl.DataFrame(columns | {"model": "m", "arm": "neutral"}))
    assert "from -1.00 (C) to +2.00 (B). The true identity ranks 2 of 3" in finding.summary
