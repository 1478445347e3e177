"""The one example type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import InputError

Span = tuple[int, int]  # character offsets, the end exclusive
Task = Literal["term", "category", "opinion"]
Strategy = Literal["RevTgt", "RevNon", "AddDiff", "other"]
Prediction = dict[str, Any]  # a record of `aalstm predict --json`

LONGEST_TEXT = 100_000  # characters
LONGEST_NAME = 1_000  # of an aspect or a label
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Parse:
    """A dependency tree, with an entry for each word."""

    words: tuple[Span, ...]
    heads: tuple[int, ...]  # -1 for a root
    relations: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    text: str
    aspect: str  # blank for a text in which aspects are yet to be found
    span: Span | None = None  # spells `aspect`; None for a category, or a term not in the text
    label: str | None = None
    id: str | None = None  # the user's own name for the row
    parse: Parse | None = None
    opinions: tuple[Span, ...] | None = None  # None if the file does not give them
    strategy: Strategy | None = None  # by which a robustness set made it from its source
    ordinal: int | None = field(default=None, compare=False)  # which mention, if there is no span
    cells: Mapping[str, Any] | None = None  # its whole row, if that was asked for
    categories: tuple[str, ...] = ()  # all of its text's, for a finder to learn

    def as_record(self) -> dict[str, str | int | None]:
        start, end = self.span or (None, None)
        return {"text": self.text, "aspect": self.aspect or None, "start": start, "end": end}


def check_text(text: str, name: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"the {name} is a {type(text).__name__}, expected a string")
    if len(text) > (limit := LONGEST_TEXT if name == "text" else LONGEST_NAME):
        raise InputError(f"the {name} has {len(text):,} characters; the limit is {limit:,}")
    if not text.strip():
        raise InputError(f"the {name} is empty")
    if SURROGATE.search(text):
        raise InputError(f"the {name} holds half of a surrogate pair, which is not a character")


def overlap(one: Span, other: Span) -> bool:
    return max(one[0], other[0]) < min(one[1], other[1])


def trimmed(text: str, span: Span) -> Span | None:
    """The span without its outer spaces, or None if it marks no characters of the text."""
    start, end = span
    marked = text[start:end]
    if not (0 <= start < end <= len(text) and marked.strip()):
        return None
    return end - len(marked.lstrip()), start + len(marked.rstrip())
