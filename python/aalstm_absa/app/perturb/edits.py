"""Changes to a text that carry its spans along."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from ...text.spans import Span, overlap


class Edit(NamedTuple):
    span: Span
    replacement: str


def collide(edits: Sequence[Edit], protected: Iterable[Span]) -> bool:
    """Whether the edits reach into each other, or into a span that must stay as it is."""
    spans = [edit.span for edit in edits]
    pairs = [*combinations(spans, 2), *((span, kept) for kept in protected for span in spans)]
    return any(overlap(*pair) for pair in pairs)


def edited(text: str, edits: Iterable[Edit]) -> str:
    for (start, end), replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


def moved(span: Span, edits: Sequence[Edit]) -> Span:
    """Where a span is afterwards. It is either clear of an edit, or is the whole of one."""

    def shift(position: int) -> int:
        passed = (edit for edit in edits if edit.span[1] <= position)
        return sum(len(replacement) - (end - start) for (start, end), replacement in passed)

    return span[0] + shift(span[0]), span[1] + shift(span[1])
