"""Word inputs, for the LSTM models."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import regex

from ....bert.encoding import Batch, pad
from ....bert.formats import Features, window
from ....errors import UnsuitableError, quote, quote_all
from ....nn.recurrent import PADDING
from ....text.mentions import UNSPACED
from ....text.notes import Notes
from ....text.spans import Span
from ...data.example import Example
from ..description import VOCABULARY_FILE

UNKNOWN, FIRST_WORD = 1, 2
MOST_WORDS = 2000  # since a batch is padded to its longest text

# Saved vocabularies depend on this: a change to it is a change of the folder's format.
_WORD = regex.compile(
    rf"""
      n't\b | '(?:s|m|d|re|ve|ll)\b    # as GloVe splits them
    | \d+(?:[.,]\d+)+
    | (?:(?!n't\b)[\w--{UNSPACED}])+
    | \.{{2,}}
    | (?=\S)\X
    """,
    regex.VERBOSE | regex.VERSION1,
)
_MARKED_CHARACTER = regex.compile(r".\p{M}*", regex.DOTALL)


def normalise(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def split_words(text: str) -> list[str]:
    return _WORD.findall(normalise(text))


def words_of(example: Example) -> tuple[list[str], list[str], list[str]]:
    """The words before the aspect, of it, and after it. With no span, all come before."""
    before, inside, after = (split_words(example.text[slice(*part)]) for part in _parts(example))
    return before, inside, after


def located_words(example: Example) -> list[Span]:
    """Where each of `words_of` is in the text."""
    spans = []
    for start, end in _parts(example):
        if (part := example.text[start:end]).isascii():  # then normalising moves nothing
            spans += [(start + w.start(), start + w.end()) for w in _WORD.finditer(part.lower())]
            continue
        origins = _origins(example.text, start, end)
        for word in _WORD.finditer(normalise(example.text[start:end])):
            first, last = (
                origins[min(i, len(origins) - 1)] for i in (word.start(), word.end() - 1)
            )
            spans.append((first[0], last[1]))
    return spans


def _origins(text: str, start: int, end: int) -> list[Span]:
    """For each character of the normalised part, the characters of the text that it came from."""
    units: list[tuple[Span, int]] = []  # with the length that each is given
    for found in _MARKED_CHARACTER.finditer(text, start, end):
        span, length = found.span(), len(normalise(found[0]))
        if units and not found[0].isascii():  # Korean letters, for one, join into syllables
            (first, _), before = units[-1]
            if (joined := len(normalise(text[first : span[1]]))) != before + length:
                span, length = (first, span[1]), joined
                units.pop()
        units.append((span, length))
    return [span for span, length in units for _ in range(length)]


def _parts(example: Example) -> tuple[Span, Span, Span]:
    start, end = example.span or (len(example.text), len(example.text))
    return (0, start), (start, end), (end, len(example.text))


def _window_of(example: Example) -> tuple[list[str], Span, slice]:
    """All the words, which of them are the aspect, and which are kept."""
    before, inside, after = words_of(example)
    words, first = before + inside + after, len(before) if inside else 0
    aspect = first, first + len(inside)
    return words, aspect, window(len(words), *aspect, MOST_WORDS)


@dataclass(frozen=True)
class WordInputs:
    words: list[str]  # the first has the id FIRST_WORD
    categories: list[str]  # none, if the aspects are terms

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, FIRST_WORD)}

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        words, (first, end), kept = _window_of(example)
        if notes and len(words) > MOST_WORDS:
            notes.add(f"cut to the {MOST_WORDS:,} words around the aspect")
        return {
            "input_ids": self.word_ids(words[kept]),
            "aspect_ids": self._aspect_ids(example.aspect),
            "aspect_span": [max(first, kept.start) - kept.start, min(end, kept.stop) - kept.start],
        }

    def token_spans(self, example: Example) -> list[Span | None]:
        return [*located_words(example)[_window_of(example)[2]]] or [None]

    def collate(self, features: Sequence[Features]) -> Batch:
        return {key: pad(features, key, PADDING) for key in features[0]}

    def save(self, folder: Path) -> None:
        (folder / VOCABULARY_FILE).write_text(json.dumps(asdict(self)))

    def word_ids(self, words: list[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words] or [UNKNOWN]

    def _aspect_ids(self, aspect: str) -> list[int]:
        if not self.categories:
            return self.word_ids(split_words(aspect))
        if normalise(aspect) not in self.categories:
            known = quote_all(self.categories)
            raise UnsuitableError(f"the model has no category {quote(aspect)}; it knows {known}")
        return [self.categories.index(normalise(aspect))]
