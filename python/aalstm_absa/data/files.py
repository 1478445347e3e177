"""Reads a file of examples in any of the formats, as a stream or whole."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from ..errors import InputError
from .detect import raw_examples
from .example import Example
from .opinions import MOST_OPINIONS
from .reading import CONFLICT, Notes, Reading, ReadOptions
from .source import pieces


@dataclass(frozen=True)
class Dataset:
    path: Path
    examples: list[Example]
    aspect_counts: Counter[str]  # by text, with those in conflict, as in Xing and Tsang's Table 4
    notes: Notes


def stream(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Example]:
    return _wanted(path, _checked(path, Reading(options, notes)), options, notes)


def read(path: Path, options: ReadOptions) -> Dataset:
    notes = Notes()
    everything = list(_checked(path, reading := Reading(options, notes)))
    if reading.merges_rows:
        everything = _merged(everything, notes)
    distinct = {(example.text, example.aspect, example.span) for _, example in everything}
    counts = Counter(text for text, *_ in distinct)
    return Dataset(path, list(_wanted(path, iter(everything), options, notes)), counts, notes)


def _checked(path: Path, reading: Reading) -> Iterator[tuple[int, Example]]:
    try:
        for line, raw in raw_examples(pieces(path, reading.options.encoding), reading):
            if example := reading.checked(line, raw):
                yield line, example
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _merged(rows: list[tuple[int, Example]], notes: Notes) -> list[tuple[int, Example]]:
    """An example for each aspect, if the file spreads any aspect's opinions over several rows."""
    by_aspect = defaultdict(list)
    for line, example in rows:
        by_aspect[example.text, example.aspect, example.span].append((line, example))
    if not any(_is_spread([e for _, e in group]) for group in by_aspect.values()):
        return rows
    merged = []
    for group in by_aspect.values():
        for line, _ in group[1:]:
            notes.add("merged, further row for one aspect", line)
        (line, first), examples = group[0], [example for _, example in group]
        spans = tuple(sorted({span for example in examples for span in example.opinions or ()}))
        label = first.label if all(e.label == first.label for e in examples) else CONFLICT
        merged.append((line, replace(first, opinions=spans, label=label)))
    return merged


def _is_spread(examples: list[Example]) -> bool:
    """Rows that share an opinion are not that, but a sentence that the file has twice."""
    distinct = list(dict.fromkeys(frozenset(example.opinions or ()) for example in examples))
    return any(not one & other for one, other in combinations(distinct[:MOST_OPINIONS], 2))


def _wanted(
    path: Path, examples: Iterator[tuple[int, Example]], options: ReadOptions, notes: Notes
) -> Iterator[Example]:
    empty = True
    for line, example in examples:
        if example.label == CONFLICT and not (options.keep_conflict or options.task == "opinion"):
            notes.add("dropped, labelled conflict", line)
        else:
            empty = False
            yield example
    if empty:
        raise InputError("; ".join([f"{path}: holds no examples", *notes]))
