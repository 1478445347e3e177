"""CSV and TSV, with a header."""

import csv
from collections.abc import Iterator

from . import columns, towe
from .example import Example
from .reading import Notes, Reading, ReadOptions, Role
from .source import LONGEST_RECORD, Line, LineError, too_long, whole_lines

Row = tuple[int, list[str]]  # its line, and its cells

DELIMITERS = "\t,;|"
_LONGEST_HEADER = 100_000  # characters


def header_match(line: str, options: ReadOptions) -> tuple[int, str]:
    """How many of the known roles this line names, and the delimiter with which it does."""
    roles: tuple[Role, ...] = ("text", "aspect", "label", "start", "end", "opinion")
    scores = []
    for delimiter in DELIMITERS:
        rows = csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
        names = next(rows, [])
        known = sum(bool(columns.candidates(names, role, options)) for role in roles)
        scores.append(known + towe.is_header(names))
    return max(scores), DELIMITERS[scores.index(max(scores))]


def read_table(
    stream: Iterator[Line], reading: Reading, delimiter: str
) -> Iterator[tuple[int, Example]]:
    rows = _rows(whole_lines(stream), delimiter, reading.notes)
    line, header = next(rows)
    while not header[-1].strip():  # a spreadsheet's unused columns
        header.pop()
    body = _body(rows, header, delimiter, reading.notes)
    if towe.is_header(header):
        yield from towe.examples(header, body, reading)
        return
    chosen = columns.choose(line, [name.strip() for name in header], reading)
    for line, cells in body:
        named = {role: cells[index] for role, index in chosen.items()}
        if example := columns.example_from(line, named, reading.notes):
            yield line, example


def _body(rows: Iterator[Row], header: list[str], delimiter: str, notes: Notes) -> Iterator[Row]:
    """The rows that hold data, with a cell for each column."""
    header_keys = list(map(columns.key_of, header))
    for line, cells in rows:
        if not any(cell.strip() for cell in cells):
            continue
        if list(map(columns.key_of, cells[: len(header)])) == header_keys:
            notes.add("dropped, repeated header", line)
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            cause = f"has {len(cells)} cells, but the header has {len(header)}"
            raise LineError(line, f"{cause}; a cell with {delimiter!r} in it needs quotes")
        yield line, cells + [""] * (len(header) - len(cells))


def _rows(lines: Iterator[Line], delimiter: str, notes: Notes) -> Iterator[Row]:
    """Each row with the line that it begins on."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD + 1))
    spaced, tabs = None, 0
    for number, line in lines:
        if spaced is None:  # the header. Typed by hand, it has a space after each delimiter.
            spaced, tabs = line.count(delimiter + " ") == line.count(delimiter), line.count("\t")
        if delimiter == "\t" and _quotes_are_text(line, tabs):
            yield number, line.rstrip("\n").split("\t")
            continue
        record = _record(number, line, lines)
        try:
            cells = next(
                csv.reader(record, delimiter=delimiter, skipinitialspace=spaced, strict=True)
            )
        except csv.Error as error:
            cause = f"a quoted cell is not closed where it should be ({error})"
            raise LineError(number, f'{cause}; a quote inside a cell is written ""') from None
        if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            notes.add("one quoted cell holds tabs and lines, which may be rows", number)
        yield number, cells


def _record(number: int, first: str, lines: Iterator[Line]) -> Iterator[str]:
    """The first line, and as many more as a quoted cell asks for."""
    yield first
    size = len(first)
    for _, line in lines:
        size += len(line)
        if size > LONGEST_RECORD:
            raise too_long(number)
        yield line


def _quotes_are_text(line: str, header_tabs: int) -> bool:
    """Many TSV files quote nothing, so there a cell's first quote may be the text's own."""
    try:
        next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error as error:
        if "end of data" not in str(error):
            return True
        # The cell goes on in the next line, unless it would swallow the rest of a complete row.
        open_cell = next(csv.reader([line], delimiter="\t"))[-1]
        return "\t" in open_cell and line.count("\t") == header_tabs
    return False
