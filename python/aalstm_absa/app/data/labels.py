"""Labels that are given by their index, and labels that look like slips."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from ...errors import InputError, quote
from ...text.labels import NUMBER
from ...text.notes import Notes

CONFLICT = "conflict"
MOST_LABELS = 1000
_RARER = 10  # times, than the label that a slip was meant to be


def with_class_names(record: Any, names: Mapping[str, Sequence[str]]) -> Any:
    """Hugging Face's ClassLabel holds an index into its column's names, or -1 for no label."""
    if not (names and isinstance(record, Mapping)):
        return record
    named = dict(record)
    for column in names.keys() & named.keys():
        value, classes = named[column], [*names[column], None]
        value = value.tolist() if hasattr(value, "tolist") else value  # a tensor, or NumPy's
        if isinstance(value, int | float) and value == value:
            if value not in range(-1, len(classes) - 1):
                cause = f"but its ClassLabel has {len(classes) - 1} names"
                raise InputError(f"{quote(column)} holds {value}, {cause}")
            named[column] = classes[int(value)]
    return named


class LabelTally:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    def add(self, label: str, line: int) -> None:
        if label != CONFLICT and len(self._counts) <= MOST_LABELS:
            self._counts[label] += 1
            self._first_lines.setdefault(label, line)

    def report_slips(self, notes: Notes) -> None:
        for label, count in self._counts.items():
            common = [other for other, n in self._counts.items() if n >= _RARER * count]
            likely = get_close_matches(label, common, 1, 0.7) or [
                other for other in common if other.startswith(label)
            ]
            if likely and not NUMBER.fullmatch(label):
                what = f"the label {quote(label)} is probably {quote(likely[0])} mistyped"
                notes.warning(what, self._first_lines[label], count)
            elif count * 200 <= self._counts.total() and len(self._counts) <= 10:
                what = f"the label {quote(label)} is rare"
                notes.warning(what, self._first_lines[label], count)
