"""The records of a JSON file, one at a time and with their lines, in flat memory."""

import json
import re
from collections.abc import Iterator

from ...errors import quote
from .source import LONGEST_RECORD, Line, LineError, filled_lines, too_long

Record = tuple[int, str | None, object]  # its line, its key in an object, and its value

_SPACE = re.compile(r"\s*")
_OBJECTS = re.compile(r"\[\s*\{")
_RETURN = re.compile(r"\r\Z")
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is harmless


def line_values(stream: Iterator[Line]) -> Iterator[Record]:
    """JSON Lines."""
    for number, line in filled_lines(stream):
        try:
            yield number, None, _DECODER.decode(line.lstrip("\ufeff").removesuffix(","))
        except (ValueError, RecursionError) as error:
            raise _broken(number, error) from None


def members(stream: Iterator[Line]) -> Iterator[Record]:
    """The values of one large array or object. An array in that object gives its own values."""
    window = _Window(stream)
    yield from _members(window)
    if window.peek():
        raise LineError(window.line, "broken JSON: more text after the end")


def _members(window: "_Window") -> Iterator[Record]:
    closing, listed = "]" if window.take("[{") == "[" else "}", None
    more = window.peek() != closing or not window.take(closing)
    while more:
        key = None
        if closing == "}":
            key = str(window.value()[1])
            window.take(":")
        if key is not None and window.has_objects_next():
            if listed is not None:
                cause = f"has two lists of records, {quote(listed)} and {quote(key)}"
                raise LineError(window.line, f"{cause}; save the one to read as a file of its own")
            listed = key
            yield from _members(window)
        else:
            line, value = window.value()
            yield line, key, value
        more = window.take("," + closing) == ","


def _broken(line: int, error: Exception) -> LineError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else error
    return LineError(line, f"broken JSON: {getattr(error, 'msg', cause)}".removesuffix(" at"))


class _Window:
    """Enough of the text ahead to hold the longest record allowed."""

    def __init__(self, stream: Iterator[Line]) -> None:
        # So that lines can be counted by their LF. A string holds its own line breaks as escapes.
        stream = ((number, _RETURN.sub("\n", piece)) for number, piece in stream)
        self.line, self._text = next(stream)
        self._stream, self._at, self._ended = stream, 0, False

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            self._fill()
            space = _SPACE.match(self._text, self._at)
            if not space or space.end() == self._at:
                return self._text[self._at : self._at + 1]
            self._move_to(space.end())

    def has_objects_next(self) -> bool:
        return self.peek() == "[" and bool(_OBJECTS.match(self._text, self._at))

    def take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            got = repr(found) if found else "the end of the file"
            expected = " or ".join(map(repr, allowed))
            raise LineError(self.line, f"broken JSON: expected {expected}, got {got}")
        self._at += 1
        return found

    def value(self) -> tuple[int, object]:
        self.peek()
        line, start = self.line, self._at
        try:
            value, end = _DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            cut_off = error.msg.startswith("Unterminated") or error.pos - start > LONGEST_RECORD
            if cut_off and not self._ended:
                raise too_long(line) from None
            raise _broken(line + self._text.count("\n", start, error.pos), error) from None
        except (ValueError, RecursionError) as error:
            raise _broken(line, error) from None
        if end - start > LONGEST_RECORD:
            raise too_long(line)
        self._move_to(end)
        return line, value

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _fill(self) -> None:
        size = len(self._text) - self._at
        if self._ended or size > 2 * LONGEST_RECORD:
            return
        parts = [self._text[self._at :]]
        for _, piece in self._stream:
            parts.append(piece)
            if (size := size + len(piece)) > 3 * LONGEST_RECORD:
                break
        else:
            self._ended = True
        self._text, self._at = "".join(parts), 0
