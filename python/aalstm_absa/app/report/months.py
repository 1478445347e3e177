"""Lays months out in time: as a table's rows, and as the points of a chart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby, pairwise
from typing import NamedTuple

from .groups import month_name, month_number
from .summary import Group

_LONGEST_UNFOLDED = 2  # empty months in a row
_LABEL_ROOM = 0.28  # of a chart's width, between the middles of two labels


class Gap(NamedTuple):
    """A run of months without mentions, which takes the room of one."""

    first: str
    last: str
    months: int


class Point(NamedTuple):
    x: float  # from 0 to 1
    month: str
    value: float
    mentions: int


def with_gaps(months: Sequence[Group]) -> list[Group | Gap]:
    """`months` are those with mentions, in order."""
    rows: list[Group | Gap] = list(months[:1])
    for before, month in pairwise(months):
        empty = range(_number(before) + 1, _number(month))
        if len(empty) > _LONGEST_UNFOLDED:
            rows.append(Gap(month_name(empty[0]), month_name(empty[-1]), len(empty)))
        else:
            rows += [Group(month_name(each), Counter(), defaultdict(Counter)) for each in empty]
        rows.append(month)
    return rows


class Axis:
    """The time axis that all charts share. It needs two rows or more."""

    def __init__(self, rows: Sequence[Group | Gap]) -> None:
        self.rows = {index / (len(rows) - 1): row for index, row in enumerate(rows)}
        self.gaps = [x for x, row in self.rows.items() if isinstance(row, Gap)]

    def labels(self) -> dict[float, str]:
        """As many as have room: the ends, then the months beside a gap, then Januaries."""
        places = list(self.rows)
        beside = {x for pair in pairwise(places) if {*pair} & {*self.gaps} for x in pair}
        names = {x: row.name for x, row in self.rows.items() if isinstance(row, Group)}
        chosen: dict[float, str] = {}
        for x in sorted(names, key=lambda x: (0 < x < 1, x not in beside, names[x][-2:] != "01")):
            if all(abs(x - other) >= _LABEL_ROOM for other in chosen):
                chosen[x] = names[x]
        return chosen

    def lines(self, values: dict[str, tuple[float, int]]) -> list[list[Point]]:
        """From each month's value and mentions. A month that has none breaks the line."""
        points = (
            Point(x, row.name, *values[row.name])
            if isinstance(row, Group) and row.name in values
            else None
            for x, row in self.rows.items()
        )
        return [list(filter(None, run)) for is_there, run in groupby(points, bool) if is_there]


def _number(month: Group) -> int:
    return month_number(datetime.strptime(month.name, "%Y-%m"))
