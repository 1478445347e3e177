"""The one way from a user's text to the text that a model reads, with a way back for offsets."""

import html
import json
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from html.entities import html5

from ..errors import InputError, quote
from .spans import SURROGATE, Span, trimmed

Edit = tuple[int, int, str]  # what takes the place of a span

# Only HTML's own names, so that "<3" and "<sigh>" stay. An export that was exported again has two
# backslashes for one.
_MARKUP = re.compile(
    r"""
      (?P<tag>(?i:</?(?:(?P<block>br|p|div|li|ul|ol|hr|h[1-6]|blockquote|table|tr|td)
                       |a|b|i|u|em|strong|span|font|img)(?:\s+[\w-]+=[^<>]{0,2000})?\s*/?>))
    | &(?:amp;)*(?P<entity>\#\d{1,8};|\#[xX][\da-fA-F]{1,8};|\w{1,32};)
    | (?P<literal>(?<!\w)[A-Za-z]:\\(?!\\?(?:r\\|n[^a-z]))\S*  # a path, as in C:\new
                 |(?<=[A-Za-z])\\[rt](?=[a-z]))                # a slash, as in coffee\tea
    | (?P<line>(?:\\{1,2}r)?\\{1,2}n|\\{1,2}r|_x000[AD]_)
    | (?P<tab>\\{1,2}t)
    | \\{1,3}(?P<quote>["'])
    | (?P<units>(?:\\{1,2}u[\da-fA-F]{4})+)
    """,
    re.VERBOSE,
)
_MOST_PASSES = 4  # markup may itself be escaped, as in &lt;br&gt;


@dataclass(frozen=True)
class PlainText:
    text: str
    # Where each of its characters begins and ends in the user's text. None if the two are alike.
    _origins: "tuple[array[int], array[int]] | None" = None

    def in_original(self, span: Span) -> Span:
        if not self._origins:
            return span
        return self._origins[0][span[0]], self._origins[1][span[1] - 1]

    def from_original(self, span: Span) -> Span | None:
        """None if nothing is left of it."""
        if not self._origins:
            return span
        starts, ends = self._origins
        return trimmed(self.text, (bisect_left(starts, span[0]), bisect_right(ends, span[1])))

    def with_aspect(self, aspect: str, span: Span | None) -> tuple[str, str, Span | None] | None:
        """The text, and an aspect with its span moved. None if nothing is left of either."""
        moved = span and self.from_original(span)
        if not self.text.strip() or (span and not moved):
            return None
        return self.text, self.text[slice(*moved)] if moved else aspect, moved

    def edited(self, edits: Iterable[Edit]) -> "PlainText":
        if not (edits := sorted(edits)):
            return self
        size = len(self.text)
        old = self._origins or (array("i", range(size)), array("i", range(1, size + 1)))
        parts, starts, ends, at = [], array("i"), array("i"), 0
        for start, end, new in edits:
            if start >= at:  # or else it overlaps the last one
                parts += [self.text[at:start], new]
                starts += old[0][at:start] + old[0][start : start + 1] * len(new)
                ends += old[1][at:start] + old[1][end - 1 : end] * len(new)
            at = max(at, end)
        text = "".join([*parts, self.text[at:]])
        return PlainText(text, (starts + old[0][at:], ends + old[1][at:]))


def readable(text: str, aspect: str, span: Span | None) -> tuple[str, str, Span | None]:
    """The same three as a model reads them, without markup."""
    if not (found := plain_text(text).with_aspect(aspect, span)):
        raise InputError(f"the text, or the aspect {quote(aspect)}, is only markup")
    return found


@lru_cache(maxsize=4)  # a text's aspects come together
def plain_text(text: str, ignored: tuple[re.Pattern[str], ...] = ()) -> PlainText:
    """What is ignored ends a sentence."""
    left_out = [(*m.span(), "\n") for pattern in ignored for m in pattern.finditer(text) if m[0]]
    plain = PlainText(text).edited(left_out)
    for _ in range(_MOST_PASSES):
        if not (edits := list(_edits(plain.text))):
            break
        plain = plain.edited(edits)
    return plain


def without_markup(text: str) -> str:
    return plain_text(text).text if _MARKUP.search(text) else text


def _edits(text: str) -> Iterator[Edit]:
    for found in _MARKUP.finditer(text):
        if (new := _meaning(found)) != found[0]:
            yield *found.span(), new


def _meaning(found: re.Match[str]) -> str:
    if name := found["entity"]:
        # html.unescape would also read the start of "&notes;" as a character.
        return html.unescape(f"&{name}") if name[0] == "#" or name in html5 else f"&{name}"
    if found["units"]:
        text: str = json.loads('"' + found[0].replace("\\\\", "\\") + '"')
        return SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)
    if found["line"] or found["block"]:
        return "\n"
    return "\t" if found["tab"] else found["quote"] or found["literal"] or ""
