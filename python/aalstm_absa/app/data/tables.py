"""Tables with a header, and the rows of CSV and TSV."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from ...text.mentions import mentions
from ...text.notes import Notes
from . import columns, headers, towe
from .backslashes import EscapedRows
from .example import Example
from .headers import Row
from .reading import Reading, ReadOptions
from .source import LONGEST_RECORD, Line, LineError, too_long, whole_lines

DELIMITERS = "\t,;|"
_LONGEST_HEADER = 100_000  # characters
_QUALTRICS_ID = '{"ImportId":'


def cells_of(line: str, delimiter: str) -> list[str]:
    rows = csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
    return next(rows, [])


def delimiter_of(line: str, options: ReadOptions) -> str:
    """The one by which the line has the most known names, or else the most cells."""

    def merit(delimiter: str) -> tuple[int, ...]:
        cells = cells_of(line, delimiter)
        known = headers.known_names(cells, options)
        # One that a space follows is likelier to be a text's punctuation.
        return known, max(0, len(cells) - 1 - line.count(delimiter + " ")), len(cells)

    return max(DELIMITERS, key=merit)


def read_table(
    stream: Iterator[Line], reading: Reading, delimiter: str, has_header: bool = True
) -> Iterator[tuple[int, Example]]:
    rows = _rows(whole_lines(stream), delimiter, reading)
    if not has_header:
        first = next(rows)
        rows = chain([headers.numbered(first, len(first[1]), reading), first], rows)
    return read_rows(rows, reading, f"; a cell with {delimiter!r} in it needs quotes")


def read_rows(
    rows: Iterator[Row], reading: Reading, advice: str = ""
) -> Iterator[tuple[int, Example]]:
    line, header = next(rows)
    header = [name.strip() for name in header]
    while header and not header[-1]:  # a spreadsheet's unused columns
        header.pop()
    body = _body(rows, header, advice, reading.notes)
    if line:
        body = _without_further_headers(body, header, reading.notes)
    if towe.is_header(header):
        yield from towe.examples(header, body, reading)
        return
    chosen = columns.choose(line, header, reading)
    for line, cells in body:
        named = {role: cells[index] for role, index in chosen.items()}
        row = dict(zip(header, cells, strict=False))
        if example := columns.example_from(line, named, row, reading):
            yield line, example


def _body(rows: Iterator[Row], header: list[str], advice: str, notes: Notes) -> Iterator[Row]:
    """The rows that hold data, with a cell for each column."""
    header_keys = list(map(columns.key_of, header))
    for line, cells in rows:
        if not any(cell.strip() for cell in cells):
            continue
        if list(map(columns.key_of, cells[: len(header)])) == header_keys:
            notes.dropped("repeated header", line)
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise LineError(
                line, f"has {len(cells)} cells, but the header has {len(header)}{advice}"
            )
        yield line, cells + [""] * (len(header) - len(cells))


def _without_further_headers(body: Iterator[Row], header: list[str], notes: Notes) -> Iterator[Row]:
    """Survey tools put the questions under the names, and Qualtrics its own ids under those."""
    first, count = list(islice(body, 2)), 0
    for index, (_, cells) in enumerate(first):
        pairs = zip(map(columns.key_of, header), map(columns.key_of, cells), strict=False)
        repeats_names = index == 0 and sum(name == cell != "" for name, cell in pairs) > 1
        if repeats_names or cells[0].startswith(_QUALTRICS_ID):
            count = index + 1
    for line, _ in first[:count]:
        notes.dropped("further row of the header", line)
    yield from chain(first[count:], body)


def _rows(lines: Iterator[Line], delimiter: str, reading: Reading) -> Iterator[Row]:
    """Each row with the line that it begins on."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD + 1))
    header: list[str] = []
    lines = escaped = EscapedRows(lines, delimiter, reading.notes)
    for number, line in lines:
        if not header:  # Typed by hand, it has a space after each delimiter.
            spaced, tabs = line.count(delimiter + " ") == line.count(delimiter), line.count("\t")
        if cells := escaped.row(number, line, len(header)):
            taken: list[Line] = []
        elif delimiter == "\t" and _quotes_are_text(line, tabs):
            cells, taken = line.rstrip("\r\n").split("\t"), []
        else:
            record = _record(line, lines, taken := [(number, line)])
            try:
                cells = next(
                    csv.reader(record, delimiter=delimiter, skipinitialspace=spaced, strict=True)
                )
            except csv.Error as error:
                cause = f"a quoted cell is not closed where it should be ({error})"
                raise LineError(number, f'{cause}; a quote inside a cell is written ""') from None
        header = header or cells
        yield from _swallowed_rows(taken, header, delimiter, reading) or [(number, cells)]


def _record(first: str, lines: Iterator[Line], taken: list[Line]) -> Iterator[str]:
    """The first line, and as many more as a quoted cell asks for, which are added to `taken`."""
    yield first
    size = len(first)
    for number, line in lines:
        size += len(line)
        if size > LONGEST_RECORD:
            raise too_long(taken[0][0])
        taken.append((number, line))
        yield line


def _swallowed_rows(
    taken: list[Line], header: list[str], delimiter: str, reading: Reading
) -> list[Row]:
    """Two stray quotes make one valid cell of all the rows between them.

    They are told from a text of several lines in that each line has a row's width, and one has its
    aspect in its text. With only some of that, the cell is reported.
    """
    if len(taken) < 2 or len(header) < 2:
        return []
    rows = [(n, line.rstrip("\r\n").split(delimiter)) for n, line in taken if line.strip()]
    whole = [cells for _, cells in rows[:-1] if len(cells) == len(header)]
    all_fit = len(whole) == len(rows) - 1 and len(rows[-1][1]) == len(header)
    text, aspect = (columns.candidates(header, r, reading.options) for r in ("text", "aspect"))
    is_sure = text and aspect and any(mentions(row[text[0]], row[aspect[0]]) for row in whole)
    if all_fit and is_sure:
        reading.notes.repaired("rows between two stray quotes", rows[0][0])
        return rows
    if all_fit or is_sure or len(whole) > (0 if delimiter == "\t" else 1):
        reading.notes.add("one quoted cell holds lines that may be rows", rows[0][0])
    return []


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
