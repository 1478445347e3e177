"""What all readers share: the options, the tally of changes, and the checks on each example."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ..errors import InputError, quote
from .example import Example, Span, Task, best_mentions, check_text, spells, trimmed
from .source import LineError

Role = Literal[
    "text", "aspect", "label", "start", "end", "id", "opinion", "opinion_words", "strategy"
]

CONFLICT = "conflict"
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")  # not "none", which some sets use as a label


@dataclass(frozen=True)
class ReadOptions:
    task: Task = "term"
    labelled: bool = True  # whether an example needs its label, or for that task its opinions
    keep_conflict: bool = False
    encoding: str | None = None
    columns: Mapping[Role, str] = field(default_factory=dict)
    row_wise: bool = False  # whether rows that give one aspect's opinions are left apart
    skip_opinions: bool = False  # as prediction does, so that a fault in them stops nothing

    @property
    def reads_opinions(self) -> bool:
        return self.task == "opinion" and not self.skip_opinions


class Notes:
    """Counts what was dropped or repaired."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first_lines: dict[str, int | None] = {}

    def add(self, what: str, line: int | None = None) -> None:
        self.counts[what] += 1
        self._first_lines.setdefault(what, line)

    def __iter__(self) -> Iterator[str]:
        for what, count in self.counts.items():
            line = self._first_lines[what]
            yield f"{what}: {count:,}" + (f" (first at line {line})" if line else "")


class Reading:
    """One pass over one file."""

    def __init__(self, options: ReadOptions, notes: Notes) -> None:
        self.options, self.notes = options, notes
        self.merges_rows = options.reads_opinions and not options.row_wise

    def checked(self, line: int, raw: Example) -> Example | None:
        """The example with a tidy label and a span that spells its aspect, or None if unusable."""
        label = label_name(raw.label or "")
        needed = {"text": raw.text, "aspect": raw.aspect}
        if self.options.labelled and self.options.task != "opinion":
            needed["label"] = label
        for name, value in needed.items():
            if not value.strip():
                self.notes.add(f"dropped, no {name}", line)
                return None
            try:
                check_text(value, name)
            except InputError as error:
                raise LineError(line, error) from None
        if self.options.labelled and self.options.task == "opinion" and raw.opinions is None:
            raise LineError(line, "gives no opinions; TOWE's tags or an opinions column are needed")
        span = self._span(line, raw) if self.options.task != "category" else None
        aspect = raw.text[slice(*span)] if span else raw.aspect.strip()
        return replace(raw, aspect=aspect, span=span, label=label or None)

    def _span(self, line: int, raw: Example) -> Span | None:
        text, aspect, given = raw.text, raw.aspect.strip(), raw.span
        if given and (span := trimmed(text, given)) and spells(text, span, aspect):
            if text[slice(*span)] != aspect:
                self.notes.add("repaired, aspect's case or spacing taken from the text", line)
            return span
        found = best_mentions(text, aspect)
        if not found:
            self.notes.add("kept without a position, aspect not in the text", line)
            return None
        if given:
            self.notes.add("repaired, offsets moved to the aspect's nearest mention", line)
            start = without_returns(text, given)[0]
            return min(found, key=lambda span: abs(span[0] - start))
        if len(found) > 1:
            self.notes.add("no offsets, so the first of several mentions was taken", line)
        return found[0]


def without_returns(text: str, span: Span) -> Span:
    """Offsets that counted each line break as CR and LF, in the text as it was read."""
    counted = text.replace("\n", "\r\n")
    start, end = (at - counted.count("\n", 0, max(at, 0)) for at in span)
    return start, end


def is_missing(cell: str) -> bool:
    return cell.lower() in (*_MISSING, "none")


def label_name(label: str) -> str:
    """Lower case, and with a whole number as it was before a spreadsheet made it "1.0"."""
    label = " ".join(unicodedata.normalize("NFKC", label).lower().split())
    number = re.fullmatch(r"\+?(-?\d+)(?:[.,]0+)?", label.replace("\N{MINUS SIGN}", "-"))
    return number[1] if number else "" if label in _MISSING else label


def offsets(line: int, start: str, end: str, aspect: str) -> Span | None:
    """Offsets as a file spells them. A start alone is enough."""
    numbers = []
    for name, value in (("start", start.strip()), ("end", end.strip())):
        if is_missing(value):
            break
        try:
            number = float(re.sub(",(0{1,2})$", "", value))  # not "1,000"
        except ValueError:
            number = math.nan
        if not number.is_integer():
            raise LineError(line, f"the {name} offset is {quote(value)}, expected a whole number")
        numbers.append(int(number))
    if not numbers:
        return None
    return numbers[0], numbers[1] if len(numbers) == 2 else numbers[0] + len(aspect)
