"""Relates a text's words to a model's tokens, through their characters."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import itemgetter

from ....text.spans import Span
from ...data.example import Example, Parse
from .words import located_words

NO_TOKEN = -1  # for a word that was cut off, or that the tokenizer drops


def word_spans(example: Example) -> list[Span]:
    """In order and apart. The words that one character expands to, as "½" does, are one."""
    spans: list[Span] = []
    for start, end in located_words(example):
        if spans and start < spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def overlapped(words: Sequence[Span], span: Span) -> range:
    """The indices of the words that share a character with the span."""
    first = bisect_right(words, span[0], key=itemgetter(1))
    return range(first, bisect_left(words, span[1], key=itemgetter(0)))


def head_tokens(parse: Parse, tokens: Sequence[Span | None]) -> list[int]:
    """A word's first token points to its head's, any other to its word's, and a root to itself."""
    firsts, heads = first_tokens(parse.words, tokens), list(range(len(tokens)))
    for index, span in enumerate(tokens):
        for word in overlapped(parse.words, span)[:1] if span else ():
            target = word if firsts[word] != index else parse.heads[word]
            if target >= 0 and firsts[target] != NO_TOKEN:
                heads[index] = firsts[target]
    return heads


def first_tokens(words: Sequence[Span], tokens: Sequence[Span | None]) -> list[int]:
    """For each word, the first token that begins in it, or else one that reaches into it."""
    begun: dict[int, int] = {}
    reached: dict[int, int] = {}
    for index, span in enumerate(tokens):
        for order, word in enumerate(overlapped(words, span) if span else ()):
            (reached if order else begun).setdefault(word, index)
    return [begun.get(word, reached.get(word, NO_TOKEN)) for word in range(len(words))]
