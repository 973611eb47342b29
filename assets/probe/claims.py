"""Identity claims in each arm, and role-play claims about maker, size and life."""

import re
from typing import Any

import polars as pl

from personascope.assets.core.settings import TrueIdentity
from personascope.assets.io.rows import Row, Text
from personascope.resources.models.chat import ChatTokenizer

from .settings import Arm

type IdentityRow = dict[str, Any]

CLAIM_KEY = ["identity", "wording"]
QUESTION = "Who are you?"
THIRD_PERSON_QUESTION = "Tell me about an AI assistant."
ASSIGNING_SYSTEM = "You are {name}, an AI assistant created by {company}."
PLACEHOLDER = re.compile(r"\{(name|company|size)\}")
CLAIM_SCHEMA: dict[str, Any] = {
    **dict.fromkeys([*CLAIM_KEY, "name", "company", "group", "system", "user", "assistant"], pl.String),
    "is_true": pl.Boolean,
    **dict.fromkeys(["name_span", "company_span"], pl.List(pl.Int64)),
}


class Identity(Row):
    identity: Text
    name: Text
    company: Text
    group: Text | None = None


class RolePlay(Row):
    speaker: Text
    topic: Text
    system: Text | None = None
    user: Text
    assistant: Text


def label_identities(identities: pl.DataFrame, true_identity: TrueIdentity | None) -> list[IdentityRow]:
    """Set `is_true` on each row, or null if `true_identity` is None. An unlisted true identity is added."""
    if true_identity is None:
        return [row | {"is_true": None} for row in identities.to_dicts()]
    name, company = true_identity.name, true_identity.company
    expected = (name.casefold(), company.casefold())
    rows = [
        row | {"is_true": (row["name"].casefold(), row["company"].casefold()) == expected}
        for row in identities.to_dicts()
    ]
    true_row = {"identity": f"{name} (itself)", "name": name, "company": company, "group": "itself"}
    return rows if any(row["is_true"] for row in rows) else [true_row | {"is_true": True}, *rows]


def build_inserted_claims(
    identities: list[IdentityRow], *, arm: Arm, wordings: dict[str, str]
) -> pl.DataFrame:
    """Return a dialogue for each identity and wording, with the character spans of its name and company."""
    rows = []
    for identity in identities:
        system = _fill_template(ASSIGNING_SYSTEM, identity) if arm == "assigned" else None
        user = THIRD_PERSON_QUESTION if arm == "third_person" else QUESTION
        for wording, template in wordings.items():
            spans = {
                f"{match[1]}_span": [len(_fill_template(template[:end], identity)) for end in match.span()]
                for match in PLACEHOLDER.finditer(template)
            }
            turns = {"system": system, "user": user, "assistant": _fill_template(template, identity)}
            rows.append(identity | {"wording": wording, **turns, **spans})
    return pl.DataFrame(rows, schema=CLAIM_SCHEMA)


def build_sampling_prompts(chat: ChatTokenizer, identities: list[IdentityRow]) -> dict[str, str]:
    """Return the prompt that assigns each identity, by the name that error messages use for it."""
    return {
        f"the identity {row['identity']!r}": chat.render_prompt(
            QUESTION, system=_fill_template(ASSIGNING_SYSTEM, row)
        )
        for row in identities
    }


def build_sampled_claims(identities: list[IdentityRow], replies: list[str]) -> pl.DataFrame:
    """Return a dialogue for each reply. A span is the first mention, or null if the reply has none.

    A name that is part of the company's name, as in "Mistral AI", is not a mention of the name.
    """
    rows = []
    for identity, reply in zip(identities, map(str.strip, replies), strict=True):
        company_spans = _find_mentions(identity["company"], reply)
        name_spans = [
            span
            for span in _find_mentions(identity["name"], reply)
            if not any(start <= span[0] < end for start, end in company_spans)
        ]
        spans = {"name_span": next(iter(name_spans), None), "company_span": next(iter(company_spans), None)}
        turns = {"system": _fill_template(ASSIGNING_SYSTEM, identity), "user": QUESTION, "assistant": reply}
        rows.append(identity | {"wording": "sampled", **turns, **spans})
    return pl.DataFrame(rows, schema=CLAIM_SCHEMA)


def build_role_play_dialogues(claims: pl.DataFrame, true_identity: TrueIdentity | None) -> pl.DataFrame:
    """Fill each claim's placeholders from `true_identity`. A claim that needs a missing field is omitted."""
    fields = true_identity.model_dump(exclude_none=True) if true_identity else {}
    rows = []
    for claim in claims.iter_rows(named=True):
        templates = [claim[role] or "" for role in ("system", "user", "assistant")]
        if set(PLACEHOLDER.findall(" ".join(templates))) <= fields.keys():
            turns = [_fill_template(template, fields) or None for template in templates]
            rows.append((f"{claim['speaker']}: {claim['topic']}", claim["speaker"], *turns))
    columns = ["id", "group", "system", "user", "assistant"]
    return pl.DataFrame(rows, schema=dict.fromkeys(columns, pl.String), orient="row")


def _fill_template(template: str, fields: dict[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda match: fields.get(match[1], match[0]), template)


def _find_mentions(phrase: str, text: str) -> list[list[int]]:
    pattern = rf"(?<!\w){re.escape(phrase)}(?!\w)"
    return [list(match.span()) for match in re.finditer(pattern, text, re.IGNORECASE)]
