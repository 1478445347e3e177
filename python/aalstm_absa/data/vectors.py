"""Reads GloVe or word2vec text as a stream, keeping only the words that a model can use."""

from collections.abc import Callable, Iterator, Set
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, quote
from .source import Line, LineError, pieces, whole_lines

Vector = NDArray[np.float32]


def read_vectors(
    path: Path, needed: Set[str], extra: int, normalise: Callable[[str], str]
) -> dict[str, Vector]:
    """The vectors of the `needed` words and of the file's first `extra` others.

    Keys are normalised. A word's own entry wins over another spelling's ("food" over "Food").
    """
    vectors: dict[str, Vector] = {}
    borrowed: set[str] = set()  # words that so far have another spelling's vector
    try:
        for number, key, line, size in _entries(whole_lines(pieces(path))):
            word = normalise(key)
            if word in vectors:
                if word not in borrowed or key != word:
                    continue
            elif word not in needed and extra <= 0:
                continue
            vector = _vector(number, line[len(key) :], size)
            if vector is None:
                continue
            extra -= word not in vectors and word not in needed
            vectors[word] = vector
            borrowed.discard(word) if key == word else borrowed.add(word)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if needed.isdisjoint(vectors):
        raise InputError(f"{path}: has a vector for none of the examples' words")
    return vectors


def _entries(lines: Iterator[Line]) -> Iterator[tuple[int, str, str, int]]:
    """Each line's number, first word and text, with the size of the file's vectors."""
    size = promised = count = 0
    for number, line in lines:
        if line.isspace():
            continue
        if not size:
            fields = line.split()
            if len(fields) == 2 and all(field.isdecimal() and len(field) < 10 for field in fields):
                promised, size = map(int, fields)  # word2vec's header
                continue
            size = len(fields) - 1
            if not size or not _is_number(fields[-1]):
                raise LineError(number, f"expected a word and its vector, got {quote(line)}")
        count += 1
        # Not split(), which would cut the keys that hold other kinds of space.
        line = line.lstrip(" \t")
        yield number, line.partition(" ")[0].partition("\t")[0], line, size
    if count < promised:
        raise InputError(f"is cut short: its header gives {promised:,} words, but it has {count:,}")


def _vector(number: int, numbers: str, size: int) -> Vector | None:
    """None if the line's key goes on after a space, as a few of GloVe's do."""
    fields = numbers.split()
    if len(fields) > size and not all(map(_is_number, fields[:-size])):
        return None
    try:
        with np.errstate(over="ignore"):
            vector = np.array(fields, dtype=np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if len(vector) != size or not np.isfinite(vector).all():
        raise LineError(number, f"expected a word and {size} finite numbers")
    return vector


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
