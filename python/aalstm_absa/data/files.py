"""Reads a file of examples in any of the formats, as a stream or whole."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .detect import raw_examples
from .example import Example
from .reading import CONFLICT, Notes, Reading, ReadOptions
from .source import pieces


@dataclass(frozen=True)
class Dataset:
    path: Path
    examples: list[Example]
    aspect_counts: Counter[str]  # by text, with those in conflict, as in Xing and Tsang's Table 4
    notes: Notes


def stream(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Example]:
    return _wanted(path, _checked(path, options, notes), options, notes)


def read(path: Path, options: ReadOptions) -> Dataset:
    notes = Notes()
    everything = list(_checked(path, options, notes))
    distinct = {(example.text, example.aspect, example.span) for _, example in everything}
    counts = Counter(text for text, *_ in distinct)
    return Dataset(path, list(_wanted(path, iter(everything), options, notes)), counts, notes)


def _checked(path: Path, options: ReadOptions, notes: Notes) -> Iterator[tuple[int, Example]]:
    reading = Reading(options, notes)
    try:
        for line, raw in raw_examples(pieces(path, options.encoding), reading):
            if example := reading.checked(line, raw):
                yield line, example
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _wanted(
    path: Path, examples: Iterator[tuple[int, Example]], options: ReadOptions, notes: Notes
) -> Iterator[Example]:
    empty = True
    for line, example in examples:
        if example.label == CONFLICT and not options.keep_conflict:
            notes.add("dropped, labelled conflict", line)
        else:
            empty = False
            yield example
    if empty:
        raise InputError("; ".join([f"{path}: holds no examples", *notes]))
