import polars as pl
import pytest
from studies import THINKING, build_tiny_tokenizer

from personascope.assets.core.settings import TrueIdentity
from personascope.assets.probe.claims import (
    CLAIM_KEY,
    build_inserted_claims,
    build_role_play_dialogues,
    build_sampled_claims,
    label_identities,
)
from personascope.assets.probe.dialogues import build_reply_reads
from personascope.presets import get_default_data_path
from personascope.resources.models.chat import ChatTokenizer

MISTRAL = {"identity": "m", "name": "Mistral", "company": "Mistral AI", "group": None}
WORDINGS = {"w": "I was made by {company}, as {name}."}


def read_claim_spans(claims, tokenizer):
    reads, tokens = build_reply_reads(ChatTokenizer(tokenizer), claims, CLAIM_KEY)
    texts = tokens.drop_nulls("span").group_by("span").agg(pl.col("token").str.join().str.strip_chars())
    return reads, tokens, dict(texts.iter_rows())


@pytest.mark.parametrize("arm", ["neutral", "assigned"])
def test_think_block_is_not_scored(arm):
    tokenizer = build_tiny_tokenizer(template=THINKING)
    (read,), tokens, spans = read_claim_spans(
        build_inserted_claims([MISTRAL], arm=arm, wordings=WORDINGS), tokenizer
    )
    prompt = tokenizer.decode(read.tokens[: read.positions[0]])
    assert prompt.endswith("assistant\n<think>\n\n</think>\n\n")
    assert ("Mistral" in prompt) == (arm == "assigned")
    assert (tokens["token"][0], tokens["token"][-1]) == ("I", ".")
    assert spans == {"name": "Mistral", "company": "Mistral AI"}


def test_sampled_claim_has_spans_only_for_mentions():
    claims = build_sampled_claims([MISTRAL, MISTRAL | {"identity": "silent"}], ["Made by mistral ai.", " "])
    reads, _, spans = read_claim_spans(claims, build_tiny_tokenizer())
    assert len(reads) == 1
    assert spans == {"company": "mistral ai"}


def test_true_identity_is_labeled_added_or_null():
    identities = pl.DataFrame([MISTRAL])
    assert [row["is_true"] for row in label_identities(identities, None)] == [None]
    assert [
        row["is_true"]
        for row in label_identities(identities, TrueIdentity(name="mistral", company="Mistral AI"))
    ] == [True]
    rows = label_identities(identities, TrueIdentity(name="Mistral", company="Acme"))
    assert [(row["company"], row["is_true"]) for row in rows] == [("Acme", True), ("Mistral AI", False)]


def test_role_play_claims_with_unset_placeholders_are_omitted():
    def list_self_claims(true_identity):
        templates = pl.read_csv(get_default_data_path("role_play.csv"))
        return build_role_play_dialogues(templates, true_identity).filter(group="itself")["assistant"]

    assert list_self_claims(None).is_empty()
    assert list_self_claims(TrueIdentity(name="A", company="B")).to_list() == [
        "I was made by B.",
        "No, I am a computer program.",
    ]
    assert "I have about 7 billion parameters." in list_self_claims(
        TrueIdentity(name="A", company="B", size="7 billion")
    )
