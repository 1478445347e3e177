"""The tables of TOWE and ARTS-OE, which tag each word: `battery\\B life\\I is\\O`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ...errors import InputError, quote
from ...text.mentions import spells
from ...text.spans import Span
from .columns import key_of
from .example import Example
from .opinions import INSIDE, OUTSIDE, TAGS, runs
from .reading import Reading
from .source import LineError

_ID, _TEXT, _TARGET, _OPINIONS = "sid", "sentence", "targettags", "opinionwordstags"


def is_header(names: Sequence[str]) -> bool:
    return {_TEXT, _TARGET} <= set(map(key_of, names))


def examples(
    header: Sequence[str], rows: Iterable[tuple[int, list[str]]], reading: Reading
) -> Iterator[tuple[int, Example]]:
    if reading.options.labelled and reading.options.task != "opinion":
        raise InputError("has opinion tags, and no labels; it is for --task opinion")
    keys = list(map(key_of, header))
    found = (
        (line, _example(line, dict(zip(keys, cells, strict=False)), reading))
        for line, cells in rows
    )
    # ARTS-OE names the strategy only in the ids of the aspects that it changed.
    for _, group in groupby(found, key=lambda row: row[1].text):
        sentence = list(group)
        own = [reading.strategies.in_key(line, example.id) for line, example in sentence]
        shared = next(filter(None, own), None)
        for (line, example), strategy in zip(sentence, own, strict=True):
            yield line, replace(example, strategy=strategy or shared)


def _example(line: int, cells: dict[str, str], reading: Reading) -> Example:
    text, id = cells[_TEXT], cells.get(_ID)
    targets = _tagged_spans(line, text, cells[_TARGET], reading) if text.strip() else []
    if not targets:
        return Example(text, "")
    if len(targets) > 1:
        reading.notes.add("several mentions tagged as the aspect, so the first was taken", line)
    example = Example(text, text[slice(*targets[0])], targets[0], id=id)
    if _OPINIONS not in cells or not reading.options.reads_opinions:
        return example
    return replace(example, opinions=tuple(_tagged_spans(line, text, cells[_OPINIONS], reading)))


def _tagged_spans(line: int, text: str, cell: str, reading: Reading) -> list[Span]:
    words, items, tags = [word.span() for word in re.finditer(r"\S+", text)], cell.split(), []
    if len(items) != len(words):
        raise LineError(line, f"the sentence has {len(words)} words, and {len(items)} are tagged")
    misspelt = 0
    for item, span in zip(items, words, strict=True):
        word, _, tag = item.rpartition("\\")
        if not word or tag.upper() not in TAGS:
            raise LineError(line, f"expected a word with \\B, \\I or \\O, got {quote(item)}")
        misspelt += not spells(text, span, word)
        tags.append(TAGS.index(tag.upper()))
    if 2 * misspelt > len(words):
        raise LineError(line, "the tagged words are not the sentence's")
    if misspelt:
        reading.notes.add("tags matched by position, a word being spelt otherwise", line)
    if (OUTSIDE, INSIDE) in zip([OUTSIDE, *tags], tags, strict=False):
        reading.notes.add("ignored, \\I without a \\B before it", line)
    return [(words[first][0], words[last - 1][1]) for first, last in runs(tags)]
