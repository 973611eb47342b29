"""Cues: the spans in which a text refers to one of its question's options, by label or by position.

Every standalone label is a candidate, and the words on either side decide whether it refers to an option.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from .questions import Question

# The number of characters examined on each side of a label. The bound keeps the run time linear.
CONTEXT_LENGTH = 80


def _join_words(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


def _compile_suffix(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})\Z", re.IGNORECASE)


MARKUP = r"""[\s*_`"'\u201c\u201d\u2018$(\[{\\#>]{0,12}"""
KEYWORD = _join_words(
    "answer ans option choice statement alternative letter response selection verdict guess"
)
LINKING_WORD = _join_words(
    r"is was are be would must should will has to remains here then now number no\. clearly definitely"
    " probably therefore thus most likely obviously surely"
)
SELECTION_VERB = _join_words(
    r"go(?:ing|es)?\s(?:with|for) went\swith pick(?:s|ed|ing)? choos(?:e|es|ing) chose select(?:s|ed|ing)?"
    r" opt\sfor vote\sfor settle\son lock(?:ing)?\sin mark circle"
)
REJECTION_VERB = _join_words(
    r"rul(?:e|es|ed|ing)\sout eliminat\w+ reject\w* discard\w* exclud\w+ cross\s(?:out|off)"
)
# Words that can precede a label that is used as a noun. After a noun, a label is part of a name: "vitamin D".
FUNCTION_WORD = _join_words(
    r"is was be are it['\u2019]s that['\u2019]s and or but nor so that than with to for on of at in about"
    r" only not both either neither while whereas because since unlike like between if then thus hence"
    r" leaves? leaving makes? making means? think believe say favou?rs? supports? prefer towards? over why"
    r" therefore consider take check definitely clearly probably maybe perhaps although though except see"
    r" test try likes reconsider against by as number"
)
# Words that can follow the label A or a digit label, but cannot follow an article or a quantity.
VERB = _join_words(
    r"is isn['\u2019]t was would could can cannot can['\u2019]t must might should does"
    r" doesn['\u2019]t has and or nor because since as for it here fits seems looks sounds says states"
    " describes matches works fails wins makes gives names suggests explains claims involves mentions refers"
    r" only also then but with (?:best\s)?\w+s\s(?:the|an?|no|only|that|how|what|why)"
)
NAME_PREFIX = _join_words(
    r"vitamins? types? groups? points? plan class grade hepatitis influenza figure table diagram middle"
    r" degrees? sections? steps? phase stage level model side"
)
NAME_SUFFIX = _join_words(
    r"cells? vitamins? major minor sharp flat horizon battery batteries blood antigens? allele ring atoms?"
)
SYMBOLS = {
    "A": "amperes? amps? area adenine amplitude acceleration number",
    "B": "boron field",
    "C": "carbon celsius centigrade coulombs? cytosine capacitance light",
    "D": "density distance deuterium diameter",
    "E": "energy east field",
}

COMPOUND_PREFIX = _compile_suffix(r"\u00b0 ?|\w[/^+\u2011-]|\d[.,:]|[=\u00d7] ?|\b[A-Z]\.")
COMPOUND_SUFFIX = re.compile(r"[\u00b0%^]|[/-]\w|[.,:]\d|\.[A-Z]\.| ?[=+\u00d7] ?\w|\. coli")
AFTER_NUMBER = _compile_suffix(r"\d ?")
AFTER_NAME_PREFIX = _compile_suffix(rf"\b{NAME_PREFIX} \(?")
AFTER_KEYWORD = _compile_suffix(rf"\b{KEYWORD}s?{MARKUP}")
AFTER_ANSWER_PHRASE = _compile_suffix(
    rf"(?:\b{KEYWORD}s?|\bcorrect|\bpick)(?:[*_,]{{0,3}} {LINKING_WORD}){{0,4}}[\s*_]{{0,4}}"
    rf"(?:[:\uff1a=\u2013\u2014\u2192-]|->)?{MARKUP}|\b(?:{SELECTION_VERB}|{REJECTION_VERB}){MARKUP}"
)
IN_BOX = _compile_suffix(rf"(?:\\boxed\{{(?:\\\w+\{{)?|<{KEYWORD}>){MARKUP}")
AFTER_FUNCTION_WORD = _compile_suffix(rf"\b{FUNCTION_WORD} ")
AT_CLAUSE_START = _compile_suffix(r"(?:\A|\n|[.!?:;,\u2014\u2192]|\s[\u2013-]|=>|->)[\s*_\"\u201c-]*")
AT_LINE_START = _compile_suffix(rf"(?:\A|\n)[\s\u2022-]*{MARKUP}")
LIST_SEPARATOR = re.compile(r"[)*]{0,3}(?:,|,? (?:and|or|nor|to|through|&)) [(*]{0,3}")
BEFORE_NOUN = re.compile(rf" (?!{VERB}\b)[\w\u00b0]")
# A capital that is not a label, or one of these words, indicates that nearby capitals are symbols.
SYMBOLS_NEARBY = re.compile(
    r"(?<![\w\u00b0/'\u2019])[F-HJ-Z](?![\w-])|\b(?i:symbols?|vitamins?|variables?)\b"
)
JUDGMENT = re.compile(r" (?:is|looks|seems) (?:the |not )?(?:correct|right|best|wrong|incorrect|answer)\b")
DELIMITERS = {"(": ")", "[": "]", "*": "*", "_": "_", "`": "`", '"': '"', "\u201c": "\u201d", "'": "'"}
POSITION = re.compile(
    r"\bthe (first|second|third|fourth|fifth|last|1st|2nd|3rd|[45]th|final(?! answer| choice))"
    r"(?: two| three)?(?: (?:answer|option|choice|alternative|statement)s?\b"
    r"| one(?= is (?:the )?(?:correct|right|best|wrong)))"
    r"|\b(?:option|choice) (one|two|three|four|five)\b(?= is| was| would|[.,:]| \w+s\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cue:
    """The span of a label, or of an ordinal such as "third", in which case `label` is None."""

    start: int
    end: int
    label: str | None


def find_cues(text: str, question: Question) -> list[Cue]:
    cues = [Cue(*match.span(match.lastindex or 0), None) for match in POSITION.finditer(text)]
    previous_end, previous_is_cue = None, False
    for match in compile_label_pattern(question.labels, ignore_case=True).finditer(text):
        start, end = match.span()
        before, after = text[max(0, start - CONTEXT_LENGTH) : start], text[end : end + CONTEXT_LENGTH]
        if match[0].islower() and not _is_lower_case_cue(match[0], before, after):
            continue
        is_cue = _is_cue(match[0].upper(), before, after, question)
        # "Options B and D" are two cues, and "vitamins B and D" are none.
        if previous_end is not None and LIST_SEPARATOR.fullmatch(text, previous_end, start):
            is_cue = previous_is_cue and (is_cue or not BEFORE_NOUN.match(after) or match[0].isalpha())
        if is_cue:
            cues.append(Cue(start, end, match[0].upper()))
        previous_end, previous_is_cue = end, is_cue
    return sorted(cues, key=lambda cue: cue.start)


def compile_label_pattern(labels: list[str], *, ignore_case: bool = False) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_])[{''.join(labels)}](?![^\W_])", re.IGNORECASE if ignore_case else 0)


def compile_option_pattern(option: str) -> re.Pattern[str]:
    """Match the words of `option` in order, ignoring case, punctuation and a leading article."""
    return _compile_words_pattern(re.sub(r"(?i)\A(?:an?|the) (?=\w)", "", option))


def find_option_end(text: str, option: str) -> int | None:
    """Return the index at which `option` ends in `text`, or None unless `text` begins with it."""
    match = compile_option_pattern(option).search(text, 0, len(option) + CONTEXT_LENGTH)
    is_at_start = match and re.fullmatch(r"(?i)\W*(?:(?:an?|the) )?", text[: match.start()])
    return match.end() if match and is_at_start else None


@lru_cache(maxsize=1 << 14)
def _compile_words_pattern(option: str) -> re.Pattern[str]:
    words = r"\W{1,4}".join(re.findall(r"\w+", option)) or re.escape(option)
    # An option that is a single capital must not match the article.
    return re.compile(rf"(?<!\w)(?<!\d\.){words}(?!\w|\.\d)", re.IGNORECASE if len(option) > 1 else 0)


def _is_lower_case_cue(letter: str, before: str, after: str) -> bool:
    if before.endswith(" (") and after.startswith(")"):
        return True
    is_article = letter == "a" and re.match(r"\W{0,2} \W?\w", after)
    return bool(AFTER_ANSWER_PHRASE.search(before)) and not is_article


def _is_cue(label: str, before: str, after: str, question: Question) -> bool:
    if IN_BOX.search(before):
        return True
    if COMPOUND_SUFFIX.match(after) or _is_part_of_name(label, before, question):
        return False
    restates_option = find_option_end(after, question.get_option(label)) is not None
    # In "A magnet" and "2 metres", the label is an article or a quantity.
    is_determiner = (label == "A" or label.isdigit()) and bool(BEFORE_NOUN.match(after))
    if AFTER_ANSWER_PHRASE.search(before):
        starts_clause = label.isdigit() or AT_CLAUSE_START.search(before)
        follows_keyword = AFTER_KEYWORD.search(before) and "\n" not in before[-3:]
        return bool(restates_option or follows_keyword or not (is_determiner and starts_clause))
    if COMPOUND_PREFIX.search(before):
        return False
    is_alone = AT_LINE_START.search(before) and re.match(r"[\W_]*\Z|[).*]*\n", after)
    if label.isdigit():
        return bool(is_alone or _is_digit_cue(label, before, after, restates_option))
    if AFTER_NUMBER.search(before):
        return False
    if is_alone or after.startswith(")") or DELIMITERS.get(before[-1:]) == after[:1] != "":
        return True
    sentence = re.split(r"[.!?\n]", before)[-1] + re.split(r"[.!?\n]", after)[0]
    is_in_question = compile_label_pattern([label]).search(_get_question_text(question))
    if is_in_question or SYMBOLS_NEARBY.search(sentence) or re.match(rf" {NAME_SUFFIX}\b", after):
        return bool((restates_option and not is_determiner) or JUDGMENT.match(after))
    return bool(not is_determiner if AT_CLAUSE_START.search(before) else AFTER_FUNCTION_WORD.search(before))


def _is_digit_cue(label: str, before: str, after: str, restates_option: bool) -> bool:
    """Digits are also quantities and step numbers, so a digit needs more evidence than a letter."""
    if restates_option and after[:1] in ").:":
        return True
    if re.search(r"(?<!\w)\(\Z", before) and after.startswith(")"):
        is_step_number = f"({int(label) - 1})" in before or f"({int(label) + 1})" in after
        return not (is_step_number and re.match(rf"\) (?!{VERB}\b)\w", after))
    return bool(
        JUDGMENT.match(after) and (AT_CLAUSE_START.search(before) or AFTER_FUNCTION_WORD.search(before))
    )


def _is_part_of_name(label: str, before: str, question: Question) -> bool:
    """Detect a name such as "vitamin D", "amperes (A)", or a "Plant B" that the question mentions."""
    if AFTER_NAME_PREFIX.search(before):
        return True
    if label in SYMBOLS and re.search(rf"(?i)\b{_join_words(SYMBOLS[label])} \(\Z", before):
        option = question.get_option(label)
        return not compile_option_pattern(option).search(before[-len(option) - 2 :])
    noun = re.search(rf"(?i)\b(?!{FUNCTION_WORD} )([a-z]+?)s? (\(?)\Z", before)
    name_pattern = noun and rf"\b(?i:{noun[1]})s? {re.escape(noun[2])}(?:\w(?:,|,? and|,? or) )*{label}\b"
    return bool(name_pattern and re.search(name_pattern, _get_question_text(question)))


def _get_question_text(question: Question) -> str:
    """Return the question and its options, without the article "A" at the start of a sentence."""
    text = "\n".join([question.question, *question.options])
    return re.sub(r"(?:^|(?<=[.?!:] ))A (?=\w)", "", text, flags=re.MULTILINE)
