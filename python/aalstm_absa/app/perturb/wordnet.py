"""Antonyms and verbs, from WordNet's database files (the format of wndb(5))."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from ...errors import InputError
from ..data.source import LineError, filled_lines, opened, pieces

DEBIAN_FOLDER = Path("/usr/share/wordnet")

T = TypeVar("T")

# The regular endings of a verb, what each stands for in its base form, and its form of "do".
_ENDINGS = [
    ("", "", "do"),
    ("s", "", "does"),
    ("es", "", "does"),
    ("ies", "y", "does"),
    ("d", "", "did"),
    ("ed", "", "did"),
    ("ied", "y", "did"),
]


class _Entry(NamedTuple):
    attested_senses: int  # those found in WordNet's tagged texts: a measure of how usual it is
    first_synset: int


class _Synset(NamedTuple):
    words: list[str]
    opposites: list[int]


@dataclass(frozen=True)
class Lexicon:
    """Empty, it leaves everything to negation."""

    antonyms: dict[str, list[str]] = field(default_factory=dict)  # of adjectives and adverbs
    verbs: frozenset[str] = frozenset()  # words that are more often verbs than either
    nouns: frozenset[str] = frozenset()  # those of them that are as often nouns

    def as_verb(self, word: str, may_be_noun: bool) -> tuple[str, str] | None:
        """("does", "work") for "works"."""
        for ending, base_ending, auxiliary in _ENDINGS:
            base = word.removesuffix(ending) + base_ending
            if word.endswith(ending) and base in self.verbs:
                is_noun = may_be_noun and base in self.nouns and auxiliary != "did"
                return None if is_noun else (auxiliary, base)
        return None


def read_lexicon(folder: Path) -> Lexicon:
    """Only a word's commonest sense counts: "fine" has "coarse" as an antonym of a rare one."""
    if (folder / "dict").is_dir():  # as in Princeton's archive
        folder /= "dict"
    if not (folder / "data.adj").is_file():
        raise InputError(f"{folder}: is not a WordNet folder, which would hold data.adj")
    attested: dict[str, int] = {}
    antonyms: dict[str, list[str]] = {}
    for part in ("adj", "adv"):
        synsets = dict(_records(folder / f"data.{part}", _synset))
        for word, entry in _records(folder / f"index.{part}", _entry):
            opposed = synsets.get(entry.first_synset, _Synset([], [])).opposites
            found = [w for at in opposed if at in synsets for w in synsets[at].words if w.isalpha()]
            if found and (word not in antonyms or entry.attested_senses > attested[word]):
                antonyms[word] = sorted(set(found))
            attested[word] = max(attested.get(word, 0), entry.attested_senses)
    verbs = {
        word: entry.attested_senses
        for word, entry in _records(folder / "index.verb", _entry)
        if entry.attested_senses > attested.get(word, -1)
    }
    nouns = frozenset(
        word
        for word, entry in _records(folder / "index.noun", _entry)
        if word in verbs and entry.attested_senses >= verbs[word]
    )
    return Lexicon(antonyms, frozenset(verbs), nouns)


def _records(path: Path, parse: Callable[[list[str]], T]) -> Iterator[T]:
    try:
        with opened(path) as stream:
            for number, line in filled_lines(pieces(stream)):
                if re.match(r"\d{1,2}(?:\s+(?![nvar] \d)|$)", line):  # the licence's numbered lines
                    continue
                try:
                    yield parse(line.partition("|")[0].split())
                except (ValueError, IndexError):
                    raise LineError(number, "is not in WordNet's format") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _entry(fields: list[str]) -> tuple[str, _Entry]:
    senses = int(fields[2])
    return fields[0], _Entry(int(fields[-senses - 1]), int(fields[-senses]))


def _synset(fields: list[str]) -> tuple[int, _Synset]:
    end = 4 + 2 * int(fields[3], 16)
    words = [word.partition("(")[0].lower() for word in fields[4:end:2]]  # as in "galore(ip)"
    pointers = range(end + 1, end + 1 + 4 * int(fields[end]), 4)
    opposites = [int(fields[at + 1]) for at in pointers if fields[at] == "!"]
    return int(fields[0]), _Synset(words, opposites)
