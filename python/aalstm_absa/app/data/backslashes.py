"""CSV as Spark and MySQL write it, with a backslash before a quote in place of a second quote."""

import re
from collections import deque
from collections.abc import Iterator

from ...text.notes import Notes
from .source import LONGEST_RECORD, Line

_ESCAPE = re.compile(r'\\([\\"])')  # Python's csv would also make "n" of a backslash and an n


class EscapedRows(Iterator[Line]):
    """A table's lines, of which `row` takes those that are written in this way.

    Read so, ordinary CSV has a bare quote within a cell or the wrong width, so no option is needed.
    """

    def __init__(self, lines: Iterator[Line], delimiter: str, notes: Notes) -> None:
        self._lines, self._notes, self._is_habit = lines, notes, False
        self._ahead: deque[Line] = deque()
        end = re.escape(delimiter)
        quoted, bare = r'"([^"\\]*(?:\\.[^"\\]*)*)"', rf'((?:\\"|[^"\r\n{end}])*)'
        self._cell = re.compile(rf"(?:{quoted}|{bare})(?:({end})|[\r\n]*\Z)", re.DOTALL)

    def __next__(self) -> Line:
        return self._ahead.popleft() if self._ahead else next(self._lines)

    def row(self, number: int, first: str, width: int) -> list[str]:
        """The cells of the row that begins with this line, or none if it is not of this kind."""
        more, is_open, size = list[Line](), _opens_or_closes(first), len(first)
        while is_open and size <= LONGEST_RECORD and (line := next(self, None)):
            more.append(line)
            is_open, size = not _opens_or_closes(line[1]), size + len(line[1])
        record = first + "".join(text for _, text in more)
        cells = self._cells(record) if "\\" in record and size <= LONGEST_RECORD else []
        escapes = [escape for quoted, _ in cells for escape in _ESCAPE.findall(quoted)]
        if not ('"' in escapes or (escapes and self._is_habit)) or width not in (0, len(cells)):
            self._ahead.extendleft(reversed(more))
            return []
        self._is_habit = True
        self._notes.repaired("quotes escaped with a backslash", number)
        return [_ESCAPE.sub(r"\1", quoted) or bare for quoted, bare in cells]

    def _cells(self, record: str) -> list[tuple[str, str]]:
        """Each as its text within quotes, and its text without."""
        cells, at = [], 0
        while cell := self._cell.match(record, at):
            cells.append((cell[1] or "", cell[2] or ""))
            if not cell[3]:
                return cells
            at = cell.end()
        return []


def _opens_or_closes(line: str) -> bool:
    return '"' in line and _ESCAPE.sub("", line).count('"') % 2 == 1
