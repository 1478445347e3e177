"""Word inputs, for the LSTM models."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import regex

from ..data.example import Example
from ..data.reading import Notes
from ..errors import UnsuitableError, quote, quote_all
from .inputs import Batch, Features, pad, window

VOCABULARY_FILE = "vocabulary.json"
PADDING, UNKNOWN, FIRST_WORD = 0, 1, 2
MOST_WORDS = 2000  # since a batch is padded to its longest text

# Scripts written without spaces, where each character stands for a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Saved vocabularies depend on this: a change to it is a change of the folder's format.
_WORD = regex.compile(
    rf"""
      n't\b | '(?:s|m|d|re|ve|ll)\b    # as GloVe splits them
    | \d+(?:[.,]\d+)+
    | (?:(?!n't\b)[\w--{_UNSPACED}])+
    | \.{{2,}}
    | (?=\S)\X
    """,
    regex.VERBOSE | regex.VERSION1,
)


def normalise(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def split_words(text: str) -> list[str]:
    return _WORD.findall(normalise(text))


def words_of(example: Example) -> tuple[list[str], list[str], list[str]]:
    """The words before the aspect, of it, and after it. With no span, all come before."""
    start, end = example.span or (len(example.text), len(example.text))
    before, after = example.text[:start], example.text[end:]
    return split_words(before), split_words(example.text[start:end]), split_words(after)


@dataclass(frozen=True)
class WordInputs:
    words: list[str]  # the first has the id FIRST_WORD
    categories: list[str]  # none, if the aspects are terms

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, FIRST_WORD)}

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        before, inside, after = words_of(example)
        words, first = before + inside + after, len(before) if inside else 0
        kept = window(len(words), first, first + len(inside), MOST_WORDS)
        if notes and len(words) > MOST_WORDS:
            notes.add(f"cut to the {MOST_WORDS:,} words around the aspect")
        return {
            "input_ids": self._word_ids(words[kept]),
            "aspect_ids": self._aspect_ids(example.aspect),
            "aspect_words": [first - kept.start, first - kept.start + len(inside)],
        }

    def collate(self, features: Sequence[Features]) -> Batch:
        return {key: pad(features, key, PADDING) for key in features[0]}

    def save(self, folder: Path) -> None:
        (folder / VOCABULARY_FILE).write_text(json.dumps(asdict(self)))

    def _word_ids(self, words: list[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words] or [UNKNOWN]

    def _aspect_ids(self, aspect: str) -> list[int]:
        if not self.categories:
            return self._word_ids(split_words(aspect))
        if normalise(aspect) not in self.categories:
            known = quote_all(self.categories)
            raise UnsuitableError(f"the model has no category {quote(aspect)}; it knows {known}")
        return [self.categories.index(normalise(aspect))]
