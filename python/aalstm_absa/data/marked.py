"""Formats that mark the aspect inside the sentence: three-line `$T$` records, and `[B-ASP]`."""

import re
from collections.abc import Iterator

from ..errors import quote
from .example import LONGEST_TEXT, Example
from .reading import Reading
from .source import Line, LineError, filled_lines

PLACEHOLDER = re.compile(r"\$T\$", re.IGNORECASE)
TAG = re.compile(r"\[([BE])-ASP\]", re.IGNORECASE)

_LABELS = re.compile(r"\$LABEL\$", re.IGNORECASE)
_POLARITIES = {-1: "negative", 0: "neutral", 1: "positive"}
_BRACKETS = {"lrb": "(", "rrb": ")", "lsb": "[", "rsb": "]", "lcb": "{", "rcb": "}"}
_BRACKET = re.compile(f"-({'|'.join(_BRACKETS)})-", re.IGNORECASE | re.ASCII)


def read_three_line(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    lines = filled_lines(stream)
    for number, sentence in lines:
        if not PLACEHOLDER.search(sentence):
            raise LineError(number, f"expected a sentence with $T$, got {quote(sentence)}")
        (_, aspect), (label_number, label) = next(lines, (0, "")), next(lines, (0, ""))
        if not label or PLACEHOLDER.search(aspect) or PLACEHOLDER.search(label):
            raise LineError(number, "this sentence is not followed by an aspect and a label")
        sentence, aspect = _with_brackets(number, f"{sentence}\n{aspect}", reading).split("\n")
        parts = PLACEHOLDER.split(sentence)
        if (len(parts) - 1) * len(aspect) > LONGEST_TEXT:
            raise LineError(number, f"the text is over the limit of {LONGEST_TEXT:,} characters")
        if len(parts) > 2:
            reading.notes.add("several $T$, so all were filled and the first is marked", number)
        span = len(parts[0]), len(parts[0]) + len(aspect)
        yield number, Example(aspect.join(parts), aspect, span, _polarity(label_number, label))


def read_tagged(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    for number, line in filled_lines(stream):
        sentence, *rest = _LABELS.split(_with_brackets(number, line, reading), maxsplit=1)
        parts = TAG.split(sentence.rstrip())  # text, "B", aspect, "E", text, ...
        tags, texts = "".join(parts[1::2]).upper(), parts[::2]
        count = len(tags) // 2
        if not tags or tags != "BE" * count:
            raise LineError(number, "expected each aspect between [B-ASP] and [E-ASP]")
        labels = rest[0].split(",") if rest else [""] * count
        if len(labels) != count:
            raise LineError(number, f"has {count} aspects, but {len(labels)} labels")
        text, end = "".join(texts), 0
        for before, aspect, label in zip(texts[::2], texts[1::2], labels, strict=False):
            start, end = end + len(before), end + len(before) + len(aspect)
            yield number, Example(text, aspect, (start, end), _polarity(number, label))


def _with_brackets(line: int, text: str, reading: Reading) -> str:
    text, count = _BRACKET.subn(lambda match: _BRACKETS[match[1].lower()], text)
    if count:
        reading.notes.add("repaired, -LRB- and its kin written as brackets", line)
    return text


def _polarity(line: int, label: str) -> str:
    try:
        number = float(label.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return label
    if number not in _POLARITIES:
        raise LineError(line, f"the label is {quote(label)}, expected -1, 0, 1 or a word")
    return _POLARITIES[int(number)]
