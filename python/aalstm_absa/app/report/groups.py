"""Which group each value of the --by column is in, and the order of the groups."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ...errors import quote
from ...text.mentions import folded
from ...text.notes import Notes
from .dates import MONTHS, dates_of

NO_VALUE, NO_DATE = "(none)", "(not a date)"

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_VERSION = re.compile(r"[vV]?\d+(\.\d+)*")
_COUNTED_DATE = re.compile(r"[34]\d{4}(\.\d+)?|1\d{9}(\d{3})?")  # as Excel and Unix count
# A month's name with a number, or a day and a month in any language beside a year.
_LIKE_A_DATE = re.compile(
    rf"\b({'|'.join(MONTHS)})\W{{1,2}}\d|\d(st|nd|rd|th)?\W({'|'.join(MONTHS)})\b"
    r"|\b\d\d?\D{1,20}(\d\d?\D)?(19|20)\d\d\b"
    r"|\b(19|20)\d\d(\D\d\d?\D\d|[01]\d[0-3]\d(?!\d))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Grouping:
    group_of: dict[str, str]
    order: list[str]
    dates: dict[str, datetime]
    is_by_size: bool


def grouping(values: Counter[str], date_formats: Sequence[str], notes: Notes) -> Grouping:
    """`values` counts the mentions."""
    if dates := dates_of(values, date_formats):
        group_of = {value: month_name(month_number(date)) for value, date in dates.items()}
        order = sorted(set(group_of.values()))
        if misfits := [value for value in values if value and value not in dates]:
            what = (
                f"mentions whose date does not fit, such as {quote(misfits[0])} (see --date-format)"
            )
            notes.warning(what, count=sum(values[value] for value in misfits))
            group_of |= dict.fromkeys(misfits, NO_DATE)
            order.append(NO_DATE)
    else:
        spellings: dict[str, str] = {}  # the commonest
        sizes: Counter[str] = Counter()
        group_of = {
            value: spellings.setdefault(folded(value), value)
            for value, _ in values.most_common()
            if value
        }
        for value, group in group_of.items():
            sizes[group] += values[value]
        order = _in_own_order(list(sizes)) or sorted(sizes, key=lambda name: (-sizes[name], name))
        if sizes and not date_formats:
            _note_unread_dates(order, notes)
    is_by_size = not (dates or _in_own_order(order))
    order += [NO_VALUE] * ("" in values)
    return Grouping(group_of | {"": NO_VALUE}, order, dates, is_by_size)


def month_number(date: datetime) -> int:
    return 12 * date.year + date.month - 1


def month_name(number: int) -> str:
    return f"{number // 12:04}-{number % 12 + 1:02}"


def _note_unread_dates(names: list[str], notes: Notes) -> None:
    alike = [name for name in names if _LIKE_A_DATE.search(name)]
    if all(map(_COUNTED_DATE.fullmatch, names)):
        example, kind, formats = names[0], "numbers", "excel, unix or unix-ms"
    elif 2 * len(alike) > len(names):
        example, kind, formats = alike[0], "names", "with their form, such as '%d %B %Y'"
    else:
        return
    advice = f"if they are dates, give --date-format {formats}"
    notes.add(f"values such as {quote(example)} are taken for {kind}; {advice}", kind="fact")


def _in_own_order(names: list[str]) -> list[str] | None:
    if all(map(_NUMBER.fullmatch, names)):
        return sorted(names, key=float)
    if all(map(_VERSION.fullmatch, names)):
        return sorted(names, key=lambda name: list(map(float, re.findall(r"\d+", name))))
    if all(name.lower() in MONTHS for name in names):
        return sorted(names, key=lambda name: MONTHS[name.lower()])
    return None
