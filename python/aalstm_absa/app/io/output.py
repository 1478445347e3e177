"""Writes records as CSV, TSV, JSON or Excel, by the file's suffix. No cell can run as a formula."""

import csv
import io
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

from ...errors import InputError
from . import terminal
from .storage import replacing

Record = dict[str, Any]

FORMULA = re.compile(r"(?!-?\d+(\.\d+)?$)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_FORMATS |= {".json": "json", ".xlsx": "xlsx"}
_NOT_WRITTEN = re.compile(
    r"\.(xls[mb]?|ods|numbers|parquet|pq|arrow|feather|xml|html?|pdf|docx?|db|sqlite|pkl|ya?ml"
    r"|gz|bz2|xz|zip|zst)"
)
_EXCEL_ROWS, _EXCEL_CELL, _EXCEL_DIGITS = 2**20, 32_767, 15


def format_of(out: Path | None, default: str, as_json: bool = False) -> str:
    suffix = out.suffix.lower() if out else ""
    if _NOT_WRITTEN.fullmatch(suffix):
        raise InputError(f"{out}: {suffix} is not written; use one of {', '.join(_FORMATS)}")
    if as_json and suffix == ".xlsx":
        raise InputError(f"{out}: --json writes JSON Lines, which is not a workbook")
    return "jsonl" if as_json else _FORMATS.get(suffix, default)


def write(
    records: Iterable[Record], out: Path | None, format: str, labels: Sequence[str] = ()
) -> None:
    """To a new file, or to standard output. In a table, each of `labels` has its probability."""
    if not out:
        return _write_text(records, sys.stdout, format, labels)
    with replacing(out, must_be_new=True) as draft:
        if format == "xlsx":
            return _write_workbook(_rows(records, labels), draft)
        codec = "utf-8" if "json" in format else "utf-8-sig"  # by which Excel knows UTF-8
        with draft.open("w", encoding=codec, newline="") as output:
            return _write_text(records, output, format, labels)


def with_id_column(records: Iterable[Record]) -> Iterator[Record]:
    """A table's header is its first record's keys, so records wait on disk until one has an id."""
    records = iter(records)
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        first_with_id = []
        for record in records:
            if "id" in record:
                first_with_id.append(record)
                break
            waiting.write(json.dumps(record) + "\n")
        waiting.seek(0)
        for line in waiting:
            yield ({"id": None} if first_with_id else {}) | json.loads(line)
    yield from first_with_id
    yield from records


def _write_text(
    records: Iterable[Record], output: TextIO, format: str, labels: Sequence[str]
) -> None:
    if format == "jsonl":
        output.writelines(terminal.json_line(record) + "\n" for record in records)
    elif format == "json":
        output.write("[")
        for index, record in enumerate(records):
            output.write("," * bool(index) + "\n" + terminal.json_line(record))
        output.write("\n]\n")
    else:
        # Text is always quoted, so that a spreadsheet that splits at semicolons leaves it whole.
        delimiter = "\t" if format == "tsv" else ","
        writer = csv.writer(
            output, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
        )
        writer.writerows(map(_inert, row) for row in _rows(records, labels))


def _rows(records: Iterable[Record], labels: Sequence[str]) -> Iterator[list[object]]:
    keys = None
    for record in records:
        if keys is None:
            keys = [key for key in record if key != "probabilities"]
            yield [_plain(name) for name in (*keys, *(f"p_{label}" for label in labels))]
        shares = [round(share, 6) for share in record.get("probabilities", {}).values()]
        yield [*(_plain(record.get(key)) for key in keys), *(shares or [None] * len(labels))]


def _plain(cell: object) -> object:
    if isinstance(cell, list | tuple):
        return terminal.json_line(cell)
    return terminal.harmless(cell) if isinstance(cell, str) else cell


def _inert(cell: object) -> object:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    return "'" + cell if isinstance(cell, str) and FORMULA.match(cell) else cell


def _write_workbook(rows: Iterator[list[object]], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell(value: object) -> object:
        if isinstance(value, int) and abs(value) >= 10**_EXCEL_DIGITS:
            value = str(value)
        if not isinstance(value, str):
            return value
        # Excel's own escapes: for what looks like one, and for the CR that XML would drop.
        text = re.sub(
            r"_(?=x[0-9A-Fa-f]{4}_)|[\r\ufffe\uffff]", lambda c: f"_x{ord(c[0]):04X}_", value
        )
        if len(text) > _EXCEL_CELL:
            raise InputError(f"a text is over Excel's {_EXCEL_CELL:,} characters; write .csv")
        typed = WriteOnlyCell(sheet, text)
        typed.data_type = "s"  # or one that begins with = would be a formula
        return typed

    header, book = next(rows, []), Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"
    # openpyxl keeps the rows in a temporary file, which must go with the draft.
    usual, tempfile.tempdir = tempfile.tempdir, str(path.parent)
    try:
        sheet.append(list(map(cell, header)))
    finally:
        tempfile.tempdir = usual
    with closing(sheet):
        for number, row in enumerate(rows, 2):
            if number > _EXCEL_ROWS:
                raise InputError(f"there are more than Excel's {_EXCEL_ROWS:,} rows; write .csv")
            sheet.append(list(map(cell, row)))
    book.save(zipped := io.BytesIO())
    path.write_bytes(zipped.getbuffer())  # a zip that met a full disk would try again at exit
