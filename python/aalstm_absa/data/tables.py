"""CSV and TSV, with a header."""

import csv
from collections.abc import Iterator

from . import columns
from .example import Example
from .reading import Reading, ReadOptions, Role
from .source import LONGEST_RECORD, Line, LineError, too_long, whole_lines

DELIMITERS = "\t,;|"
_LONGEST_HEADER = 100_000  # characters


def header_match(line: str, options: ReadOptions) -> tuple[int, str]:
    """How many of the known roles this line names, and the delimiter with which it does."""
    roles: tuple[Role, ...] = ("text", "aspect", "label", "start", "end")
    scores = []
    for delimiter in DELIMITERS:
        rows = csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
        names = next(rows, [])
        scores.append(sum(bool(columns.candidates(names, role, options)) for role in roles))
    return max(scores), DELIMITERS[scores.index(max(scores))]


def read_table(
    stream: Iterator[Line], reading: Reading, delimiter: str
) -> Iterator[tuple[int, Example]]:
    rows = _rows(whole_lines(stream), delimiter)
    line, header = next(rows)
    while not header[-1].strip():  # a spreadsheet's unused columns
        header.pop()
    chosen = columns.choose(line, [name.strip() for name in header], reading)
    for line, cells in rows:
        if not any(cell.strip() for cell in cells):
            continue
        if cells[: len(header)] == header:
            reading.notes.add("dropped, repeated header", line)
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            cause = f"has {len(cells)} cells, but the header has {len(header)}"
            raise LineError(line, f"{cause}; a cell with {delimiter!r} in it needs quotes")
        cells += [""] * (len(header) - len(cells))
        yield line, columns.example_from(line, {role: cells[i] for role, i in chosen.items()})


def _rows(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it begins on."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD + 1))
    spaced = None  # whether a space follows each delimiter, as when typed by hand
    for number, line in lines:
        if spaced is None:
            spaced = line.count(delimiter + " ") == line.count(delimiter)
        # Many TSV files quote nothing, so there a quote may be the text's own.
        if delimiter == "\t" and not _quoted_properly(line):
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


def _quoted_properly(line: str) -> bool:
    try:
        next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error as error:
        return "end of data" in str(error)  # a cell that goes on in the next line
    return True
