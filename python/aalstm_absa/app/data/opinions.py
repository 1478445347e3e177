"""Opinion spans: as files give them, where they are in the text, and as BIO tags."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ...errors import quote
from ...text.mentions import cuts_a_word, folded, mentions
from ...text.notes import Notes
from ...text.spans import LONGEST_NAME, Span, overlap, trimmed
from .offsets import is_missing
from .source import LineError

MOST_OPINIONS = 100  # of one aspect

TAGS = ["O", "B", "I"]
OUTSIDE, BEGIN, INSIDE = range(3)

Opinion = Span | str  # offsets, or words


def listed(line: int, cell: object) -> list[Opinion]:
    """A cell's opinions: a list of pairs or of words, that list as text, or words; more words."""
    if isinstance(cell, str):
        cell = _from_text(line, cell.strip())
    cell = _as_lists(cell)
    if not isinstance(cell, list) and str(cell) in ("None", "nan", "<NA>"):  # as pandas has them
        return []
    items: list[Any] = cell if isinstance(cell, list) and not _pair(cell) else [cell]
    if len(items) > MOST_OPINIONS:
        raise LineError(line, f"has {len(items):,} opinions; the limit is {MOST_OPINIONS:,}")
    opinions = [_pair(item) or item for item in items if item != ""]
    for item in opinions:
        if not (isinstance(item, tuple) or (isinstance(item, str) and len(item) <= LONGEST_NAME)):
            raise LineError(line, f"an opinion is {quote(item)}, expected [start, end] or words")
    return opinions


def located(
    line: int, text: str, aspect: Span, opinions: Sequence[Opinion], notes: Notes
) -> tuple[Span, ...]:
    """In the text's order. Words mean their mention nearest to the aspect, but outside it."""
    spans: set[Span] = set()
    for opinion in opinions:
        if not isinstance(opinion, str):
            if not (span := trimmed(text, opinion)):
                raise LineError(line, f"the opinion {list(opinion)} marks no part of the text")
            if cuts_a_word(text, span):
                notes.add("kept, opinion offsets that begin or end inside a word", line)
            spans.add(span)
            continue
        whole = mentions(text, opinion)
        parts = (mentions(text, words) for words in opinion.split(",")[:MOST_OPINIONS])
        for found in [whole] if whole else parts:
            if len(found) > 1:
                notes.add("no offsets, so the opinion nearest to the aspect was taken", line)
            if not found:
                notes.add("opinions left out, not in the text", line)
            free = [m for m in found if m not in spans and not overlap(m, aspect)] or found
            spans.update([_nearest(free, aspect)] if free else [])
    return tuple(sorted(spans))


def reconciled(
    line: int, text: str, words: list[Opinion], positions: list[Opinion], notes: Notes
) -> list[Opinion]:
    """For a file that lists both. ARTS-OE has wrong positions, and words without one."""
    names = [word for word in words if isinstance(word, str) and word.strip()]
    spellings = set(map(folded, names))
    found: list[Opinion] = []
    for index, given in enumerate(positions):
        if isinstance(given, str) or not names or folded(text[slice(*given)]) in spellings:
            found.append(given)
        elif len(names) == len(positions) and (places := mentions(text, names[index])):
            notes.repaired("offsets moved to the opinion's nearest mention", line)
            found.append(_nearest(places, given))
        elif span := trimmed(text, given):
            notes.add("kept, opinion offsets that spell other words than those listed", line)
            found.append(span)
        else:
            notes.add("opinions left out, not in the text", line)
    for _ in names[len(positions) :]:
        notes.add("opinions left out, listed without a position", line)
    return found


def runs(tags: Iterable[int]) -> list[Span]:
    """[first, end) in words. B opens a run, I extends an open one, and a stray I is ignored."""
    found: list[Span] = []
    for index, tag in enumerate(tags):
        if tag == BEGIN:
            found.append((index, index + 1))
        elif tag == INSIDE and found and found[-1][1] == index:
            found[-1] = found[-1][0], index + 1
    return found


def tags_of(word_runs: Iterable[Span], count: int) -> list[int]:
    """Runs that overlap become one."""
    tags = [OUTSIDE] * count
    for first, end in sorted(word_runs):
        tags[first] = tags[first] or BEGIN
        tags[first + 1 : end] = [INSIDE] * (end - first - 1)
    return tags


def _from_text(line: int, cell: str) -> object:
    if is_missing(cell):
        return None
    if re.fullmatch(r"[\d\s,;:()\[\]-]+", cell) and re.search(r"[^\d\s]", cell):
        numbers = [int(digits[:18]) for digits in re.findall(r"\d+", cell)]
        if len(numbers) % 2 or re.search(r"(?<![\d\s])\s*-", cell):
            raise LineError(line, f"the opinions are {quote(cell)}, expected [start, end] pairs")
        return [numbers[index : index + 2] for index in range(0, len(numbers), 2)]
    if not cell.startswith("["):
        return [words.strip() for words in re.split("[;|]", cell)]
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        # As Python prints a list of strings, which is what pandas saves.
        if quoted := re.findall(r"""'([^']*)'|"([^"]*)\"""", cell):
            return [single or double for single, double in quoted]
    raise LineError(line, f"the opinions are {quote(cell)}, expected a list of pairs or of words")


def _pair(value: object) -> Span | None:
    """Two whole numbers, which may be written 13.0 or "13"."""
    if not (isinstance(value, list) and len(value) == 2):
        return None
    start, end = (re.fullmatch(r"(-?\d{1,18})(\.0+)?", str(number)) for number in value)
    return (int(start[1]), int(end[1])) if start and end else None


def _as_lists(value: Any, depth: int = 2) -> object:
    """Python's records may hold tuples, or NumPy's arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    is_nested = depth and isinstance(value, list | tuple)
    return [_as_lists(item, depth - 1) for item in value] if is_nested else value


def _nearest(places: list[Span], span: Span) -> Span:
    return min(places, key=lambda place: max(place[0] - span[1], span[0] - place[1]))
