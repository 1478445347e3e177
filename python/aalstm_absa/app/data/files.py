"""Reads examples from a file in any of the formats, or from Python's records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice
from os import PathLike
from pathlib import Path
from typing import Any

from ...errors import InputError, quote
from ...text.notes import Notes
from .columns import check_texts
from .detect import raw_examples
from .example import Example, prepared
from .labels import CONFLICT
from .objects import read_records
from .opinions import MOST_OPINIONS
from .reading import Reading, ReadOptions

Source = str | PathLike[str] | Iterable[Mapping[str, Any] | str]

_ROWS_SAMPLED = 200


@dataclass(frozen=True)
class Dataset:
    name: str
    examples: list[Example]
    # Every text, with its distinct aspects. Those in conflict count, as in the paper's Table 4.
    aspects: dict[str, list[Example]]
    notes: Notes


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | PathLike) else "the records"


def stream(source: Source, reading: Reading) -> Iterator[Example]:
    return _wanted(source, _checked(source, reading), reading)


def read(source: Source, options: ReadOptions, as_written: bool = False) -> Dataset:
    """Its texts are as a model reads them, unless they are wanted `as_written`."""
    rows = _checked(source, reading := Reading(options))
    everything = list(rows if as_written else _prepared(rows, reading.notes))
    if reading.merges_rows:
        everything = _merged(everything, reading.notes)
    aspects: dict[str, list[Example]] = {example.text: [] for _, example in everything}
    for example in {(e.text, e.aspect, e.span): e for _, e in everything if e.aspect}.values():
        aspects[example.text].append(example)
    examples = _wanted(source, (row for row in everything if row[1].aspect), reading)
    return Dataset(name_of(source), list(examples), aspects, reading.notes)


def _checked(source: Source, reading: Reading) -> Iterator[tuple[int, Example]]:
    try:
        if isinstance(source, str | PathLike):
            rows = raw_examples(Path(source).expanduser(), reading)
        else:
            rows = read_records(source, reading)
        checked = ((line, raw.text, reading.checked(line, raw)) for line, raw in rows)
        first = list(islice(checked, _ROWS_SAMPLED))
        check_texts([text for _, text, _ in first], reading)
        yield from ((line, example) for line, _, example in chain(first, checked) if example)
        if reading.unseen_columns:
            raise InputError(f"no column is named {quote(min(reading.unseen_columns))}")
    except InputError as error:
        raise InputError(f"{name_of(source)}{reading.place}: {error}") from None
    reading.labels.report_slips(reading.notes)


def _prepared(rows: Iterable[tuple[int, Example]], notes: Notes) -> Iterator[tuple[int, Example]]:
    for line, row in rows:
        if (example := prepared(row).example).text or not row.text:
            yield line, example
        else:
            notes.dropped("its text or its aspect is nothing but markup", line)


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
    source: Source, examples: Iterator[tuple[int, Example]], reading: Reading
) -> Iterator[Example]:
    options, notes, empty = reading.options, reading.notes, True
    for line, example in examples:
        if options.task != "opinion" and options.labelled and not example.label:
            notes.dropped("no label", line)
        elif options.task != "opinion" and example.label == CONFLICT and not options.keep_conflict:
            notes.dropped("labelled conflict", line)
        else:
            empty = False
            yield example
    if empty:
        raise InputError(
            "; ".join([f"{name_of(source)}{reading.place}: holds no examples", *notes])
        )
