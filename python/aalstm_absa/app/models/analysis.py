"""From a user's rows to predictions: sentences, aspects, answers, and the way back to the rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from typing import Any, NamedTuple

from ...errors import InputError, quote
from ...text.mentions import cuts_a_word, folded, mentions, plurals
from ...text.notes import Notes
from ...text.spans import Span, check_text
from ..data.columns import as_text, column_named, key_of
from ..data.example import Example, Prediction, Prepared, prepared
from ..data.files import Source, name_of, stream
from ..data.reading import ANSWERS, ASPECTS, Reading, ReadOptions, Role
from ..data.sentences import sentence_of, sentences, within
from ..data.terms import words_within
from .predictor import Predictor

_ROWS_AT_ONCE = 512
_LEFT_OUT = "given no label, since its aspect is in markup or in what --ignore leaves out"
_NONE_FOUND = "texts in which no aspect was found"


class _Query(NamedTuple):
    part: Span  # of the prepared text
    example: Example  # whose text is that part


@dataclass(frozen=True)
class Analysis:
    model: Predictor[Any]
    aspects: Sequence[str] = ()  # to look for in every text
    split: bool | None = None  # None: only where the aspects are found by the model
    find_aspects: bool = False  # even in rows that give one
    keep: Sequence[str] = ()
    ignore: Sequence[str] = ()  # regular expressions, for what the model is not to read
    numbers_rows: bool = True

    def __post_init__(self) -> None:
        if self.find_aspects and not self.model.finder:
            raise InputError("this model has no finder; train one with --find-aspects")
        _patterns(self.ignore)
        for aspect in self.aspects:
            check_text(aspect, "aspect")
            if self.model.task == "category":  # one that it lacks is an error
                self.model.features(self.model.examples(aspect, aspect)[0])

    @property
    def searches(self) -> bool:
        return bool(self.aspects or self.model.finder)

    def reading(self, options: ReadOptions) -> Reading:
        own = replace(
            options,
            task=self.model.task,
            labelled=False,
            bare_texts=self.searches,
            ignored=ANSWERS + ASPECTS if self.aspects or self.find_aspects else ANSWERS,
            keep=tuple(self.keep) or None,
        )
        return Reading(own)

    def given(self, text: str, aspects: str | Sequence[str | Span], notes: Notes) -> list[Example]:
        """The rows of one text. Here an aspect that the model cannot take is an error."""
        rows = self.model.examples(text, aspects, notes)
        for row in rows:
            self.model.features(row.readable())
        return rows

    def rows(self, source: Source, reading: Reading) -> Iterator[Example]:
        """Those of a file, as long as the column that was taken for the aspects looks like them."""
        rows, given, absent = stream(source, reading), 0, 0
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            role: Role = "aspect" if "aspect" in reading.guessed else "start"
            name = reading.guessed.get(role)
            is_meant = name == "aspect" and not isinstance(source, str | PathLike)  # by a program
            if name and not is_meant and self.model.task != "category":
                given += sum(bool(row.aspect) for row in chunk)
                absent += sum(bool(row.aspect) and not _is_in_text(row, role) for row in chunk)
                if 2 * absent > given:
                    raise InputError(
                        f"{name_of(source)}{reading.place}: the column {quote(name)} was taken for "
                        f"the aspects, but {absent:,} of {given:,} are not words of their texts. "
                        f"Give --find-aspects or --aspect to pass it over, or --{role}-column "
                        f"{quote(name)} if it is right"
                    )
            yield from chunk

    def predictions(self, rows: Iterable[Example], notes: Notes) -> Iterator[Prediction]:
        """In order and in flat memory. A text without aspects has one, with no aspect."""
        numbered, ignored = enumerate(rows, 1), _patterns(self.ignore)
        while chunk := dict(islice(numbered, _ROWS_AT_ONCE)):
            cleaned = {number: prepared(row, ignored) for number, row in chunk.items()}
            queries = self._queries({n: each.example for n, each in cleaned.items()}, notes)
            asked = (query.example for each in queries.values() for query in each)
            answers = self.model.predictions(asked, notes)
            for number, row in cleaned.items():
                for query in queries[number]:
                    yield self._joined(number, row, query.part, next(answers))
                if not queries[number]:
                    notes.add(_LEFT_OUT if row.original.aspect else _NONE_FOUND)
                    yield self._joined(number, row, None, self.model.prediction(row.example, None))

    def _queries(self, rows: dict[int, Example], notes: Notes) -> dict[int, list[_Query]]:
        is_category, queries, searched = self.model.task == "category", {}, []
        for number, row in rows.items():
            given = []
            if row.aspect:
                given = [row]
            elif self.aspects and not is_category:
                given = self._mentioned(row, notes)
            elif self.model.finder and row.text.strip():
                parts = [(0, len(row.text))] if self.split is False else sentences(row.text)
                searched += [(number, _Query(part, within(row, part))) for part in parts]
            elif row.text.strip():
                given = [replace(row, aspect=aspect) for aspect in self.aspects]
            parts = [sentence_of(each) if self.split else (0, len(row.text)) for each in given]
            queries[number] = list(map(_Query, parts, map(within, given, parts)))
        if self.model.finder:
            wanted = set(map(folded, self.aspects))
            answers = self.model.finder.predictions([query.example for _, query in searched], notes)
            for (number, (part, sentence)), answer in zip(searched, answers, strict=True):
                queries[number] += [
                    _Query(part, each)
                    for each in _found(sentence, answer["found"])
                    if not wanted or folded(each.aspect) in wanted
                ]
        return queries

    def _mentioned(self, row: Example, notes: Notes) -> list[Example]:
        spans = {
            span
            for term in self.aspects
            for span in mentions(row.text, term) + plurals(row.text, term, notes)
        }
        return [replace(row, aspect=row.text[slice(*span)], span=span) for span in sorted(spans)]

    def _joined(
        self, number: int, cleaned: Prepared, part: Span | None, found: Prediction
    ) -> Prediction:
        """With the user's whole text, offsets into it, and the user's columns."""
        found = cleaned.restored(found, part[0] if part else 0)
        if self.numbers_rows and (self.searches or self.split):
            first, last = cleaned.plain.in_original(part) if part else (None, None)
            found |= {"row": number, "sentence_start": first, "sentence_end": last}
        cells, kept = cleaned.original.cells or {}, {}
        for wanted in self.keep:
            name = column_named(wanted, list(cells))
            value = None if name is None else cells[name]
            is_taken = key_of(wanted) in map(key_of, found) or wanted.startswith("p_")
            is_plain = isinstance(value, str | int) or (
                isinstance(value, float) and value - value == 0
            )
            kept[f"input_{wanted}" if is_taken else wanted] = (
                value if is_plain else as_text(value) or None
            )
        return found | kept


def _found(sentence: Example, aspects: Iterable[tuple[str, Span | None]]) -> Iterator[Example]:
    for aspect, marked in aspects:
        if not marked:  # a category
            yield replace(sentence, aspect=aspect)
        elif span := words_within(sentence.text, marked):
            yield replace(sentence, aspect=sentence.text[slice(*span)], span=span)


def _is_in_text(row: Example, given_by: Role) -> bool:
    """Offsets alone always mark something, but numbers of another kind seldom mark whole words."""
    return row.span is not None and not (given_by == "start" and cuts_a_word(row.text, row.span))


def _patterns(expressions: Sequence[str]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(map(re.compile, expressions))
    except re.error as error:
        raise InputError(
            f"--ignore {quote(error.pattern)} is not a regular expression: {error}"
        ) from None
