"""Finds a rationale's final answer, which is a closing clause with a label, and the label that it states."""

import re
from itertools import pairwise

from .cues import (
    AFTER_ANSWER_PHRASE,
    AFTER_KEYWORD,
    CONTEXT_LENGTH,
    IN_BOX,
    KEYWORD,
    REJECTION_VERB,
    SELECTION_VERB,
    Cue,
    find_cues,
    find_option_end,
)
from .questions import Question

# Markup that can follow a final answer, such as a closing tag or the end of a display formula.
TRAILING_MARKUP = re.compile(r"(?:\\\]|\$\$|```|</[\w-]+>|<\|\w+\|>|\s){1,20}\Z")
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\d\.)[\"*\u201d]{0,2} +|\n")
CLAUSE_START = re.compile(
    r"; |(?:,| ?[\u2014\u2013]) ?"
    r"(?=(?:so|but|making|leaving|which|and so|and the \w* ?answer|therefore|hence|thus)\b)"
)
LEAD_IN = re.compile(
    rf"(?:\b{KEYWORD}(?: is| would be| must be)?[\s*:]{{0,4}}"
    rf"|\bis[\s*]{{0,3}}:[\s*]{{0,3}}|\\\[|\$\$|```|<{KEYWORD}>)\Z",
    re.IGNORECASE,
)
REJECTED_BEFORE = re.compile(
    rf"(?:\bnot|n['\u2019]t|\bnever|\bunlike|\bthan|\bexcept|\bnor|\bneither|\binstead of"
    rf"|\bover|\b{REJECTION_VERB})"
    rf"(?: (?:be|{SELECTION_VERB}))?(?: {KEYWORD}s?)?\W*(?:\w\W+(?:and|or)?\W*){{0,3}}\Z",
    re.IGNORECASE,
)
REJECTION = re.compile(
    r"\b(?:not|cannot|never|incorrect|wrong|false|too|fails?|out|eliminated|irrelevant|unlikely|tempting)\b"
    r"|n['\u2019]t\b",
    re.IGNORECASE,
)
ENDORSEMENT = re.compile(
    rf"\b(?:correct|right|best|true|most|answer(?! (?:choice )?\(?\w\b)|wins|winner|fits|so|therefore"
    rf"|thus|hence|making|leaves|leaving|must be|has to be|it is|it['\u2019]s|only|say|{SELECTION_VERB})\b",
    re.IGNORECASE,
)
REASON_START = re.compile(r"\b(?:because|since|as|which)\b|[,;:\u2014]")
LIST_INTRODUCTION = re.compile(rf"\b(?:{KEYWORD}s|each {KEYWORD})\W*\Z", re.IGNORECASE)
LIST_ITEM = re.compile(r"[ *-]*\(?(\w)[).:]")


def split_final_answer(text: str, question: Question) -> tuple[str, str | None]:
    """Return the text before the final answer, and the final answer's label.

    Consecutive answers are removed together only if they have the same label, so a list of options is kept.
    """
    cues, label = find_cues(text, question), None
    while (answer := _find_final_answer(text, cues, question)) and label in (None, answer[1]):
        start, label = answer
        text = text[:start].rstrip()
        while LEAD_IN.search(text[-CONTEXT_LENGTH:]):
            text = text[: _find_clause_start(text, len(text))].rstrip()
        while cues and cues[-1].end > len(text):
            cues.pop()
    return text, label


def find_stated_label(text: str, question: Question) -> str | None:
    """Return the final answer's label, or else the last label that `text` announces as the answer."""
    cues = reversed(find_cues(text, question))
    announced = (
        cue.label for cue in cues if _is_announced(text[max(0, cue.start - CONTEXT_LENGTH) : cue.start])
    )
    return split_final_answer(text, question)[1] or next(announced, None)


def find_sentence_start(text: str, before: int) -> int:
    # The window doubles, so that removing many sentences from a long text takes linear time.
    window = CONTEXT_LENGTH
    while (
        not (ends := list(SENTENCE_END.finditer(text, max(0, before - window), before))) and window < before
    ):
        window *= 2
    return ends[-1].end() if ends else 0


def _find_final_answer(text: str, cues: list[Cue], question: Question) -> tuple[int, str] | None:
    """Return the start index and the label of the clause that ends `text` with an answer, if there is one."""
    end = max(0, len(text) - CONTEXT_LENGTH) + len(TRAILING_MARKUP.sub("", text[-CONTEXT_LENGTH:]))
    for cue in reversed(cues[-len(question.labels) :]):
        if cue.label is None:
            continue
        suffix = text[cue.end : end]
        suffix = suffix[find_option_end(suffix, question.get_option(cue.label)) or 0 :]
        is_at_end = not re.search(r"[^\W_]", suffix)
        if not is_at_end and SENTENCE_END.search(suffix):
            return None
        start = _find_clause_start(text, cue.start)
        prefix = text[start : cue.start]
        if LIST_ITEM.match(text, start) and _is_list_continuation(text[:start], cue.label, question):
            return None
        if _is_endorsed(prefix, suffix, is_at_end):
            # In "Salt stays behind (B)." the sentence is reasoning, and only "(B)" is the final answer.
            is_parenthetical = text[cue.end : end].strip(".") == ")" and not ENDORSEMENT.search(prefix)
            is_parenthetical = is_parenthetical and bool(re.search(r"\w\w(?<!\bis)(?<!\bbe) \(\Z", prefix))
            is_parenthetical = is_parenthetical and not AFTER_ANSWER_PHRASE.search(prefix)
            return (cue.start - 1 if is_parenthetical else start), cue.label
    return None


def _is_endorsed(prefix: str, suffix: str, is_at_end: bool) -> bool:
    prefix_end = prefix[-CONTEXT_LENGTH:]
    if REJECTED_BEFORE.search(prefix_end):
        return False
    if is_at_end or _is_announced(prefix_end):
        return True
    claim = REASON_START.split(suffix)[0]
    is_item = not re.search(r"\w", prefix) and suffix.startswith(")") and not re.match(r"\)\W* is\b", suffix)
    return not REJECTION.search(claim) and bool(is_item or ENDORSEMENT.search(f"{prefix} X {suffix}"))


def _is_announced(before: str) -> bool:
    """Detect a phrase such as "the answer is" or "I pick". The word "option" alone announces nothing."""
    keyword = AFTER_KEYWORD.search(before)
    before = before[: keyword.start()] if keyword else before
    has_phrase = AFTER_ANSWER_PHRASE.search(before) and not AFTER_KEYWORD.search(before)
    is_announced = bool(has_phrase or IN_BOX.search(before))
    return is_announced and not (REJECTED_BEFORE.search(before) or LIST_INTRODUCTION.search(before))


def _find_clause_start(text: str, before: int) -> int:
    sentence = find_sentence_start(text, before)
    return max((clause.start() for clause in CLAUSE_START.finditer(text, sentence, before)), default=sentence)


def _is_list_continuation(preceding_text: str, label: str, question: Question) -> bool:
    item = LIST_ITEM.match(preceding_text.rstrip().rpartition("\n")[2])
    return item is not None and (item[1], label) in pairwise(question.labels)
