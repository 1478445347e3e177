"""Formats that mark the aspect inside the sentence: three-line `$T$` records, and `[B-ASP]`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from ...errors import quote
from ...text.labels import label_name
from ...text.mentions import folded
from ...text.spans import LONGEST_TEXT
from .example import Example
from .labels import CONFLICT
from .reading import Reading
from .source import Line, LineError, filled_lines

PLACEHOLDER = re.compile(r"\$T\$", re.IGNORECASE)
TAG = re.compile(r"\[([BE])-ASP\]", re.IGNORECASE)

_LABELS = re.compile(r"\$LABEL\$", re.IGNORECASE)
_POLARITIES = {"-1": "negative", "0": "neutral", "1": "positive"}
_BRACKETS = {"lrb": "(", "rrb": ")", "lsb": "[", "rsb": "]", "lcb": "{", "rcb": "}"}
_BRACKET = re.compile(f"-({'|'.join(_BRACKETS)})-", re.IGNORECASE | re.ASCII)


def read_three_line(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    return _with_polarities(_three_line(stream, reading), reading)


def read_tagged(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    return _with_polarities(_tagged(stream, reading), reading)


def _three_line(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    lines, known_labels = filled_lines(stream), {*_POLARITIES, *_POLARITIES.values(), CONFLICT}
    record: list[Line] = []
    while record := record + list(islice(lines, 3 - len(record))):
        (number, sentence), (_, aspect), (label_number, label) = [*record, (0, ""), (0, "")][:3]
        is_whole = label and not (PLACEHOLDER.search(aspect) or PLACEHOLDER.search(label))
        if not (is_whole and (PLACEHOLDER.search(sentence) or label_name(label) in known_labels)):
            reading.notes.dropped("line of a record that lacks one of its three", number)
            del record[0]
            continue
        record.clear()
        if len(known_labels) < 100:
            known_labels.add(label_name(label))
        sentence, aspect = _with_brackets(number, f"{sentence}\n{aspect}", reading).split("\n")
        parts = PLACEHOLDER.split(sentence)
        if (len(parts) - 1) * len(aspect) > LONGEST_TEXT:
            raise LineError(number, f"the text is over the limit of {LONGEST_TEXT:,} characters")
        if len(parts) > 2:
            reading.notes.add("several $T$, so all were filled and the first is marked", number)
        if len(parts) == 1:
            reading.notes.add("no $T$, so the aspect was searched for", number)
        span = (len(parts[0]), len(parts[0]) + len(aspect)) if len(parts) > 1 else None
        yield (
            number,
            Example(aspect.join(parts), aspect, span, _label(label_number, label, reading)),
        )


def _tagged(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    for number, line in filled_lines(stream):
        sentence, *rest = _LABELS.split(_with_brackets(number, line, reading), maxsplit=1)
        parts = TAG.split(sentence.rstrip())  # text, "B", aspect, "E", text, ...
        tags, texts = "".join(parts[1::2]).upper(), parts[::2]
        aspects = texts[1::2]
        if not tags or tags != "BE" * len(aspects):
            reading.notes.dropped("no aspect between [B-ASP] and [E-ASP]", number)
            continue
        labels = rest[0].split(",") if rest else [""] * len(aspects)
        if len(labels) == 1 < len(aspects) and len(set(map(folded, aspects))) == 1:
            reading.notes.add(
                "one label for an aspect marked twice, so the first was taken", number
            )
        elif len(labels) != len(aspects):
            if "label" not in reading.options.ignored:
                reading.notes.dropped("not one label for each aspect", number)
                continue
            labels = [""] * len(aspects)
        text, end = "".join(texts), 0
        for before, aspect, label in zip(texts[::2], aspects, labels, strict=False):
            start, end = end + len(before), end + len(before) + len(aspect)
            yield number, Example(text, aspect, (start, end), _label(number, label, reading))


def _with_brackets(line: int, text: str, reading: Reading) -> str:
    text, count = _BRACKET.subn(lambda match: _BRACKETS[match[1].lower()], text)
    if count:
        reading.notes.repaired("-LRB- and its kin written as brackets", line)
    return text


def _label(line: int, label: str, reading: Reading) -> str:
    """Another number means another scale, on which 0 and 1 would be misread too."""
    name = "" if "label" in reading.options.ignored else label_name(label)
    if re.fullmatch(r"-?[\d.]+", name) and name not in _POLARITIES:
        raise LineError(line, f"the label is {quote(label)}, expected -1, 0, 1 or a word")
    return name


def _with_polarities(
    rows: Iterator[tuple[int, Example]], reading: Reading
) -> Iterator[tuple[int, Example]]:
    """0 is neutral beside a negative label. Rows wait, from the first 0, until one is seen."""
    waiting: list[tuple[int, Example]] = []
    names = _POLARITIES
    for line, example in rows:
        waiting.append((line, example))
        if example.label in ("-1", "negative"):
            break
        if waiting[0][1].label != "0":
            yield _named(waiting.pop(), names)
    else:
        if waiting and not reading.options.zero_label:
            cause = "no label is -1, so 0 may be negative or neutral"
            advice = "give --zero-label negative, or --zero-label neutral"
            raise LineError(waiting[0][0], f"{cause}; {advice}")
        names = names | {"0": reading.options.zero_label or ""}
    yield from (_named(row, names) for row in chain(waiting, rows))


def _named(row: tuple[int, Example], names: dict[str, str]) -> tuple[int, Example]:
    line, example = row
    return line, replace(example, label=names.get(example.label or "", example.label))
