"""Which sheet of an Excel workbook holds the table, and where on it the table begins."""

import zipfile
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain, islice

from ...errors import InputError, quote, quote_all
from . import columns, headers, tables
from .example import Example
from .headers import Row
from .reading import MOST_TITLE_ROWS, Reading
from .source import readable_as


def read_workbook(stream: BufferedReader, reading: Reading) -> Iterator[tuple[int, Example]]:
    """The first sheet with a header."""
    from .xlsx import Workbook  # openpyxl is slow to import

    with readable_as("Excel"):
        book = Workbook(zipfile.ZipFile(stream))
    # With one known name, the table's reader says what is missing. With none, options decide.
    for least in (2, 1, 0) if reading.options.header_row != 0 else (0,):
        for sheet in sorted(book.sheets, key=lambda sheet: sheet.is_hidden):
            rows = book.rows(sheet)
            if head := _from_header(list(islice(rows, MOST_TITLE_ROWS + 1)), least, reading):
                if others := [other.name for other in book.sheets if other is not sheet]:
                    what = f"sheet {quote(sheet.name)} read, not {quote_all(others)}"
                    reading.notes.add(what, kind="fact")
                return tables.read_rows(chain(head, rows), reading)
    raise InputError(f"no sheet has {columns.HEADER_ADVICE}")


def _from_header(head: list[Row], least_known: int, reading: Reading) -> list[Row] | None:
    options = reading.options
    for index, (number, cells) in enumerate(head):
        is_known = headers.known_names(cells, options) >= least_known
        if options.header_row is not None:
            if number != options.header_row or not is_known:
                continue
        elif least_known and is_known and headers.is_header(cells, options):
            headers.check_titles(head[:index], head[index])
        else:
            continue
        for line, _ in head[:index]:
            reading.notes.add("title lines skipped", line)
        return head[index:]
    if head and not least_known and not options.header_row and headers.is_absent(options):
        return [headers.numbered(head[0], max(len(cells) for _, cells in head), reading), *head]
    return None
