"""How a robustness set says which of its examples were made, and how."""

import re

from ...errors import quote
from ...text.notes import Notes
from .example import Strategy

_NAMES: dict[str, Strategy] = {
    "adv1": "RevTgt",
    "adv2": "RevNon",
    "adv3": "AddDiff",
    "adv4": "AddDiff",  # in Ma et al.'s ARTS-SC
    "revtgt": "RevTgt",
    "revnon": "RevNon",
    "adddiff": "AddDiff",
}
_SOURCES = ("source", "original", "orig")
_MARK = re.compile(rf"(?:^|_)(adv\d+|{'|'.join(_NAMES)})(?:_\d+)?$", re.IGNORECASE | re.ASCII)


class Strategies:
    """Of one file. A variant of an unknown kind is "other", and never a source."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._is_robustness_set = False  # if not, a column named strategy is the user's own

    def in_key(self, line: int, key: str | None, id: str | None = None) -> Strategy | None:
        """A variant's key is its source's id with a suffix."""
        key = (key or "").strip()
        if mark := _MARK.search(key):
            return _NAMES.get(mark[1].lower()) or self._unknown(line, mark[1])
        suffix = re.match(rf"{re.escape(id)}_([^\W\d_]\w*)$", key) if id and key else None
        return self._unknown(line, suffix[1]) if suffix else None

    def in_cell(self, line: int, cell: str) -> Strategy | None:
        name, strategy = cell.strip().lower(), self.in_key(line, cell)
        if strategy or name in _SOURCES:
            self._is_robustness_set = True
        elif name and self._is_robustness_set:
            return self._unknown(line, name)
        return strategy

    def _unknown(self, line: int, name: str) -> Strategy:
        shown = "" if len(self._notes.counts) > 20 else f" {quote(name)}"
        self._notes.add(f"unknown strategy{shown}, counted as a variant", line)
        return "other"


def source_id(id: str) -> str:
    return _MARK.sub("", id.strip())
