"""Reads a column as dates: by the user's formats, or where it can be read in only one way."""

import calendar
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from ...errors import InputError, quote

NOT_DATES = "none"  # in place of a format

# For numbers: the moment from which they count, and their unit.
_COUNTS = {
    "excel": (datetime(1899, 12, 30), timedelta(days=1)),
    "unix": (datetime(1970, 1, 1), timedelta(seconds=1)),
    "%s": (datetime(1970, 1, 1), timedelta(seconds=1)),
    "unix-ms": (datetime(1970, 1, 1), timedelta(milliseconds=1)),
}
MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
} | {"sept": 9}
_FILLERS = {name.lower() for name in (*calendar.day_name, *calendar.day_abbr)}
_FILLERS |= {"tues", "thur", "thurs", "the", "of"}
_LONGEST = 200  # characters
_IN_NUMBERS = ("%Y-%m-%d", "%Y/%m/%d", "%Y-%m", "%Y/%m", "%m/%Y")
# Not "%b %d %y", as which the week "March 10-16" would be a day of 2016.
_WITH_A_NAME = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b", "%d %b %y")
# Three numbers, in an order that only the whole column can show. 3.1.10 is a version.
_NUMBERS = re.compile(r"(\d\d?)([-/]| |\.(?=\d\d\.|\d\d?\.\d{4}))(\d\d?)(?:\2|, )(\d{4}|\d\d)")
_DOTTED = re.compile(r"\d{4}\.\d\d\.\d\d")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b", re.IGNORECASE)
_CLOCK = r"\d\d?(?:(?::\d\d){1,2}(?:\s?[ap]\.?m\b)?|(?:\.\d\d)?\s?[ap]\.?m\b)"
# Before the date, or after it with any zone. Twitter and C's ctime put the year after that.
_TIME = re.compile(
    rf"^{_CLOCK}\W+|(?<=\w)(?:(?<=\d)T|(?<=\d{{4}}):|,|\W{{0,2}}\s+(?:at\s)?){_CLOCK}"
    r"(?:.*(\s(?:19|20)\d\d)$|.*)",
    re.IGNORECASE,
)


def without_time(value: str) -> str:
    """
    >>> without_time("Wed Oct 10 20:19:24 +0000 2018")
    'Wed Oct 10 2018'
    """
    return _TIME.sub(r"\1", value) if len(value) <= _LONGEST else value


def dates_of(values: Collection[str], formats: Sequence[str]) -> dict[str, datetime]:
    """For each value that is a date. Nothing, if the column is not one of dates."""
    filled = [value for value in values if value]
    if NOT_DATES in formats or not filled:
        return {}
    if formats:
        return _by_formats(filled, formats)
    day_of = {value: without_time(value) for value in filled}
    days = dict.fromkeys(day_of.values())
    numbers = {
        day: match
        for day in days
        if (match := _NUMBERS.fullmatch(day)) and not re.fullmatch(r"\d\.\d+\.\d\d", day)
    }
    found = {day: date for day in days if day not in numbers and (date := _plain_date(day))}
    if 2 * (len(found) + len(numbers)) <= len(days):
        return {}
    found |= _in_their_one_order(numbers)
    return {value: found[day] for value, day in day_of.items() if day in found}


def _by_formats(values: Sequence[str], formats: Sequence[str]) -> dict[str, datetime]:
    for format in formats:
        # strptime would fill in 1900 or January, and so put different months together.
        is_whole = re.search("%[YyGcx]", format) and re.search("%[mbBjUWVcx]", format)
        if not is_whole and format not in _COUNTS:
            raise InputError(
                f"--date-format {quote(format)} needs a year and a month, as in %d/%m/%Y; "
                f"or give {', '.join(name for name in _COUNTS if name != '%s')} or {NOT_DATES}"
            )
    found = {}
    for value in values:
        spellings = (x for each in (value, without_time(value)) for x in (each, _cardinal(each)))
        if date := next(filter(None, (_date(x, formats) for x in dict.fromkeys(spellings))), None):
            found[value] = date
    if not found:
        raise InputError(
            f"values such as {quote(values[0])} do not fit --date-format {' or '.join(formats)}"
        )
    return found


def _cardinal(day: str) -> str:
    """strptime has no directive for the end of "19th"."""
    return _ORDINAL.sub("", day)


def _plain_date(day: str) -> datetime | None:
    """A date whose order is not in doubt, since it names its month or has a four-digit year."""
    parts = re.findall(r"\d+|[^\W\d_]+", _cardinal(day[:_LONGEST]).lower())
    if all(map(str.isdigit, parts)):
        return _date(day, ["%Y.%m.%d"] if _DOTTED.fullmatch(day) else _IN_NUMBERS)
    parts = [part for part in parts if part not in _FILLERS]
    if not all(part.isdigit() or part in MONTHS for part in parts):
        return None
    return _date(" ".join(part[:3] if part in MONTHS else part for part in parts), _WITH_A_NAME)


def _in_their_one_order(numbers: dict[str, re.Match[str]]) -> dict[str, datetime]:
    def read(order: str, match: re.Match[str]) -> datetime | None:
        first, mark, second, last = match.groups()
        if (order == "y m d" and len(last) == 4) or (order == "m d y" and mark == "."):
            return None
        format = "%" + order.replace(" ", " %").replace("y", "Y" if len(last) == 4 else "y")
        return _date(f"{first} {second} {last}", [format])

    readings = [
        {day: date for day, match in numbers.items() if (date := read(order, match))}
        for order in ("d m y", "m d y", "y m d")
    ]
    possible = {day for reading in readings for day in reading}
    whole = [reading for reading in readings if len(reading) == len(possible)]
    months = [{day: (date.year, date.month) for day, date in each.items()} for each in whole]
    if whole and all(each == months[0] for each in months):
        return whole[0]
    if whole:
        day = next(day for day in months[0] if any(each[day] != months[0][day] for each in months))
        cause = f"the date {quote(day)} can be read in two ways"
    else:
        best = max(readings, key=len)
        other = next(day for day in numbers if day in possible and day not in best)
        cause = f"dates such as {quote(other)} have another order than most"
    advice = (
        f"give --date-format, such as %d/%m/%Y, %m/%d/%Y or %y-%m-%d, or {NOT_DATES} for no dates"
    )
    raise InputError(f"{cause}; {advice}")


def _date(value: str, formats: Sequence[str]) -> datetime | None:
    for format in formats if any(map(str.isdigit, value)) else ():
        with suppress(ValueError, OverflowError, re.error):
            if format in _COUNTS:
                return _COUNTS[format][0] + float(value) * _COUNTS[format][1]
            return datetime.strptime(value, format).replace(tzinfo=None)
    return None
