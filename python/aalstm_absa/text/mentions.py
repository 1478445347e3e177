"""Where a text mentions a term: the one search behind every reader, and behind Python's calls."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache

import regex

from .cleaning import PlainText, plain_text, without_markup
from .notes import Notes
from .spans import Span

# Whether markup is searched as if it were words. Only the migration of checkpoints sets it.
IS_LITERAL = ContextVar("is_literal", default=False)
NO_SUCH_MENTION = "ordinal ignored, since the text has no such mention"

# Scripts written without spaces, where each character stands for a word.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"

# Korean has spaces, but joins particles to its nouns. "n't" is a word of its own.
_LETTER = rf"[\p{{L}}--{UNSPACED}--\p{{Hangul}}--[\u02bc\u30fc]]"
_INSIDE_A_WORD = regex.compile(
    rf"(?<={_LETTER}[\p{{M}}\xad]*)(?![nN]['\u2019][tT]\b)\xad?{_LETTER}"
    rf"|(?<={_LETTER}\p{{M}}*)\p{{M}}|(?<=\d)\d",
    regex.VERSION1,
)
_CHARACTER = regex.compile(r"\X")
_ALIKE = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufe0f\ufeff", "")
    | {"\u0131": "i"}
)


def mentions(text: str, term: str) -> list[Span]:
    """As whole words, whatever the markup, case, spacing, quotes, dashes and normal form."""
    if not (words := folded(term).split()):
        return []
    pattern, plain = re.compile(r"\s+".join(map(re.escape, words))), _searched(text)
    (searched, origins), found, at = _with_origins(plain.text), [], 0
    while match := pattern.search(searched, at):
        span, at = (origins[match.start()], origins[match.end()]), match.start() + 1
        if min(span) >= 0 and not _cuts_a_word(plain.text, span):
            found.append(plain.in_original(span))
            at = match.end()
    return found


def locate(
    text: str,
    term: str,
    notes: Notes,
    line: int | None = None,
    *,
    near: int | None = None,
    ordinal: int | None = None,
    uses: Callable[[Span], int] = lambda _: 0,
) -> Span | None:
    """The mention nearest to an offset, or the one with an ordinal, or else the least used."""
    found = mentions(text, term) or plurals(text, term, notes, line)
    if not found:
        notes.add("kept without a position, aspect not in the text", line)
        return None
    if near is not None:
        notes.repaired("offsets moved to the aspect's nearest mention", line)
        return min(found, key=lambda span: abs(span[0] - near))
    if ordinal is not None:
        # SetFit counts every occurrence of the very string, inside other words too.
        literal = [match.start() for match in re.finditer(f"(?={re.escape(term)})", text)]
        starts = dict(found)
        if 0 <= ordinal < len(literal) and literal[ordinal] in starts:
            return literal[ordinal], starts[literal[ordinal]]
        if 0 <= ordinal < len(found):
            return found[ordinal]
        notes.add(NO_SUCH_MENTION, line)
    span = min(found, key=uses)
    if len(found) > 1:
        which = "first" if span == found[0] else "next"
        notes.add(f"no offsets, so the {which} of several mentions was taken", line, kind="default")
    return span


def plural_forms(term: str) -> list[str]:
    """What an English term's plural may be, folded."""
    term = folded(term)
    if term.endswith(("s", "x", "z", "ch", "sh", "o")):
        return [term + "es", term + "s"][: 2 - term.endswith("s")]
    return [term[:-1] + "ies", term + "s"] if re.search("[^aeiou]y$", term) else [term + "s"]


def plurals(text: str, term: str, notes: Notes, line: int | None = None) -> list[Span]:
    if found := sorted(span for form in plural_forms(term) for span in mentions(text, form)):
        notes.repaired("aspect found in the plural", line)
    return found


def spells(text: str, span: Span, term: str) -> bool:
    return folded(text[slice(*span)]) == folded(term)


def folded(term: str) -> str:
    """What all spellings of a term have in common."""
    return " ".join(_fold(term if IS_LITERAL.get() else without_markup(term)).split())


def cuts_a_word(text: str, span: Span) -> bool:
    plain = _searched(text)
    return _cuts_a_word(plain.text, plain.from_original(span) or (0, 0))


def _searched(text: str) -> PlainText:
    return PlainText(text) if IS_LITERAL.get() else plain_text(text)


def _cuts_a_word(text: str, span: Span) -> bool:
    return any(_INSIDE_A_WORD.match(text, at) for at in span)


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower().replace("`", "'")
    plain = unicodedata.normalize("NFKD", text.translate(_ALIKE)).casefold()
    return plain.translate(_ALIKE).replace("i\N{COMBINING DOT ABOVE}", "i")


@lru_cache(maxsize=4)  # a text's aspects come together
def _with_origins(text: str) -> tuple[str, Sequence[int]]:
    """The folded text, and where each of its offsets is in the text: -1 inside a character."""
    if text.isascii():
        return _fold(text), range(len(text) + 1)
    parts, origins = [], []
    for character in _CHARACTER.finditer(text):
        if part := _fold(character[0]):
            parts.append(part)
            origins += [character.start(), *[-1] * (len(part) - 1)]
    return "".join(parts), [*origins, len(text)]
