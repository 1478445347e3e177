"""The one example type. Every command takes a model's examples from `prepared`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...text.cleaning import PlainText, plain_text, readable
from ...text.spans import Span

Task = Literal["term", "category", "opinion"]
Strategy = Literal["RevTgt", "RevNon", "AddDiff", "other"]
Prediction = dict[str, Any]  # a record of `aalstm predict --json`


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

    def readable(self) -> "Example":
        """Without markup, for an example that a caller gave. Only markup is an error."""
        text, aspect, span = readable(self.text, self.aspect, self.span)
        return replace(self, text=text, aspect=aspect, span=span)


@dataclass(frozen=True)
class Prepared:
    original: Example
    example: Example  # for the model; its text and aspect are blank if the aspect was left out
    plain: PlainText

    def restored(self, found: Prediction, shift: int = 0) -> Prediction:
        """A prediction for the part of `example` from `shift` on, in terms of the user's text."""

        def in_original(start: int, end: int) -> Span:
            return self.plain.in_original((start + shift, end + shift))

        found = found | {"text": self.original.text}
        if found["start"] is not None:
            start, end = in_original(found["start"], found["end"])
            found |= {"aspect": self.original.text[start:end], "start": start, "end": end}
        if found.get("opinions"):
            found["opinions"] = [list(in_original(*span)) for span in found["opinions"]]
        return found


def prepared(example: Example, ignored: tuple[re.Pattern[str], ...] = ()) -> Prepared:
    r"""The example without markup, escapes or what `ignored` matches, and with its spans moved.

    >>> given = Example(r"Hi.\nFish &amp; chips!", "Fish &amp; chips", (5, 21))
    >>> prepared(given).example.as_record()
    {'text': 'Hi.\nFish & chips!', 'aspect': 'Fish & chips', 'start': 4, 'end': 16}
    """
    # A file's parse is of the words as they are.
    plain = PlainText(example.text) if example.parse else plain_text(example.text, ignored)
    if plain.text == example.text:
        return Prepared(example, example, plain)
    text, aspect, span = plain.with_aspect(example.aspect, example.span) or ("", "", None)
    opinions = example.opinions and tuple(filter(None, map(plain.from_original, example.opinions)))
    moved = replace(example, text=text, aspect=aspect, span=span, opinions=opinions)
    return Prepared(example, moved, plain)
