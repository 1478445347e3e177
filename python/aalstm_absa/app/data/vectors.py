"""Reads GloVe or word2vec files as a stream, keeping only the words that a model can use."""

import re
import statistics
from collections.abc import Callable, Iterator, Set
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, quote
from ...text.notes import Notes
from ...text.spans import SURROGATE
from .source import LONGEST_RECORD, Line, LineError, opened, pieces, too_long, whole_lines

Vector = NDArray[np.float32]
_Entry = tuple[int, str, str | bytes, int]  # its line, its key, its numbers unparsed, and the size

_HEADER = re.compile(r"\s*(\d{1,9})\s+(\d{1,9})\s*")  # word2vec's: words, and size
# That header, and then a line without two numbers as text. Binary vectors have more than one.
_BINARY = re.compile(rb"(\d{1,9}) ([2-9]|\d{2,9})\n(?!\s*[^\n]*([ \t]+-?[\d.][-+\d.eE]*){2}(\s|$))")


def read_vectors(
    path: Path,
    needed: Set[str],
    extra: int,
    normalise: Callable[[str], str],
    notes: Notes | None = None,
) -> dict[str, Vector]:
    """The vectors of the `needed` words and of the file's first `extra` others.

    Keys are normalised. A word's own entry wins over another spelling's ("food" over "Food").
    """
    vectors: dict[str, Vector] = {}
    borrowed: set[str] = set()  # words that so far have another spelling's vector
    try:
        for number, key, numbers, size in _entries(path, notes or Notes()):
            word = normalise(key)
            if word in vectors:
                if word not in borrowed or key != word:
                    continue
            elif word not in needed and extra <= 0:
                continue
            extra -= word not in vectors and word not in needed
            vectors[word] = _vector(number, numbers, size)
            borrowed.discard(word) if key == word else borrowed.add(word)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if needed.isdisjoint(vectors):
        raise InputError(f"{path}: has a vector for none of the examples' words")
    return vectors


def _entries(path: Path, notes: Notes) -> Iterator[_Entry]:
    with opened(path) as stream:
        if header := _BINARY.match(stream.peek(4096)):
            entries = _binary_entries(stream, int(header[1]), int(header[2]))
        else:
            entries = _text_entries(whole_lines(pieces(stream, errors="surrogateescape")), notes)
        for entry in entries:
            if SURROGATE.search(entry[1]):  # word2vec cuts long keys, even inside a character
                notes.add("skipped, key that is not UTF-8", entry[0])
            else:
                yield entry


def _text_entries(stream: Iterator[Line], notes: Notes) -> Iterator[_Entry]:
    lines = ((number, line.strip(" \t\r\n")) for number, line in stream if line.strip())
    head, promised, count = list(islice(lines, 9)), 0, 0
    if not head:
        raise InputError("is empty")
    if header := _HEADER.fullmatch(head[0][1]):
        promised, size = map(int, header.groups())
        del head[0]
    else:
        size = statistics.mode(len(line.split()) - 1 for _, line in head)
    if head and not (size and re.search(r"\s[-+]?[\d.]\S*$", head[0][1])):
        raise LineError(head[0][0], f"expected a word and its vector, got {quote(head[0][1])}")
    for number, line in chain(head, lines):
        count += 1
        # Not split(), which would cut the keys that hold other kinds of space.
        key = line.partition(" ")[0].partition("\t")[0]
        numbers = line[len(key) :]
        if numbers.count(" ") + numbers.count("\t") > size and len(numbers.split()) > size:
            notes.add("skipped, key with a space", number)
        else:
            yield number, key, numbers, size
    if count < promised:
        raise _cut_short(promised, count)


def _binary_entries(stream: BufferedReader, promised: int, size: int) -> Iterator[_Entry]:
    """Each key is followed by a space and its float32 values."""
    if 4 * size > LONGEST_RECORD:
        raise too_long(1)
    stream.readline()
    entry, data, at = re.compile(rb"(?s)\n?([^ ]{0,4000}) (.{%d})" % (4 * size)), b"", 0
    for count in range(promised):
        if not (found := entry.match(data, at)):
            data = data[at:] + stream.read(2 * LONGEST_RECORD)
            if not (found := entry.match(data)):
                raise _cut_short(promised, count)
        at = found.end()
        yield count + 2, found[1].decode(errors="surrogateescape"), found[2], size


def _cut_short(promised: int, count: int) -> InputError:
    return InputError(f"is cut short: its header gives {promised:,} words, but it has {count:,}")


def _vector(number: int, numbers: str | bytes, size: int) -> Vector:
    try:
        with np.errstate(over="ignore"):
            values = numbers.split() if isinstance(numbers, str) else np.frombuffer(numbers, "<f4")
            vector = np.array(values, dtype=np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if len(vector) != size or not np.isfinite(vector).all():
        raise LineError(number, f"expected a word and {size} finite numbers")
    return vector
