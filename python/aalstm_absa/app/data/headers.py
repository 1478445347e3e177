"""Which of a table's first rows is its header. Where that is not plain, --header-row decides."""

import re
from collections.abc import Sequence

from ...errors import quote
from . import columns, towe
from .reading import Reading, ReadOptions, Role
from .source import LineError

Row = tuple[int, list[str]]  # its line, and its cells

# A date, or a sentence that is no question.
_NO_NAME = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}.*|(?=.*\s).*[^\W\d][.!]+", re.DOTALL)


def known_names(names: Sequence[str], options: ReadOptions) -> int:
    """A column that is chosen by its number says nothing of the row."""
    roles: tuple[Role, ...] = ("text", "aspect", "label", "start", "end", "location", "opinion")
    found = (
        columns.candidates(names, role, options)
        for role in roles
        if not options.columns.get(role, "").isdecimal() or options.columns[role] in names
    )
    return sum(map(bool, found)) + towe.is_header(names)


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether it is a row of names, some of which are known."""
    known, named = (
        known_names(cells, options),
        [n for n in options.columns.values() if not n.isdecimal()],
    )
    if known > 1 or any(columns.column_named(name, cells) for name in named):
        return known > 0
    return known > 0 and not any(_NO_NAME.fullmatch(cell.strip()) for cell in cells)


def check_titles(above: Sequence[Row], header: Row) -> None:
    """They are plainly titles if none is as wide as the header, or if an empty row follows them."""
    widths = [_width(cells) for _, cells in above]
    is_apart = not above or above[-1][0] < header[0] - 1 or not widths[-1]
    for (line, cells), width in zip(above, widths, strict=True):
        if width >= _width(header[1]) and not is_apart:
            first, number = quote(next(filter(str.strip, cells))), header[0]
            cause = f"{first} may be a title, a name or data, and line {number} looks like a header"
            advice = f"give --header-row {number} if it is, or else --text-column"
            raise LineError(line, f"{cause}; {advice}")


def is_absent(options: ReadOptions) -> bool:
    """For a table in which no header was found: whether the user says that it has none."""
    return options.header_row == 0 or options.columns.get("text", "").isdecimal()


def numbered(first: Row, widest: int, reading: Reading) -> Row:
    """The header of a table that has none."""
    if reading.options.header_row is None:
        advice = f"give --header-row {first[0]} if it holds the columns' names"
        reading.notes.add(f"no header, so line {first[0]} is read as data; {advice}", kind="fact")
    return 0, [str(number) for number in range(1, widest + 1)]


def _width(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
