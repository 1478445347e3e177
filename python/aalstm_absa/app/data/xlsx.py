"""The values in an Excel workbook's sheets, streamed from its XML.

openpyxl refuses a workbook over any fault in its styles, views or properties, which hold no data.
python-calamine holds a whole sheet, with a copy of a shared string for each cell, so a file of
13 kB can make it abort for lack of memory. This reads only what decides a cell's value.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, datetime
from openpyxl.utils.escape import unescape

from ...errors import InputError
from .columns import as_text
from .headers import Row
from .source import LARGEST_EXPANDED, readable_as

MOST_ROWS, MOST_COLUMNS = 2**20, 2**14  # Excel's own
MOST_CELLS = 20_000_000  # each row counts up to its last value
_DEEPEST = 100  # elements within each other

_ROW = re.compile(rb"<(?:\w+:)?row\b")
_CELL = re.compile(rb"<(?:\w+:)?(?:c|si|xf)\b")  # shared strings and styles take as long to read
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,9}):[A-Z]{1,3}(\d{1,9})""")

Merges = dict[tuple[int, int], int]  # the last row of each, by its first row and column
Element = tuple[str, str, dict[str, str], str]  # its parent's name, its own, attributes and text


class Sheet(NamedTuple):
    name: str
    part: str  # its path in the archive
    is_hidden: bool


class Workbook:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._merges = archive, _survey(archive)
        files = {name.lower(): name for name in archive.namelist()}
        self._epoch, self.sheets = datetime.WINDOWS_EPOCH, list[Sheet]()
        parts = {}  # by id, and by the last word of the type
        for _, name, link, _ in self._elements("xl/_rels/workbook.xml.rels"):
            if name == "Relationship" and (kind := posixpath.basename(link["Type"])):
                path = posixpath.normpath(posixpath.join("/xl", link["Target"])).lstrip("/")
                parts[link["Id"] if kind == "worksheet" else kind] = files.get(path.lower())
        for _, name, values, _ in self._elements("xl/workbook.xml"):
            if name == "workbookPr" and values.get("date1904") in ("1", "true"):
                self._epoch = datetime.MAC_EPOCH
            elif name == "sheet" and (part := parts.get(values.get("id", ""))):
                is_hidden = values.get("state", "visible") != "visible"
                self.sheets.append(Sheet(values["name"], part, is_hidden))
        self._strings = [text for _, _, text in self._texts(parts.get("sharedStrings"), "si")]
        self._dates = self._date_styles(parts.get("styles"))

    def rows(self, sheet: Sheet) -> Iterator[Row]:
        """Those that are not empty. A cell that is merged down several rows is in each."""
        merges, count = self._merges.get(sheet.part, {}), 0
        spanning: dict[int, tuple[int, str]] = {}  # by column: the last row, and the text
        for number, values in self._values(sheet):
            spanning = {at: each for at, each in spanning.items() if each[0] >= number}
            values = {at: text for at, (_, text) in spanning.items()} | values
            for at in values if merges else ():
                if (number, at) in merges:
                    spanning[at] = merges[number, at], values[at]
            width = max(values)
            _check_size(number, width, count := count + width)
            yield number, [values.get(at, "") for at in range(1, width + 1)]

    def _values(self, sheet: Sheet) -> Iterator[tuple[int, dict[int, str]]]:
        """Rows and columns count from 1. One without an address follows the last."""
        number, column, values = 0, 0, dict[int, str]()
        with readable_as("Excel"):
            for name, attributes, text in self._texts(sheet.part, "c", "row"):
                if name == "c":
                    letters = attributes.get("r", "").rstrip("0123456789")
                    column = column_index_from_string(letters) if letters else column + 1
                    if text and (value := self._value(attributes, text)):
                        values[column] = value
                else:
                    number = int(float(attributes.get("r", number + 1)))
                    if values:
                        yield number, values
                    column, values = 0, {}

    def _value(self, cell: dict[str, str], text: str) -> str:
        kind = cell.get("t", "n")
        if kind == "s":
            return self._strings[int(text)]
        if kind == "b":
            return str(text in ("1", "true"))
        if kind == "d":
            return as_text(datetime.from_ISO8601(text))
        if kind != "n":
            return text
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
        if (is_duration := self._dates.get(cell.get("s", "0"))) is None:
            return str(number)
        try:
            return as_text(datetime.from_excel(number, self._epoch, is_duration))
        except (OverflowError, ValueError):
            return "#VALUE!"

    def _date_styles(self, part: str | None) -> dict[str, bool]:
        """Only its style tells a date from a number. For each such, whether it is a duration."""
        formats, used = {str(id): code for id, code in BUILTIN_FORMATS.items()}, []
        for parent, name, values, _ in self._elements(part):
            if (parent, name) == ("numFmts", "numFmt"):
                formats[values.get("numFmtId", "")] = values.get("formatCode", "")[:255]
            elif (parent, name) == ("cellXfs", "xf"):
                used.append(values.get("numFmtId", "0"))
        dates = {id: is_timedelta_format(f) for id, f in formats.items() if is_date_format(f)}
        return {str(style): dates[id] for style, id in enumerate(used) if id in dates}

    def _texts(self, part: str | None, *names: str) -> Iterator[tuple[str, dict[str, str], str]]:
        """These elements, with the text within. A formula gives the value that it last showed."""
        pieces: list[str] = []
        for parent, name, attributes, text in self._elements(part):
            if name == "v" or (name == "t" and parent != "rPh"):  # which is a pronunciation
                pieces.append(text)
            elif name in names:
                yield name, attributes, _unescaped("".join(pieces))
                pieces.clear()

    def _elements(self, part: str | None) -> Iterator[Element]:
        """Each as it ends. Names lose their namespaces, which differ in the "strict" form."""
        opened: list[tuple[str, dict[str, str]]] = [("", {})]
        pieces: list[str] = []
        ended: list[Element] = []

        def start(name: str, attributes: dict[str, str]) -> None:
            if len(opened) > _DEEPEST:
                raise ValueError("its XML is nested too deeply")
            plain = {key.rpartition(":")[2]: value for key, value in attributes.items()}
            opened.append((name.rpartition(":")[2], plain))
            pieces.clear()

        def end(_: str) -> None:
            name, attributes = opened.pop()
            ended.append((opened[-1][0], name, attributes, "".join(pieces)))
            pieces.clear()

        def refuse(*_: object) -> None:
            raise ValueError("XML with a DTD, which can declare entities, is refused")

        if part is None:
            return
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = pieces.append, refuse
        with self._archive.open(part) as stream:
            while block := stream.read(2**16):
                parser.Parse(block)
                yield from ended
                ended.clear()
        parser.Parse(b"", True)
        yield from ended


