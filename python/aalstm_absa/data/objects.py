"""JSON records: users' own, ARTS's, and the parsed sentences of R-GAT."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ..errors import quote
from . import columns, json_values
from .example import Example
from .reading import Reading, Role
from .source import Line, LineError
from .strategies import strategy_in

_MAY_BE_NESTED: tuple[Role, ...] = ("opinion", "opinion_words", "strategy")


def read_json(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    first = next(stream)
    stream = chain([first], stream)
    records = json_values.line_values if _starts_json_lines(first[1]) else json_values.members
    for line, key, value in records(stream):
        record = _object(line, value)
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


def _starts_json_lines(line: str) -> bool:
    """Not an array, nor an object of objects, whether on this one line or on many."""
    if not re.match(r'\s*\{\s*"', line):
        return False
    try:
        return not all(isinstance(value, dict) for value in json.loads(line).values())
    except (ValueError, RecursionError):
        return not re.match(r'\s*\{\s*"[^"]*"\s*:\s*\{', line)


def _object(line: int, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LineError(line, f"expected an object with a text and an aspect, got {quote(value)}")
    return value


def _example(
    line: int, record: dict[str, Any], key: str | None, reading: Reading
) -> Iterator[tuple[int, Example]]:
    names = list(record)
    chosen = {role: names[index] for role, index in columns.choose(line, names, reading).items()}
    for role, name in chosen.items():
        if isinstance(record[name], list | dict) and role not in _MAY_BE_NESTED:
            cause = f"{quote(name)} holds {quote(record[name])}, expected one value"
            raise LineError(line, f"{cause}; give each aspect a record of its own")
    values = {role: record[name] for role, name in chosen.items()}
    if example := columns.example_from(line, values, reading.notes):
        yield line, replace(example, strategy=strategy_in(key) or example.strategy)
