"""How a robustness set says which of its examples were made, and how."""

import re

from .example import Strategy

_NAMES: dict[str, Strategy] = {
    "adv1": "RevTgt",
    "adv2": "RevNon",
    "adv3": "AddDiff",
    "revtgt": "RevTgt",
    "revnon": "RevNon",
    "adddiff": "AddDiff",
}
_MARK = re.compile(rf"(?:^|_)({'|'.join(_NAMES)})(?:_\d+)?$", re.IGNORECASE | re.ASCII)


def strategy_in(*names: str | None) -> Strategy | None:
    """From the first that has one: a strategy's name, or a key that ends as ARTS's do."""
    marks = (_MARK.search(name.strip()) for name in names if name)
    return next((_NAMES[mark[1].lower()] for mark in marks if mark), None)


def source_id(id: str) -> str:
    return _MARK.sub("", id.strip())
