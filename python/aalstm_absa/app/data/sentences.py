"""Cuts a review into sentences, on which the models are trained and do best."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import regex
from sentencex import get_sentence_boundaries

from ...text.spans import Span, overlap, trimmed
from .example import Example

# Text without full stops is cut at a space, so that it fits an encoder's usual 128 tokens.
_PIECE = re.compile(r"(?s).{1,500}(?:\s|\Z)|.{1,500}")


# Within brackets and quotes sentencex ends no sentence, and it pairs the mouths of two smileys.
_PAIRED = regex.compile(r"[\p{Ps}\p{Pe}\p{Pi}\p{Pf}\"'`<>](?<!\w['\u2019](?=\w))")
_SMILEY = r"(?<!\S)[:;]-?[()DP/]|\p{Extended_Pictographic}\ufe0f?"
_SURE_END = regex.compile(rf"[\n\r\v\f\x85\u2028\u2029]|(?:{_SMILEY})(?= +\p{{Lu}})")


@lru_cache(maxsize=4)  # a text's aspects come together
def sentences(text: str) -> list[Span]:
    ends = [found.end() for found in _SURE_END.finditer(text)]
    return _between(text, [*ends, *_ends_by_punctuation(text)])


def _between(text: str, ends: list[int]) -> list[Span]:
    bounds = pairwise(sorted({0, *ends, len(text)}))
    pieces = (piece.span() for start, end in bounds for piece in _PIECE.finditer(text, start, end))
    return [span for piece in pieces if (span := trimmed(text, piece))]


def _ends_by_punctuation(text: str) -> Iterator[int]:
    unpaired = _PAIRED.sub(" ", text)
    for found in get_sentence_boundaries("en", unpaired)[:-1]:
        # Blanked marks close this sentence up to the last space, and after it open the next.
        end = found["end_index"]
        gap = found["start_index"] + len(unpaired[found["start_index"] : end].rstrip())
        spaces = [at for at in range(gap, end) if text[at].isspace()]
        yield spaces[-1] if spaces else end


def sentence_of(example: Example) -> Span:
    """Those that hold its aspect, or without a position, the whole text."""
    own = [each for each in sentences(example.text) if overlap(each, example.span or (0, 0))]
    return (own[0][0], own[-1][1]) if own else (0, len(example.text))


def within(example: Example, part: Span) -> Example:
    """The example as if this part, which holds its aspect, were all of its text."""
    start, end = part
    if part == (0, len(example.text)):
        return example

    def moved(span: Span) -> Span:
        return max(span[0], start) - start, min(span[1], end) - start

    span = example.span and moved(example.span)
    opinions = example.opinions and tuple(moved(o) for o in example.opinions if overlap(o, part))
    return replace(example, text=example.text[start:end], span=span, opinions=opinions, parse=None)
