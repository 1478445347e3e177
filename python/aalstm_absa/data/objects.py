"""JSON records: users' own, ARTS's, and the parsed sentences of R-GAT."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..errors import quote
from . import columns, json_values
from .example import Example
from .reading import Reading, Role
from .source import Line, LineError


def read_json(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    first = next(stream)
    stream = chain([first], stream)
    lines = _starts_json_lines(first[1])
    for line, value in json_values.line_values(stream) if lines else json_values.members(stream):
        record = _object(line, value)
        if "predicted_heads" in record:
            from . import parsed  # pydantic would double the time to start

            yield from ((line, example) for example in parsed.examples(line, record, reading))
        elif "term_list" in record:  # ARTS with opinions: a sentence, and each of its aspects
            for term in _object(line, record["term_list"]).values():
                yield line, _example(line, record | _object(line, term), reading)
        else:
            yield line, _example(line, record, reading)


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


def _example(line: int, record: dict[str, Any], reading: Reading) -> Example:
    names = list(record)
    cells: dict[Role, str] = {}
    for role, index in columns.choose(line, names, reading).items():
        value = record[names[index]]
        if isinstance(value, list | dict):
            cause = f"{quote(names[index])} holds {quote(value)}, expected one value"
            raise LineError(line, f"{cause}; give each aspect a record of its own")
        cells[role] = "" if value is None or value != value else str(value)  # pandas writes NaN
    return columns.example_from(line, cells)