def _unescaped(text: str) -> str:
    """Excel escapes a character as _x000D_, and one that takes two UTF-16 units as two of those."""
    if "_x" not in text:
        return text
    units: bytes = unescape(text).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "surrogatepass")


def _survey(archive: zipfile.ZipFile) -> dict[str, Merges]:
    """Refuses what is too large, far sooner than parsing would. Finds merged cells."""
    if sum(part.file_size for part in archive.infolist()) > LARGEST_EXPANDED:
        raise InputError(f"unzips to more than the limit of {LARGEST_EXPANDED:,} bytes")
    merges: dict[str, Merges] = {}
    for name in archive.namelist():
        rows = cells = width = 0
        for block in _blocks(archive, name) if name.endswith(".xml") else ():
            first, *widths = (len(_CELL.findall(part)) for part in _ROW.split(block))
            rows, cells = rows + len(widths), cells + first + sum(widths)
            widths.insert(0, width + first if rows > len(widths) else 0)
            _check_size(rows, max(widths), cells)
            width = widths[-1]
            for column, top, bottom in _MERGE.findall(block):
                place = int(top), column_index_from_string(column.decode())
                merges.setdefault(name, {})[place] = int(bottom)
    return merges


def _blocks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """That cut no tag."""
    with archive.open(name) as part:
        rest = b""
        while more := part.read(2**20):
            block, cut = rest + more, more.rfind(b">") + 1
            rest = more[cut:][-1000:]
            yield block[: len(block) - len(rest)]


def _check_size(rows: int, width: int, cells: int) -> None:
    for count, most, what in (
        (rows, MOST_ROWS, "rows"),
        (width, MOST_COLUMNS, "columns"),
        (cells, MOST_CELLS, "cells"),
    ):
        if count > most:
            advice = "delete the unused rows and columns, or save it as CSV"
            raise InputError(f"a sheet has more than the limit of {most:,} {what}; {advice}")
