"""Turns a file into numbered text, as a stream. Every reader goes through here."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import InputError, quote, quote_all

LONGEST_RECORD = 1_000_000  # characters of one line, row, JSON value or XML sentence

Line = tuple[int, str]  # its number, and its text with any newline

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MARKS = {  # UTF-32's first, since one begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!(?i:utf))([\w-]+)""")
_UNDECODED = re.compile("[\udc80-\udcff]")


class LineError(InputError):
    """A fault at a line of the file being read. Whoever opened the file adds its name."""

    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


def too_long(line: int) -> LineError:
    return LineError(line, f"a record is longer than the limit of {LONGEST_RECORD:,} characters")


def pieces(path: Path, encoding: str | None = None) -> Iterator[Line]:
    """The file's lines, with one past the limit cut into pieces: XML and JSON may be one line."""
    number = 1
    try:
        with ExitStack() as stack:
            stream = _decompressed(stack.enter_context(path.open("rb")), stack)
            codec = _encoding(stream.peek(256), encoding)
            text = stack.enter_context(io.TextIOWrapper(stream, codec, "surrogateescape"))
            while piece := text.readline(LONGEST_RECORD + 1):
                if "\0" in piece:
                    cause = "is binary, or UTF-16 without a byte-order mark (--encoding utf-16-le)"
                    raise LineError(number, f"holds a NUL, so the file {cause}")
                if not piece.isascii() and _UNDECODED.search(piece):
                    raise UnicodeError
                yield number, piece
                number += piece.endswith("\n")
    except UnicodeError:
        advice = "save it as UTF-8, or name its encoding (--encoding cp1252 for Western Windows)"
        raise LineError(number, f"not {codec.upper()} text; {advice}") from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"the compressed data is damaged ({error})") from None
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None


def whole_lines(stream: Iterator[Line]) -> Iterator[Line]:
    for number, piece in stream:
        if len(piece) - piece.endswith("\n") > LONGEST_RECORD:
            raise too_long(number)
        yield number, piece


def filled_lines(stream: Iterator[Line]) -> Iterator[Line]:
    """The lines that are not blank, stripped."""
    return ((number, text) for number, line in whole_lines(stream) if (text := line.strip()))


def _decompressed(raw: io.BufferedReader, stack: ExitStack) -> Any:
    start = raw.peek(8)
    if start.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(raw))
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise InputError("is a spreadsheet or a document; save it as CSV (UTF-8)")
        if len(names) != 1:
            raise InputError(f"holds {len(names)} files ({quote_all(names)}); unzip the one to use")
        try:
            return stack.enter_context(archive.open(names[0]))
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"cannot be unzipped ({error})") from None
    for magic, decompress in _DECOMPRESSORS.items():
        if start.startswith(magic):
            return stack.enter_context(decompress(raw))
    return raw


def _encoding(start: bytes, named: str | None) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    declared = _XML_ENCODING.match(start)
    encoding = named or (declared[1].decode() if declared else "utf-8")
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise InputError(f"{quote(encoding)} is not a known text encoding") from None
    return encoding
