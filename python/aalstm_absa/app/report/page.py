"""Chooses what page.html shows of a summary."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ..io.pages import pieces, render
from .months import Axis, Gap, Point, with_gaps
from .quotes import Quote
from .sides import Labels, Side, count
from .summary import PRIOR_MENTIONS, Aspect, Group, Summary

_MOST_ASPECTS, _MOST_GROUPS = 25, 60
_MOST_LABELS = 12  # with a column or a colour each
_RANKED, _COMPARED, _QUOTED, _MAIN = 5, 3, 8, 6  # aspects
_QUOTES = 2  # for an aspect, on each side


class Part(NamedTuple):
    """Labels that are counted together, in a bar or a column."""

    name: str
    labels: Side
    colour: str = ""  # a class of page.css


def page(summary: Summary, title: str | None, source: str, notes: Iterable[str]) -> str:
    sides, worst = summary.sides, summary.worst_group()
    by_month = bool(summary.grouping and summary.grouping.dates)
    complaints = summary.most(sides.negative, _RANKED)
    apart = summary.setting_apart(worst, _RANKED) if worst else []
    problems = list(dict.fromkeys(complaints + [each.aspect for each in apart[:_COMPARED]]))
    compared = problems or summary.aspects[:_MAIN]

    parts, labels = _parts(summary), sides.ordered(summary.labels)
    columns = [Part(x, (x,)) for x in labels] if len(labels) <= _MOST_LABELS else parts
    headings = ["total", *(column.name for column in columns), *["net"] * sides.any_in(labels)]
    digits = max(len(f"{summary.labels.total():,}"), len("+100%") + 1)

    rows = _rows(summary, by_month, worst)
    shown = [row for row in rows if isinstance(row, Group) and row.labels]
    months = with_gaps(summary.named_groups()[-_MOST_GROUPS:]) if by_month else []
    axis = Axis(months) if len(months) > 1 else None
    charted = dict.fromkeys(problems + summary.aspects[:_MAIN])
    by = "month" if by_month else summary.by
    return render(
        "report/page.html",
        title="What the reviews say" + f", by {by}" * bool(by) if title is None else title,
        source=source,
        notes=list(notes),
        summary=summary,
        sides=sides,
        is_polar=sides.any_in(labels),
        count_of=count,
        parts=parts,
        columns=columns,
        count_widths=[_width(heading, digits) for heading in headings],
        complaints=complaints,
        praise=summary.most(sides.positive, _RANKED),
        aspects=summary.aspects[:_MOST_ASPECTS],
        by=by,
        rows=rows,
        shown_groups=shown,
        worst=worst,
        lower=_lower_than(worst, shown, summary) if worst else [],
        unranked=[each for each in summary.groups[-2:] if each not in summary.named_groups()],
        prior_mentions=PRIOR_MENTIONS,
        apart=apart,
        has_problems=bool(problems),
        compared=compared,
        compared_widths=[_width(aspect.name, digits) for aspect in compared],
        axis=axis,
        trends={each: _trend(each, axis, summary) for each in charted} if axis else {},
        quoted=list(dict.fromkeys(problems + summary.aspects[:_QUOTED])),
        new_quotes=partial(_new_quotes, summary, set()),
    )


def _new_quotes(
    summary: Summary, shown: set[int], aspects: list[Aspect], side: Side, group: Group | None = None
) -> list[Quote]:
    """The surest of those whose sentences the page has not yet shown."""
    group_of, found = summary.grouping.group_of if summary.grouping else {}, list[Quote]()
    quotes = (q for each in aspects for some in each.quotes.values() for q in some)
    for quote in sorted((q for q in quotes if q.label in side), reverse=True):
        is_wanted = not group or group_of[quote.value] == group.name
        if is_wanted and len(found) < _QUOTES and quote.sentence not in shown:
            shown.add(quote.sentence)
            found.append(quote)
    return found


def _parts(summary: Summary) -> list[Part]:
    """Every label is in one. Each side is one part, and so are the rarest of very many labels."""
    sides, labels = summary.sides, summary.labels
    others = [x for x, _ in labels.most_common() if x not in sides.positive + sides.negative]
    own = others if len(others) <= _MOST_LABELS else others[: _MOST_LABELS - 1]
    middle: list[tuple[str, Side]] = [(x, (x,)) for x in sides.ordered(own)]
    middle += [("(other labels)", tuple(others[len(own) :]))]
    parts = [
        Part("positive", tuple(x for x in sides.positive if x in labels), "positive"),
        *(Part(*each, f"other-{index}") for index, each in enumerate(middle)),
        Part("negative", tuple(x for x in sides.negative if x in labels), "negative"),
    ]
    return [part for part in parts if part.labels]


def _rows(summary: Summary, by_month: bool, worst: Group | None) -> Sequence[Group | Gap]:
    """The last months that have mentions, or else the largest groups; and always the worst."""
    if by_month:
        months = summary.named_groups()
        earlier = [month for month in months[:-_MOST_GROUPS] if month is worst]
        return [*earlier, *with_gaps(months[-_MOST_GROUPS:]), *summary.groups[len(months) :]]
    largest = sorted(summary.groups, key=lambda group: -group.labels.total())[:_MOST_GROUPS]
    names = {group.name for group in largest}
    return [group for group in summary.groups if group.name in names or group is worst]


def _lower_than(worst: Group, shown: list[Group], summary: Summary) -> list[Group]:
    """The groups that look worse than the worst in the table, the lowest first."""
    net, named = summary.sides.net, {group.name for group in summary.named_groups()}
    lower = (each for each in shown if each.name in named and net(each.labels) < net(worst.labels))
    return sorted(lower, key=lambda group: net(group.labels))


def _trend(aspect: Aspect, axis: Axis, summary: Summary) -> list[list[Point]]:
    """Its net in each month; or its mentions, if no label has a side."""
    months = [row for row in axis.rows.values() if isinstance(row, Group)]
    counts = {month.name: month.by_aspect.get(aspect, Labels()) for month in months}
    if summary.sides.any_in(summary.labels):
        return axis.lines({m: (summary.sides.net(n), n.total()) for m, n in counts.items() if n})
    return axis.lines({m: (n.total(), n.total()) for m, n in counts.items()})


def _width(heading: str, digits: int) -> float:
    """In rem, a column that holds its numbers, and its heading's words unless they are long.

    A table whose columns have set widths cannot be pushed off the page by what is in them, and
    page.css can tell from their sum when the page is too narrow for a table at all.
    """
    words = [word for piece in pieces(heading) for word in piece.split()]
    letters = min(max(map(len, words), default=0), 14) * (0.62 if heading.isupper() else 0.53)
    return round(max(letters, 0.64 * digits) + 0.9, 1)
