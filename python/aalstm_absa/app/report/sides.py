"""Which labels are praise, which are complaints, and which are neither."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import combinations

from ...errors import InputError, quote, quote_all
from ...text.labels import label_name
from ..data.labels import CONFLICT

Labels = Counter[str]  # mentions, by label
Side = tuple[str, ...]

_NEITHER = ("neutral", "neu", "mixed", "none", CONFLICT)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")  # as in "-1", "4 stars" and "label_2"


def count(labels: Labels, side: Side) -> int:
    return sum(labels[label] for label in side)


@dataclass(frozen=True)
class Sides:
    positive: Side
    negative: Side
    neutral: Side

    @classmethod
    def from_options(cls, **options: Iterable[str]) -> "Sides":
        """A label that is a side's own name is on that side, unless an option moves it.

        >>> Sides.from_options(positive=[], negative=["Very negative"], neutral=[]).negative
        ('negative', 'very negative')
        """
        named = {side: dict.fromkeys(map(label_name, given)) for side, given in options.items()}
        for one, other in combinations(named, 2):
            if both := named[one].keys() & named[other].keys():
                raise InputError(f"--{one} and --{other} both name {quote_all(sorted(both))}")
        free = {side for side in named if not any(side in labels for labels in named.values())}
        return cls(**{side: (*{side} & free, *labels) for side, labels in named.items()})

    def any_in(self, labels: Collection[str]) -> bool:
        return any(label in labels for label in self.positive + self.negative)

    def net(self, labels: Labels) -> float:
        """The positive share of the mentions minus the negative share, from -1 to 1."""
        return (count(labels, self.positive) - count(labels, self.negative)) / labels.total()

    def ordered(self, labels: Collection[str]) -> list[str]:
        """From praise to complaints, with "very negative" beyond "negative"."""

        def place(label: str) -> tuple[int, bool, float, str]:
            side = (label in self.negative) - (label in self.positive)
            beyond = 1 + (label not in ("positive", "negative"))
            return side * beyond, label != "neutral", direction * sum(_numbers([label])), label

        direction = -1 if _numbers(self.positive) > _numbers(self.negative) else 1
        return sorted(labels, key=place)

    def check(self, given: Collection[str], known: Collection[str]) -> None:
        """`given` are the mentions' labels; `known` has the model's other labels too.

        A label that is left off its side would count as neutral, and so falsify every net.
        """
        for side, labels in vars(self).items():
            if unknown := [x for x in labels if x != side and x not in map(label_name, known)]:
                there = quote_all(sorted(known))
                raise InputError(f"--{side} is {quote(unknown[0])}, and the labels are {there}")
        placed = {*self.positive, *self.negative, *self.neutral, *_NEITHER}
        doubtful = sorted(x for x in given if x not in placed and not self._is_halfway(x))
        if doubtful and self.any_in(given):
            raise InputError(
                f"cannot tell whether to count {quote_all(doubtful)} as praise, complaint or "
                "neither; name each with --positive, --negative or --neutral, which can be repeated"
            )

    def _is_halfway(self, label: str) -> bool:
        """As 3 is, between the sides of 1 and 2 and of 4 and 5."""
        low, high = sorted(map(_numbers, (self.positive, self.negative)))
        return bool(low) and _numbers([label]) == [(low[-1] + high[0]) / 2]


def _numbers(labels: Iterable[str]) -> list[float]:
    return sorted(float(number[0]) for label in labels if (number := _NUMBER.search(label)))
