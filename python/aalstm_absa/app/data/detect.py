"""Tells a file's format from its first bytes or lines."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, quote
from . import columns, headers, marked, objects, parquet, semeval, tables, triplets, workbooks
from .example import Example
from .reading import MOST_TITLE_ROWS, Reading
from .source import (
    LONGEST_RECORD,
    ZIP,
    Line,
    LineError,
    NotTextError,
    filled_lines,
    opened,
    pieces,
    too_long,
)

Reader = Callable[[Iterator[Line], Reading], Iterator[tuple[int, Example]]]

# Above anything but a table's header. A third line might be the label of a `$T$` record.
_MOST_TITLE_LINES = 2

_XML = re.compile(r"\s*<(\?xml|!--|!doctype|(sentences?|reviews?)\b)", re.IGNORECASE)
_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')


def raw_examples(path: Path, reading: Reading) -> Iterator[tuple[int, Example]]:
    """The file's examples as it gives them, each with its line or row."""
    with opened(path) as stream:
        if stream.peek(4).startswith(ZIP):
            yield from workbooks.read_workbook(stream, reading)
        elif stream.peek(4).startswith(parquet.MAGIC):
            yield from parquet.read_parquet(stream, reading)
        else:
            try:
                yield from _from_text(pieces(stream, reading.options.encoding), path, reading)
            except NotTextError as error:
                advice = "name its encoding (--encoding cp1252 for Western Windows, or utf-16-le)"
                raise InputError(f"{error}; save it as UTF-8, or {advice}") from None


def _from_text(
    stream: Iterator[Line], path: Path, reading: Reading
) -> Iterator[tuple[int, Example]]:
    first = next((line for line in stream if line[1].strip()), None)
    if first is None:
        raise InputError("is empty")
    head = [first]
    if len(first[1]) <= LONGEST_RECORD:
        head += islice(stream, MOST_TITLE_ROWS)
    index, reader = _find_start(head, path, reading)
    for number, line in head[:index]:
        if line.strip(tables.DELIMITERS + " \r\n"):
            reading.notes.add("title lines skipped", number)
    return reader(chain(head[index:], stream), reading)


def _find_start(head: list[Line], path: Path, reading: Reading) -> tuple[int, Reader]:
    options = reading.options
    may_be_lines = options.takes_texts and path.suffix.lower() == ".txt" and not options.columns
    if options.header_row is None:
        start, header = _marked_start(head), _header(head, may_be_lines, reading)
        if start and header:  # below a header, a mark is in somebody's review
            is_sure = options.takes_texts or headers.known_names(header.cells, options) > 1
            header = header if is_sure and header.at < start[0] else None
        if header:
            headers.check_titles(header.above, (head[header.at][0], header.cells))
            return header.at, partial(tables.read_table, delimiter=header.delimiter)
        if start:
            return start[1:]
    for index, (number, line) in enumerate(head):
        if number == options.header_row:
            return index, partial(tables.read_table, delimiter=tables.delimiter_of(line, options))
    if options.header_row:
        raise InputError(f"has nothing at line {options.header_row}, which --header-row names")
    if may_be_lines:
        return 0, _read_lines
    if headers.is_absent(options):
        delimiter = tables.delimiter_of(head[0][1], options)
        return 0, partial(tables.read_table, delimiter=delimiter, has_header=False)
    raise LineError(
        head[0][0],
        f"{quote(head[0][1].strip())} begins no known format: SemEval XML, JSON, $T$, [B-ASP] or "
        f"ASTE lines, or a table with {columns.HEADER_ADVICE}",
    )


def _marked_start(head: list[Line]) -> tuple[int, int, Reader] | None:
    """For a format that is no table: which line shows it, the one to read from, and its reader."""
    filled = [(index, line) for index, (_, line) in enumerate(head) if line.strip()]
    for titles, (index, line) in enumerate(filled):
        may_start = titles <= _MOST_TITLE_LINES
        if may_start and _XML.match(line):
            return index, index, semeval.read_xml
        if may_start and _JSON.match(line):
            return index, index, objects.read_json
        if len(line) > LONGEST_RECORD:
            raise too_long(head[index][0])
        if triplets.SEPARATOR.search(line):
            is_first = not any("####" in earlier for _, earlier in head[:index])
            return index, index if is_first else 0, triplets.read_triplets
        if marked.TAG.search(line):  # its reader counts the lines without a mark
            return index, 0, marked.read_tagged
        if marked.PLACEHOLDER.search(line):
            return index, index if may_start else 0, marked.read_three_line
    return None


class _Header(NamedTuple):
    at: int  # in the file's head
    delimiter: str
    cells: list[str]
    above: list[headers.Row]


def _header(head: list[Line], may_be_lines: bool, reading: Reading) -> _Header | None:
    """The first row of names; or if that has only one known, a wider one below it with more."""
    options, found = reading.options, None
    for index, (number, line) in enumerate(head):
        delimiter = tables.delimiter_of(line, options)
        cells = tables.cells_of(line, delimiter)
        if not headers.is_header(cells, options):
            continue
        rows = [(n, tables.cells_of(each, delimiter)) for n, each in head]
        is_sure = headers.known_names(cells, options) > 1
        if may_be_lines and (index or len(cells) > 1):
            widths = [len(row) for _, row in rows[index + 1 :] if "".join(row).strip()]
            if 2 * widths.count(len(cells)) <= len(widths) or (index and not is_sure):
                continue  # a review, which has a known name between two commas
            if delimiter + " " in line and not is_sure:
                advice = f"give --header-row {number} if it is a header, or --header-row 0"
                raise LineError(number, f"{quote(line.strip())} may be a text; {advice}")
        if not found or (is_sure and len(cells) > len(rows[found.at][1])):
            found = _Header(index, delimiter, cells, rows[:index])
        if is_sure:
            break
    return found


def _read_lines(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    for number, line in filled_lines(stream):
        reading.notes.add("no header, so each line is a text", number)
        yield number, Example(line, "")
