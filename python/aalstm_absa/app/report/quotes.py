"""The part of a text that shows why an aspect got its label."""

from typing import NamedTuple

from ...text.cleaning import without_markup
from ...text.spans import LONGEST_TEXT
from ..data.columns import as_text, key_of
from ..data.example import Example
from ..io.output import FORMULA

_CONTEXT = 110  # characters on each side of a quoted aspect


class Quote(NamedTuple):
    confidence: float
    value: str  # of the --by column
    before: str
    aspect: str
    after: str
    label: str
    sentence: int  # a hash, the same for each of its aspects


def quote_from(row: Example, value: str) -> Quote:
    cells = {key_of(name): cell for name, cell in (row.cells or {}).items()}
    text = as_typed(row.text)
    shift = len(row.text) - len(text)
    first, last = (_number(cells.get(f"sentence{side}")) for side in ("start", "end"))
    first, last = (int(first), int(last)) if last else (0, len(text))
    start, end = (max(0, at - shift) for at in row.span or (0, 0))
    if not first <= start < end <= last:  # a category
        start = end = first
    low, high = max(first, start - _CONTEXT), min(last, end + _CONTEXT * (1 + (start == end)))
    before, after = text[low:start], text[end:high]
    before = "\u2026" + before.split(" ", 1)[-1] if low > first else before
    after = after.rsplit(" ", 1)[0] + "\u2026" if high < last else after
    shares = cells.get("probabilities")
    share = (
        shares.get(row.label) if isinstance(shares, dict) else cells.get(key_of(f"p_{row.label}"))
    )
    before, aspect, after = map(without_markup, (before, text[start:end], after))
    sentence = hash(tuple(text[first:last].lower().split()))
    return Quote(_number(share), value, before, aspect, after, row.label or "", sentence)


def _number(cell: object) -> float:
    """These only choose and trim the quotes, so a cell that was spoilt counts as 0."""
    try:
        number = float(as_text(cell).replace(",", "."))
    except ValueError:
        return 0
    return number if 0 <= number <= LONGEST_TEXT else 0


def as_typed(cell: str) -> str:
    """Without the apostrophe that `predict` puts before what looks like a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell
