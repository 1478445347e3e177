"""Tells a file's format from its first lines."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

from ..errors import InputError, quote
from . import marked, objects, semeval, tables
from .example import Example
from .reading import Reading
from .source import LONGEST_RECORD, Line, LineError, too_long

Reader = Callable[[Iterator[Line], Reading], Iterator[tuple[int, Example]]]

_LINES_SEARCHED = 50
# Above anything but a table's header. A third line might be the label of a damaged `$T$` record.
_MOST_TITLE_LINES = 2

_XML = re.compile(r"\s*<(\?xml|!--|!doctype|(sentences?|reviews?)\b)", re.IGNORECASE)
_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')


def raw_examples(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    """The file's examples as it gives them, each with its line."""
    first = next((line for line in stream if line[1].strip()), None)
    if first is None:
        raise InputError("is empty")
    head = [first]
    if len(first[1]) <= LONGEST_RECORD:
        head += islice(stream, _LINES_SEARCHED)
    index, reader = _find_start(head, reading)
    for number, line in head[:index]:
        if line.strip(tables.DELIMITERS + " \n"):
            reading.notes.add("title lines skipped", number)
    return reader(chain(head[index:], stream), reading)


def _find_start(head: list[Line], reading: Reading) -> tuple[int, Reader]:
    titles, partial_header = 0, None
    for index, (number, line) in enumerate(head):
        if not line.strip():
            continue
        may_start = titles <= _MOST_TITLE_LINES
        if may_start and _XML.match(line):
            return index, semeval.read_xml
        if may_start and _JSON.match(line):
            return index, objects.read_json
        if len(line) > LONGEST_RECORD:
            raise too_long(number)
        if marker := marked.TAG.search(line) or marked.PLACEHOLDER.search(line):
            if not may_start:
                raise LineError(
                    head[0][0], f"expected {marker[0]}, got {quote(head[0][1].strip())}"
                )
            return index, marked.read_tagged if marker.re is marked.TAG else marked.read_three_line
        roles, delimiter = tables.header_match(line, reading.options)
        table = index, partial(tables.read_table, delimiter=delimiter)
        if roles > 1:
            return table
        if roles and delimiter in line:
            partial_header = partial_header or table
        titles += 1
    if partial_header:  # its reader will say which column is missing
        return partial_header
    raise LineError(
        head[0][0],
        f"{quote(head[0][1].strip())} begins no known format: SemEval XML, JSON, $T$ or [B-ASP] "
        "lines, or a table with a header such as text,aspect,label. Other column names need "
        "--text-column, --aspect-column and --label-column",
    )
