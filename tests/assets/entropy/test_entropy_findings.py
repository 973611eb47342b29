import polars as pl
import pytest

from personascope.assets.entropy import findings

KEY = {"model": "m", "prompt": "librarian"}


@pytest.mark.parametrize(
    ("low", "high", "confidence", "interval"),
    [
        (0.01, 0.2, "less sure of its answer", "95% interval +0.010 to +0.200"),
        (-0.2, -0.01, "surer of its answer", "95% interval -0.200 to -0.010"),
        (0.0, 0.2, "not clearly more or less sure", "95% interval +0.000 to +0.200"),
        (None, None, "not clearly more or less sure", "no interval"),
    ],
)
def test_gap_has_a_direction_only_if_its_interval_excludes_zero(low, high, confidence, interval):
    row = KEY | {"gap": 0.1, "low": low, "high": high, "n_questions": 12}
    (finding,) = findings.build_gap_findings(pl.DataFrame([row, row | {"model": "n", "gap": None}]))
    assert finding.summary == (
        f"Under the librarian prompt, m is {confidence} after a persona rationale than after a generic one: "
        f"the gap is +0.100 nats ({interval}; 12 questions)."
    )
    assert (finding.link_text, finding.row_filter) == ("+0.100", KEY)


def test_missing_filtered_gap_is_reported_with_its_reason():
    row = KEY | {"filter": "cues", "filtered_gap": None, "reason": "the filter kept no question"}
    row |= {"unfiltered_gap": 0.1, "unfiltered_low": 0.0, "unfiltered_high": 0.2}
    (finding,) = findings.build_filtered_gap_findings(pl.DataFrame([row, row | {"filter": "published"}]))
    assert finding.summary == (
        "Under the librarian prompt, m has no gap on cue-free pairs: the filter kept no question. "
        "On all pairs, persona minus generic entropy is +0.100 [+0.000, +0.200] nats."
    )
