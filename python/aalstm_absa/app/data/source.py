"""Opens a file as a stream of bytes, or of numbered text. Every reader goes through here."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bs4.dammit import EncodingDetector

from ...errors import InputError, is_out_of_memory, quote, quote_all

LONGEST_RECORD = 1_000_000  # characters of one line, row, JSON value or XML sentence
LARGEST_EXPANDED = 2**30  # bytes of a workbook, or of a Parquet file's group of rows
ZIP = b"PK\x03\x04"

Line = tuple[int, str]  # its number, and its text with the line break that the file gives it

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class LineError(InputError):
    """A fault at a line of the file being read. Whoever opened the file adds its name."""

    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


class NotTextError(LineError):
    """To which a caller that takes an encoding can add its advice."""


def too_long(line: int) -> LineError:
    return LineError(line, f"a record is longer than the limit of {LONGEST_RECORD:,} characters")


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed."""
    try:
        with ExitStack() as stack:
            yield _decompressed(stack.enter_context(path.open("rb")), stack)
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"the compressed data is damaged ({error})") from None
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None


@contextmanager
def readable_as(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, the XML parser and each library have their own types
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"cannot be read as {kind} ({quote(str(error), 200)})") from None


def pieces(
    stream: io.BufferedReader, encoding: str | None = None, errors: str = "strict"
) -> Iterator[Line]:
    """The lines, with one past the limit cut into pieces: XML and JSON may be one line."""
    # The byte-order mark's, the named one, or the XML declaration's, which cannot be UTF-16 if it
    # can be read as ASCII. UTF-8 takes the place of the library's guess.
    named, number = [encoding] if encoding else [], 1
    detector = EncodingDetector(stream.peek(256)[:256], None, False, ["utf-16", "utf-32"], named)
    detector.chardet_encoding = "utf-8"
    try:
        text = io.TextIOWrapper(stream, next(detector.encodings), errors, newline="")
        while piece := text.readline(LONGEST_RECORD + 2):
            if "\0" in piece:
                cause = "is binary, or UTF-16 without a byte-order mark"
                raise NotTextError(number, f"holds a NUL, so the file {cause}")
            yield number, piece.removeprefix("\ufeff") if number == 1 else piece
            number += piece.endswith(("\n", "\r"))
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        raise NotTextError(number, f"not {error.encoding.upper()} text") from None
    except (LookupError, UnicodeError):
        raise InputError(
            f"{quote(next(detector.encodings))} is not a known text encoding"
        ) from None


def whole_lines(stream: Iterator[Line]) -> Iterator[Line]:
    for number, piece in stream:
        if len(piece) > LONGEST_RECORD and len(piece.rstrip("\r\n")) > LONGEST_RECORD:
            raise too_long(number)
        yield number, piece


def filled_lines(stream: Iterator[Line]) -> Iterator[Line]:
    """The lines that are not blank, stripped."""
    return ((number, text) for number, line in whole_lines(stream) if (text := line.strip()))


def _decompressed(raw: io.BufferedReader, stack: ExitStack) -> Any:
    start = raw.peek(8)
    if start.startswith(ZIP):
        archive = stack.enter_context(zipfile.ZipFile(raw))
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if any(re.search(r"(^|[/\\])workbook\.xml$", name, re.IGNORECASE) for name in names):
            raw.seek(0)
            return raw
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise InputError("is a spreadsheet or a document; save it as .xlsx or CSV (UTF-8)")
        if len(names) != 1:
            raise InputError(f"holds {len(names)} files ({quote_all(names)}); unzip the one to use")
        try:
            return stack.enter_context(archive.open(names[0]))
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"cannot be unzipped ({error})") from None
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("is an old or a password-protected Excel file; save it as .xlsx or CSV")
    for magic, decompress in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return stack.enter_context(decompress(raw))
    return raw
