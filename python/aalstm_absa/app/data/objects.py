"""Records: users' own in JSON, Parquet or Python; ARTS's; and the parsed sentences of R-GAT."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from ...errors import InputError, quote
from . import columns, json_values
from .example import Example
from .labels import with_class_names
from .reading import Reading, Role
from .source import LONGEST_RECORD, Line, LineError

_MOST_WITHOUT_TEXT = 10_000  # records, before the first that has one
_MAY_BE_NESTED: tuple[Role, ...] = ("opinion", "opinion_words", "strategy", "location")


def read_json(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    first = next(stream)
    stream = chain([first], stream)
    records = (
        json_values.line_values if _starts_json_lines(first[1], reading) else json_values.members
    )
    return _examples(records(stream), reading)


def read_records(records: Any, reading: Reading) -> Iterator[tuple[int, Example]]:
    """Mappings or bare texts, whose numbers from 1 stand for lines."""
    if hasattr(records, "itertuples"):  # a pandas frame, which would give its columns' names
        records = records.to_dict("records")
    if isinstance(records, Mapping | bytes) or not isinstance(records, Iterable):
        raise InputError(f"got a {type(records).__name__}, expected a path or a list of records")
    name = reading.options.columns.get("text", "text")
    features = getattr(records, "features", None)  # of a Hugging Face dataset
    features = features if isinstance(features, Mapping) else {}
    classes = {column: kind.names for column, kind in features.items() if hasattr(kind, "int2str")}
    as_mappings = (
        {name: each}
        if isinstance(each, str) or not columns.as_text(each)
        else with_class_names(each, classes)
        for each in records
    )
    return _examples(((n, None, each) for n, each in enumerate(as_mappings, 1)), reading)


def _examples(
    records: Iterable[json_values.Record], reading: Reading
) -> Iterator[tuple[int, Example]]:
    reading.has_header = False
    for line, key, record in _with_texts(records, reading):
        if "predicted_heads" in record:
            from . import parsed  # pydantic would double the time to start

            yield from ((line, example) for example in parsed.examples(line, record, reading))
        elif "term_list" in record:  # ARTS with opinions: a sentence, and each of its aspects
            reading.merges_rows = False  # since each has all its opinions
            key = key or str(record.get("id", ""))
            for term in _object(line, record["term_list"]).values():
                yield from _example(line, record | _object(line, term), key, reading)
        else:
            yield from _example(line, record, key, reading)


def _has_text(value: object, reading: Reading) -> bool:
    if not isinstance(value, Mapping):
        return False
    found = columns.candidates(list(map(str, value)), "text", reading.options)
    return bool(found) or "predicted_heads" in value


def _with_texts(
    records: Iterable[json_values.Record], reading: Reading
) -> Iterator[tuple[int, str | None, dict[str, Any]]]:
    """Exports leave out the key of an empty text. If no record has it, it has another name."""
    records, waiting = iter(records), []
    for record in records:
        waiting.append(record)
        if _has_text(record[2], reading) or len(waiting) > _MOST_WITHOUT_TEXT:
            break
    if waiting and not _has_text(waiting[-1][2], reading):
        line, key, value = next((each for each in waiting if each[1] is None), waiting[0])
        yield line, key, _object(line, value)  # whose reader says which key is missing
    for line, key, value in chain(waiting, records):
        if _has_text(value, reading):
            yield line, key, _object(line, value)
        elif key is not None:
            reading.notes.dropped("key that holds no record with a text", line)
        else:
            reading.notes.warning("records without the text's key, read as empty texts", line)
            yield (
                line,
                key,
                _object(line, value) | {reading.options.columns.get("text", "text"): ""},
            )


def _starts_json_lines(line: str, reading: Reading) -> bool:
    """Not an array, nor an object of objects or around a list, on this one line or on many."""
    if not re.match(r'\s*\{\s*"', line):
        return False
    try:
        values = json.loads(line)
    except (ValueError, RecursionError):
        return len(line) <= LONGEST_RECORD and not re.match(
            r'\s*\{\s*"[^"]*"\s*:\s*(\{|\[\s*(\{|$))', line
        )
    lists = (each for each in values.values() if isinstance(each, list))
    if any(_has_text(item, reading) for each in lists for item in each):
        names = [name for name in values if not isinstance(values[name], list)]
        return _has_text(dict.fromkeys(names), reading)
    return not all(isinstance(value, dict) for value in values.values())


def _object(line: int, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise LineError(line, f"expected an object with a text and an aspect, got {quote(value)}")
    return {str(name): cell for name, cell in value.items()}


def _example(
    line: int, record: dict[str, Any], key: str | None, reading: Reading
) -> Iterator[tuple[int, Example]]:
    names = list(record)
    chosen = {role: names[index] for role, index in columns.choose(line, names, reading).items()}
    for role, name in chosen.items():
        if isinstance(record[name], list | tuple | dict) and role not in _MAY_BE_NESTED:
            cause = f"{quote(name)} holds {quote(record[name])}, expected one value"
            raise LineError(line, f"{cause}; give each aspect a record of its own")
    values = {role: record[name] for role, name in chosen.items()}
    if example := columns.example_from(line, values, record, reading):
        strategy = reading.strategies.in_key(line, key, example.id)
        yield line, replace(example, strategy=strategy) if strategy else example
