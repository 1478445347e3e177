"""The tally of what was dropped, repaired or doubted, which every command shows."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, get_args

# A default is what the manual promises for a case. A fact is said once, with no count.
Kind = Literal["dropped", "repaired", "warning", "default", "fact", "other"]


class Notes:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._firsts: dict[str, tuple[Kind, int | None]] = {}

    def add(self, what: str, line: int | None = None, count: int = 1, kind: Kind = "other") -> None:
        self.counts[what] += count
        self._firsts.setdefault(what, (kind, line))

    def dropped(self, why: str, line: int | None = None) -> None:
        self.add(f"dropped, {why}", line, kind="dropped")

    def repaired(self, what: str, line: int | None = None) -> None:
        self.add(f"repaired, {what}", line, kind="repaired")

    def warning(self, what: str, line: int | None = None, count: int = 1) -> None:
        self.add(f"warning, {what}", line, count, "warning")

    def of(self, *kinds: Kind) -> Iterator[str]:
        for what, (kind, line) in self._firsts.items():
            count = f": {self.counts[what]:,}" + (f" (first at line {line})" if line else "")
            if kind in kinds:
                yield what if kind == "fact" else what + count

    def __iter__(self) -> Iterator[str]:
        return self.of(*get_args(Kind))
