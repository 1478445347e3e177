"""Turns one English opinion into its opposite."""

import random
import re

from ...text.spans import Span, overlap
from .edits import Edit
from .wordnet import Lexicon

_DEGREE = (
    "very|really|so|too|quite|pretty|super|extremely|incredibly|rather|absolutely|fairly|totally"
    "|completely|relatively|slightly|somewhat|bit|much|huge|big|major"
)
_SUBJECTS = ("i", "we", "you", "they", "he", "she", "it", "that", "which")
_REACH = 60  # characters before an opinion in which its modifiers are looked for

_NEGATION = re.compile(
    r"\b(?P<stem>\w+?) ?n['\u2019]t\b(?=\s)"
    r"|\b(?P<typed>do|does|did|is|was|are|were|wo|ca|could|would)nt\b(?=\s)"
    r"|\b(?P<joined>can)not\b(?=\s)"
    r"|\b(?:not|never|no)\s+(?=\w)",
    re.IGNORECASE,
)
_NEGATIVE = re.compile(
    r"\b(?:not|cannot|never|no|nor|without|hardly)\b|n['\u2019]t\b", re.IGNORECASE
)
_BREAK = re.compile(r"[,;:.!?()]|\b(?:and|but|because)\b", re.IGNORECASE)
_FULL_FORMS = {"ca": "can", "wo": "will", "ai": "is", "sha": "shall"}
# What may stand between a negation and its opinion: "not a very good".
_BRIDGE = re.compile(rf"\s*(?:(?:an?|the|be|that|as|{_DEGREE})\s+)*", re.IGNORECASE)
_LEAD = re.compile(rf"(?:\b(an?)\s+)?((?:\b(?:{_DEGREE})\s+)*)\Z", re.IGNORECASE)


def reversal(
    text: str, opinion: Span, aspect: Span, lexicon: Lexicon, generator: random.Random
) -> tuple[Edit, int] | None:
    """One edit, and how many of its first characters are not part of the new opinion.

    A negation is removed if there is one. Otherwise an antonym is used, or else a negation added.
    There is none if a negation governs more than this opinion, since the label would be a guess.
    """
    start, end = opinion
    clause_before = _BREAK.split(text[max(0, start - _REACH) : start])[-1]
    clause_after = _BREAK.split(text[end : end + _REACH])[0]
    if found := _without_negation(text, opinion):
        return None if re.search(r"\bn?or\b", clause_after, re.IGNORECASE) else found
    if _NEGATIVE.search(clause_before):
        return None
    words, lead = text[start:end], _LEAD.search(text, max(0, start - _REACH), start)
    assert lead, "it matches the empty string"
    before = text[max(0, lead.start() - _REACH) : lead.start()].rstrip()
    article, degree = lead[1], lead[2]

    first, space, rest = words.partition(" ")
    follows_aspect = 0 <= lead.start() - aspect[1] <= 1
    follows_pronoun = before.lower().rpartition(" ")[2] in _SUBJECTS
    verb = lexicon.as_verb(first.lower(), may_be_noun=not follows_pronoun)  # "battery issues"
    if verb and not article and (follows_pronoun or follows_aspect):
        return Edit((lead.start(), end), f"{verb[0]} not {degree}{verb[1]}{space}{rest}"), 0

    if antonyms := lexicon.antonyms.get(words.lower()):
        antonym = _cased(generator.choice(antonyms), words)
        if not article or degree:
            return Edit(opinion, antonym), 0
        agreeing = _cased("an " if antonym[0].lower() in "aeiou" else "a ", article[0] + "n")
        return Edit((lead.start(), end), agreeing + antonym), len(agreeing)

    # "not" goes before "a very", unless that is the aspect's own.
    begin = start if overlap((lead.start(), start), aspect) else lead.start()
    old = text[begin:end]
    return Edit((begin, end), _cased("not ", old) + (old.lower() if old.istitle() else old)), 0


def _without_negation(text: str, opinion: Span) -> tuple[Edit, int] | None:
    start, end = opinion
    for negation in _NEGATION.finditer(text, max(0, start - _REACH), end):
        if negation.end() < start and not _BRIDGE.fullmatch(text, negation.end(), start):
            continue
        begin, stem = min(start, negation.start()), negation[negation.lastgroup or 0]
        if negation.lastgroup:  # "isn't" leaves "is"
            kept = _cased(_FULL_FORMS[stem.lower()], stem) if stem.lower() in _FULL_FORMS else stem
        else:
            kept = ""
        after = text[negation.end() : end]
        if negation.start() > start:  # inside the opinion, which keeps its first words
            return Edit(opinion, text[start : negation.start()] + kept + after), 0
        remainder = text[max(start, negation.end()) : end].lstrip()
        if remainder:
            replacement = _cased(kept + after, text[begin:end]) if not kept else kept + after
            return Edit((begin, end), replacement), len(replacement) - len(remainder)
    return None


def _cased(words: str, model: str) -> str:
    """With a capital if the model has one. The length stays, as it would not for "ß"."""
    if not words.isascii() or not model[0].isupper():
        return words
    return words.upper() if model.isupper() and len(model) > 1 else words[0].upper() + words[1:]
