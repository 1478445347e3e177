"""A sentence of R-GAT's files: tokens, a dependency tree, and aspects with token spans."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

from ...errors import quote
from ...text.mentions import mentions
from ...text.spans import Span
from .example import Example, Parse
from .reading import Reading
from .source import LineError


class _Sentence(BaseModel):
    sentence: str
    tokens: list[str]
    predicted_heads: list[int]  # from 1; 0 for the root
    predicted_dependencies: list[str]
    aspect_sentiment: list[tuple[str, str]]
    from_to: list[tuple[int, int]]


def examples(line: int, record: dict[str, Any], reading: Reading) -> Iterator[Example]:
    try:
        found = _Sentence.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        raise LineError(line, f"{quote(first['loc'][0])}: {first['msg'].lower()}") from None
    text, count = found.sentence, len(found.tokens)
    if not count or {len(found.predicted_heads), len(found.predicted_dependencies)} != {count}:
        raise LineError(line, "expected tokens, and a head and a dependency for each")
    if not all(0 <= head <= count for head in found.predicted_heads):
        raise LineError(line, f"expected heads from 0 to {count}")
    if len(found.from_to) != len(found.aspect_sentiment):
        raise LineError(line, "expected a 'from_to' for each aspect")
    words = _word_spans(line, text, found.tokens)
    heads = tuple(head - 1 for head in found.predicted_heads)
    parse = Parse(words, heads, tuple(found.predicted_dependencies))

    if not found.aspect_sentiment and reading.options.bare_texts:
        yield Example(text, "")
    for (aspect, label), (first_word, end_word) in zip(
        found.aspect_sentiment, found.from_to, strict=True
    ):
        span = tuple(words[min(max(i, 0), count - 1)] for i in (first_word, end_word - 1))
        given: Span = span[0][0], span[1][1]
        if not mentions(text, aspect) and (start := text.find(aspect)) >= 0:
            given = start, start + len(aspect)  # SemEval marks a few inside a word, and so a token
        yield Example(text, aspect, given, label, parse=parse)


def _word_spans(line: int, text: str, tokens: list[str]) -> tuple[Span, ...]:
    spans, end = [], 0
    for token in tokens:
        start = text.find(token, end)
        if start < 0:
            raise LineError(line, f"the token {quote(token)} is not in its place in the sentence")
        end = start + len(token)
        spans.append((start, end))
    return tuple(spans)
