"""The one example type, and how its aspect is found in its text."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from ..errors import InputError

Span = tuple[int, int]  # character offsets, the end exclusive
Task = Literal["term", "category", "opinion"]
Strategy = Literal["RevTgt", "RevNon", "AddDiff"]

LONGEST_TEXT = 100_000  # characters
LONGEST_NAME = 1_000  # of an aspect or a label


@dataclass(frozen=True)
class Parse:
    """A dependency tree, with an entry for each word."""

    words: tuple[Span, ...]
    heads: tuple[int, ...]  # -1 for a root
    relations: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    text: str
    aspect: str
    span: Span | None = None  # spells `aspect`; None for a category, or a term not in the text
    label: str | None = None
    id: str | None = None  # the user's own name for the row
    parse: Parse | None = None
    opinions: tuple[Span, ...] | None = None  # None if the file does not give them
    strategy: Strategy | None = None  # by which a robustness set made it from its source

    def as_record(self) -> dict[str, str | int | None]:
        start, end = self.span or (None, None)
        return {"text": self.text, "aspect": self.aspect, "start": start, "end": end}


def check_text(text: str, name: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"the {name} is a {type(text).__name__}, expected a string")
    if len(text) > (limit := LONGEST_TEXT if name == "text" else LONGEST_NAME):
        raise InputError(f"the {name} has {len(text):,} characters; the limit is {limit:,}")
    if not text.strip():
        raise InputError(f"the {name} is empty")
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"the {name} holds half of a surrogate pair, which is not a character")


def best_mentions(text: str, aspect: str) -> list[Span]:
    """Where the text has the aspect, whatever its case, its spacing and how accents are encoded.

    Whole words are preferred, so that "tea" is not found in "steak".
    """
    forms = [aspect, unicodedata.normalize("NFC", aspect), unicodedata.normalize("NFD", aspect)]
    patterns = (r"\s+".join(map(re.escape, form.split())) for form in dict.fromkeys(forms))
    spans = [match.span() for match in re.finditer("|".join(patterns), text, re.IGNORECASE)]
    whole = [
        (start, end)
        for start, end in spans
        if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
    ]
    return whole or spans


def overlap(one: Span, other: Span) -> bool:
    return max(one[0], other[0]) < min(one[1], other[1])


def trimmed(text: str, span: Span) -> Span | None:
    """The span without its outer spaces, or None if it marks no characters of the text."""
    start, end = span
    marked = text[start:end]
    if not (0 <= start < end <= len(text) and marked.strip()):
        return None
    return end - len(marked.lstrip()), start + len(marked.rstrip())


def spells(text: str, span: Span, aspect: str) -> bool:
    return text[slice(*span)].lower().split() == aspect.lower().split()
