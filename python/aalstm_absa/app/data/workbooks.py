"""Which sheet of an Excel workbook holds the table, and where on it the table begins."""

import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from ...errors import InputError, quote, quote_all
from . import columns, headers, sheets, tables
from .example import Example
from .headers import Row
from .reading import MOST_TITLE_ROWS, Reading, ReadOptions
from .source import LARGEST_EXPANDED, LONGEST_RECORD

MOST_SECONDS, MOST_BYTES = 15, 2**31  # to open a workbook, and to load the sheets that are needed

_FORMULAS = "a formula with no saved value reads as empty, until a spreadsheet saves it again"


def read_workbook(stream: BufferedReader, reading: Reading) -> Iterator[tuple[int, Example]]:
    if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > LARGEST_EXPANDED:
        raise InputError(f"unzips to more than the limit of {LARGEST_EXPANDED:,} bytes")
    stream.seek(0)
    content, limits = stream.read(), map(str, (MOST_SECONDS, MOST_BYTES, LONGEST_RECORD))
    command = [sys.executable, sheets.__file__, *limits]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as child:
        try:
            visible = next(_answers(child, b"%d\n%b" % (len(content), content)))
            name, header = _table(child, visible, reading)
            if others := [other for other in visible if other != name]:
                reading.notes.add(f"sheet {quote(name)} read, not {quote_all(others)}", kind="fact")
            rows = _from(header, _rows(child, name, None, reading), reading)
            for line, example in tables.read_rows(rows, reading):
                if not example.text:
                    reading.notes.add(_FORMULAS, kind="fact")
                yield line, example
        finally:
            child.kill()


def _answers(child: Any, request: bytes) -> Iterator[Any]:
    with suppress(BrokenPipeError):
        child.stdin.write(request)
        child.stdin.flush()
    while (line := child.stdout.readline()).strip() != b"null":
        if (answer := json.loads(line) if line.endswith(b"\n") else "") == "":  # it was stopped
            limits = f"{MOST_SECONDS} seconds or {MOST_BYTES / 2**30:g} GiB of memory"
            advice = "delete what is not needed, or save it as CSV"
            raise InputError(f"takes more than the limit of {limits} to open; {advice}")
        if isinstance(answer, str):
            raise InputError(f"cannot be read as Excel ({quote(answer, 200)})")
        yield answer


def _rows(child: Any, name: str, count: int | None, reading: Reading) -> Iterator[Row]:
    reading.place = f", sheet {quote(name)}"
    for number, cells in _answers(child, json.dumps([name, count]).encode() + b"\n"):
        yield number, list(map(columns.as_text, cells))


def _table(child: Any, visible: dict[str, bool], reading: Reading) -> tuple[str, Row]:
    """The first sheet, with its header, of those that best fit the columns that are needed."""
    options, names = reading.options, sorted(visible, key=lambda name: not visible[name])
    if options.sheet is not None:
        if not (named := columns.column_named(str(options.sheet), list(visible))):
            raise InputError(
                f"no sheet is named {quote(options.sheet)}; there are {quote_all(visible)}"
            )
        names = [named]
    wanted = [
        n for n in (*options.columns.values(), *(options.keep or ())) if n and not n.isdecimal()
    ]
    found = []
    for name in names:
        head = list(_rows(child, name, MOST_TITLE_ROWS + 1, reading))
        if header := _header(head, options):
            cells = header[1] if header[0] else []
            lacks = sum(not columns.column_named(each, cells) for each in wanted)
            has_text = bool(columns.candidates(cells, "text", options))
            is_sure = headers.known_names(cells, options) > 1 or bool(wanted and not lacks)
            found.append(((lacks, not has_text, not is_sure), name, header, head))
            if not any(found[-1][0]):
                break
    if not found:
        reading.place = ""
        raise InputError(f"no sheet of {quote_all(names)} has {columns.HEADER_ADVICE}")
    _, name, header, head = min(found, key=lambda each: each[0])
    reading.place = f", sheet {quote(name)}"
    if not header[0]:
        return name, headers.numbered(head[0], max(len(cells) for _, cells in head), reading)
    if options.header_row is None:
        headers.check_titles(head[: head.index(header)], header)
    return name, header


def _header(head: list[Row], options: ReadOptions) -> Row | None:
    """One whose number is 0 stands for a table without a header."""
    if options.header_row:
        return next((row for row in head if row[0] == options.header_row), None)
    found = [
        row for row in head if options.header_row is None and headers.is_header(row[1], options)
    ]
    # With one known name, the table's reader says what is missing. With none, options decide.
    absent: Row | None = (0, []) if head and headers.is_absent(options) else None
    return max(found, key=lambda row: headers.known_names(row[1], options) > 1, default=absent)


def _from(header: Row, rows: Iterator[Row], reading: Reading) -> Iterator[Row]:
    """The library shows a row of formulas that were never calculated as it does an empty row."""
    yield header
    last = header[0]
    for row in rows:
        if row[0] < header[0]:
            reading.notes.add("title lines skipped", row[0])
        elif row[0] > header[0]:
            if last and (empty := row[0] - last - 1):
                reading.notes.add("dropped, no text", last + 1, empty, "dropped")
                reading.notes.add(_FORMULAS, kind="fact")
            last = row[0]
            yield row
