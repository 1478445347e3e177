"""Reads a workbook with calamine. It runs as a process of its own, which a file can make abort.

Its input is a line with the workbook's size, the bytes, and then a JSON line for each request: a
sheet's name, and how many rows, or null for all. It answers in JSON lines: first the sheets'
names, and then for each request the rows and a null. A string stands for an error.
"""

import faulthandler
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from itertools import islice
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum


def rows(sheet: Any, longest: int) -> Iterator[tuple[int, list[Any]]]:
    """Those that are not empty. A cell that is merged down several rows is in each."""
    bottoms = {top: bottom for top, (bottom, _) in sheet.merged_cell_ranges if bottom > top[0]}
    spanning: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
    for index, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        if row.count("") < len(row):
            cells = [""] * sheet.start[1] + row
            for at, cell in enumerate(cells) if bottoms else ():
                if (index, at) in bottoms:
                    spanning[at] = bottoms[index, at], cell
                elif cell == "" and at in spanning and spanning[at][0] >= index:
                    cells[at] = spanning[at][1]
            if sum(len(cell) for cell in cells if isinstance(cell, str)) > longest:
                raise ValueError(f"row {index + 1} is over the limit of {longest:,} characters")
            while cells[-1] == "":
                cells.pop()
            yield index + 1, cells


def serve(most_seconds: float, most_bytes: int, longest_row: int) -> None:
    faulthandler.dump_traceback_later(most_seconds, exit=True)  # which also stops native code
    with suppress(ImportError, ValueError):  # on Windows, or under a lower limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))
    requests = sys.stdin.buffer
    book = CalamineWorkbook.from_filelike(BytesIO(requests.read(int(requests.readline()))))
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    print(_json({s.name: s.visible == SheetVisibleEnum.Visible for s in sheets}), flush=True)
    load = lru_cache(1)(book.get_sheet_by_name)
    for name, count in map(json.loads, requests):
        found = rows(load(name, load_merged_cells=True), longest_row)
        for row in islice(found, count):
            if count is None:  # from here on, the reader sets the pace
                faulthandler.cancel_dump_traceback_later()
            sys.stdout.write(_json(row) + "\n")
        print("null", flush=True)


def _as_text(cell: Any) -> str:
    """A date, a time, or an error such as #VALUE!."""
    return str(getattr(cell, "value", cell)).removesuffix(" 00:00:00")


_json = json.JSONEncoder(default=_as_text).encode

if __name__ == "__main__":
    try:
        serve(*map(json.loads, sys.argv[1:]))
    except Exception as error:
        print(_json(str(error)))
