"""Parts of a text, and the limits on a text."""

import re

from ..errors import InputError

Span = tuple[int, int]  # character offsets, the end exclusive

LONGEST_TEXT = 100_000  # characters
LONGEST_NAME = 1_000  # of an aspect or a label
SURROGATE = re.compile("[\ud800-\udfff]")


def check_text(text: str, name: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"the {name} is a {type(text).__name__}, expected a string")
    if len(text) > (limit := LONGEST_TEXT if name == "text" else LONGEST_NAME):
        raise InputError(f"the {name} has {len(text):,} characters; the limit is {limit:,}")
    if not text.strip():
        raise InputError(f"the {name} is empty")
    if SURROGATE.search(text):
        raise InputError(f"the {name} holds half of a surrogate pair, which is not a character")


def overlap(one: Span, other: Span) -> bool:
    return max(one[0], other[0]) < min(one[1], other[1])


def trimmed(text: str, span: Span) -> Span | None:
    """The span without its outer spaces, or None if it marks no characters of the text."""
    start, end = span
    marked = text[start:end]
    if not (0 <= start < end <= len(text) and marked.strip()):
        return None
    return end - len(marked.lstrip()), start + len(marked.rstrip())
