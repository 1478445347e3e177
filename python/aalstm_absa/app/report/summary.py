"""Counts predictions by aspect, by label and by one of the user's columns."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ...errors import InputError
from ...text.cleaning import without_markup
from ...text.mentions import folded, plural_forms
from ...text.notes import Notes
from ..data.columns import as_text, column_named, key_of
from ..data.example import Example
from .dates import dates_of, without_time
from .groups import NO_DATE, NO_VALUE, Grouping, grouping
from .quotes import Quote, as_typed, quote_from
from .sides import Labels, Side, Sides, count

_QUOTES_KEPT = 6  # more than are shown, since another aspect may take a sentence first
_FEWEST_RANKED = 2  # mentions of a kind
# Average mentions that are added to each group's, so that chance does not make a small one worst.
PRIOR_MENTIONS = 5


@dataclass(eq=False)
class Aspect:
    spellings: Counter[str] = field(default_factory=Counter)
    labels: Labels = field(default_factory=Counter)
    # By label and, for a complaint, by the value of --by.
    quotes: dict[tuple[str, str], list[Quote]] = field(default_factory=dict)
    by_value: Counter[tuple[str, str]] = field(default_factory=Counter)  # of --by, and the label

    @property
    def name(self) -> str:
        return self.spellings.most_common(1)[0][0]

    def add_quotes(self, key: tuple[str, str], quotes: Iterable[Quote]) -> None:
        distinct = {quote.sentence: quote for quote in sorted((*self.quotes.get(key, ()), *quotes))}
        self.quotes[key] = heapq.nlargest(_QUOTES_KEPT, distinct.values())

    def absorb(self, other: "Aspect") -> None:
        self.spellings += other.spellings
        self.labels += other.labels
        self.by_value += other.by_value
        for key, quotes in other.quotes.items():
            self.add_quotes(key, quotes)


class Group(NamedTuple):
    name: str
    labels: Labels
    by_aspect: defaultdict[Aspect, Labels]


class Excess(NamedTuple):
    aspect: Aspect
    complaints: int
    expected: float  # in as many mentions of the other groups

    def beyond_chance(self) -> float:
        """A count varies by about its square root, so a common aspect must lead by more."""
        return self.complaints - self.expected - 2 * math.sqrt(self.expected)


class Summary:
    def __init__(self, sides: Sides, by: str | None) -> None:
        self.sides, self.by = sides, by
        self.texts = self.without_aspects = 0
        self.labels: Labels = Counter()
        self.known_labels: set[str] = set()  # with those that the model has, but never gave
        self.aspects: list[Aspect] = []  # the most mentioned first
        self.groups: list[Group] = []
        self.grouping: Grouping | None = None
        self.period: tuple[datetime, datetime] | None = None

    def count(self, rows: Iterable[Example], date_formats: Sequence[str], notes: Notes) -> None:
        aspects: dict[str, Aspect] = defaultdict(Aspect)
        days = set()
        # Rows may be in any order, and numbered by text or by aspect. But a text was written as
        # often as any one of its mentions occurs.
        mentions: Counter[int] = Counter()
        texts: Counter[int] = Counter()
        for row in rows:
            cells = row.cells or {}
            mention = hash((row.text, row.aspect, row.span, as_text(cells.get("sentence_start"))))
            mentions[mention] += 1
            texts[hash(row.text)] = max(texts[hash(row.text)], mentions[mention])
            days.add(without_time(_cell(row, next(filter(_may_hold_dates, cells), None))))
            self.without_aspects += not row.aspect
            if row.aspect and row.label:
                name = " ".join(without_markup(as_typed(row.aspect)).split())
                aspect, value = aspects[folded(name)], self._value(row)
                aspect.spellings[name] += 1
                aspect.labels[row.label] += 1
                aspect.by_value[value, row.label] += 1
                own = value if row.label in self.sides.negative else ""
                aspect.add_quotes((row.label, own), [quote_from(row, value)])
                self.known_labels |= {row.label, *_labels_with_probabilities(row)}

        for key in sorted(aspects, key=len, reverse=True):
            for plural in filter(aspects.__contains__, plural_forms(key) if key in aspects else ()):
                aspects[key].absorb(aspects.pop(plural))
        self.texts = texts.total()
        self.aspects = sorted(aspects.values(), key=lambda a: (-a.labels.total(), a.name.lower()))
        for aspect in self.aspects:
            self.labels += aspect.labels
        if not aspects:
            return
        self.sides.check(self.labels, self.known_labels)
        dates = self._group(date_formats, notes).dates if self.by else {}
        with suppress(InputError):  # dates that nobody asked about stop nothing
            if dates := dates or dates_of(days, ()):
                self.period = min(dates.values()), max(dates.values())

    def most(self, side: Side, top: int) -> list[Aspect]:
        """The aspects with the most mentions on that side."""
        ranked = (each for each in self.aspects if count(each.labels, side) >= _FEWEST_RANKED)
        return heapq.nlargest(top, ranked, lambda a: (count(a.labels, side), -a.labels.total()))

    def setting_apart(self, group: Group, top: int) -> list[Excess]:
        """The aspects on which its complaints most exceed the other groups', beyond chance."""
        others, found = [each for each in self.named_groups() if each is not group], []
        scale = group.labels.total() / sum(each.labels.total() for each in others)
        theirs: Counter[Aspect] = Counter()
        for aspect, labels in (pair for each in others for pair in each.by_aspect.items()):
            theirs[aspect] += count(labels, self.sides.negative)
        for aspect, labels in group.by_aspect.items():
            each = Excess(aspect, count(labels, self.sides.negative), scale * theirs[aspect])
            if each.complaints >= _FEWEST_RANKED and each.beyond_chance() > 0:
                found.append(each)
        return heapq.nlargest(top, found, Excess.beyond_chance)

    def named_groups(self) -> list[Group]:
        return [group for group in self.groups if group.name not in (NO_VALUE, NO_DATE)]

    def worst_group(self) -> Group | None:
        """None, if no one group stands out. Any named group with a lower net is a small one."""
        groups = self.named_groups()
        if len(groups) < 2:
            return None
        average = self.sides.net(sum((group.labels for group in groups), Counter()))

        def score(group: Group) -> float:
            total = group.labels.total()
            lead = (self.sides.net(group.labels) - average) * total
            return round(lead / (total + PRIOR_MENTIONS), 9)

        def has_complaints(group: Group) -> bool:
            return count(group.labels, self.sides.negative) >= _FEWEST_RANKED

        # One stray complaint, as with a mistyped date, must not keep the title from the others.
        ranked = [g for g in groups if has_complaints(g) or g.labels.total() >= PRIOR_MENTIONS]
        if not ranked:
            return None
        worst, *second = heapq.nsmallest(2, ranked, score)
        stands_out = score(worst) < min([0, *map(score, second)])
        return worst if stands_out and has_complaints(worst) else None

    def _value(self, row: Example) -> str:
        """`predict` renames a kept column whose name it uses itself."""
        if not self.by:
            return ""
        names = list(row.cells or {})
        return _cell(row, column_named(f"input_{self.by}", names) or column_named(self.by, names))

    def _group(self, date_formats: Sequence[str], notes: Notes) -> Grouping:
        values: Counter[str] = Counter()
        for aspect in self.aspects:
            for (value, _), mentions in aspect.by_value.items():
                values[value] += mentions
        self.grouping = grouping(values, date_formats, notes)
        groups = {
            name: Group(name, Counter(), defaultdict(Counter)) for name in self.grouping.order
        }
        for aspect in self.aspects:
            for (value, label), mentions in aspect.by_value.items():
                group = groups[self.grouping.group_of[value]]
                group.labels[label] += mentions
                group.by_aspect[aspect][label] += mentions
        self.groups = list(groups.values())
        return self.grouping


def _cell(row: Example, name: str | None) -> str:
    return as_typed(as_text((row.cells or {}).get(name or ""))).strip()


def _may_hold_dates(name: str) -> bool:
    return "date" in key_of(name) or key_of(name).endswith(
        ("time", "timestamp", "month", "createdat")
    )


def _labels_with_probabilities(row: Example) -> Iterable[str]:
    cells = row.cells or {}
    shares = cells.get("probabilities")
    return shares if isinstance(shares, dict) else (n[2:] for n in cells if n.startswith("p_"))
