"""Offsets as files spell them, and the ways in which other programs count them."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, product

from ...errors import quote
from ...text.labels import MISSING
from ...text.mentions import cuts_a_word, spells
from ...text.notes import Notes
from ...text.spans import Span, trimmed
from .source import LineError

_UNITS: dict[str, Callable[[str], int]] = {
    "characters": len,
    "UTF-16 units": lambda character: 1 + (character > "\uffff"),
    "UTF-8 bytes": lambda character: len(character.encode(errors="replace")),
}
_LINE_BREAKS = {"": None, ", with a line break as one": 1, ", with a line break as two": 2}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in (*MISSING, "none")


def whole_number(line: int, name: str, cell: str) -> int | None:
    if is_missing(cell):
        return None
    try:
        number = float(re.sub(",(0{1,2})$", "", cell.strip()))  # not "1,000"
    except ValueError:
        number = math.nan
    if not number.is_integer():
        raise LineError(line, f"the {name} is {quote(cell.strip())}, expected a whole number")
    return int(number)


def span_from(line: int, start: str, end: str, aspect: str) -> Span | None:
    """A start alone is enough."""
    if (first := whole_number(line, "start offset", start)) is None:
        return None
    last = whole_number(line, "end offset", end)
    return first, first + len(aspect) if last is None else last


def span_in(line: int, cell: str) -> Span | None:
    """Both offsets in one cell, as in 8--13."""
    if is_missing(cell):
        return None
    if not (pair := re.fullmatch(r"\W*(\d{1,18})[^\w.]+(\d{1,18})\W*", cell)):
        raise LineError(line, f"the location is {quote(cell)}, expected offsets such as 8--13")
    return int(pair[1]), int(pair[2])


class Recounter:
    """Turns one file's offsets into indices of its texts' characters."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._habit = ""  # the last way of counting that alone fitted a row

    def recounted(
        self, line: int, text: str, spans: Sequence[Span], names: Sequence[str]
    ) -> Sequence[Span]:
        """A row's spans fit if each spells its name or, having a blank one, is whole words."""

        def fit(candidates: Sequence[Span]) -> bool:
            return all(
                trimmed(text, span) == span
                and (spells(text, span, name) if name.strip() else not cuts_a_word(text, span))
                for span, name in zip(candidates, names, strict=True)
            )

        is_plain = text.isascii() and "\n" not in text
        if is_plain or (all(map(str.strip, names)) and fit(spans)):
            return spans
        fitting = {way: found for way, found in _readings(text, spans) if fit(found)}
        way = next(iter(fitting), "characters")
        if len(set(fitting.values())) > 1:
            way = self._habit if self._habit in fitting else "characters"
            self._notes.add(f"offsets that fit several ways of counting, read as {way}", line)
        elif way != "characters":
            self._habit = way
            self._notes.repaired(f"offsets that counted {way}", line)
        return fitting.get(way, spans)


def _readings(text: str, spans: Sequence[Span]) -> Iterator[tuple[str, tuple[Span, ...]]]:
    offsets = [at for span in spans for at in span]
    for way, counted in _counts(text).items():
        indices = [bisect_right(counted, at) - 1 for at in offsets]
        if [counted[index] for index in indices] == offsets:
            yield way, tuple(zip(indices[::2], indices[1::2], strict=True))


@lru_cache(maxsize=1)  # a text's aspects come together
def _counts(text: str) -> dict[str, list[int]]:
    """For each way of counting, the offset that it gives each index."""
    counts, breaks = {}, _LINE_BREAKS.items() if "\n" in text else [("", None)]
    for (unit, width_of), (manner, break_width) in product(_UNITS.items(), breaks):
        widths = list(map(width_of, text))
        for found in re.finditer("\r?\n", text) if break_width else ():
            widths[found.start() : found.end()] = [break_width or 0, 0][: len(found[0])]
        counts[unit + manner] = [0, *accumulate(widths)]
    return counts
