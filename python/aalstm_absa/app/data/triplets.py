"""ASTE's triplets of word indices: `The tea was great .####[([1], [3], 'POS')]`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ...errors import quote
from ...text.spans import Span
from .example import Example
from .labels import CONFLICT
from .reading import Reading
from .source import Line, LineError, filled_lines

SEPARATOR = re.compile(r"####\s*(?=\[\s*(?:\]|[(\[]\s*\[))")

_INDICES = r"\[([\d,\s]*)\]\s*,\s*"
_TRIPLET = re.compile(rf"""[(\[]\s*{_INDICES}{_INDICES}['"](\w+)['"]\s*[)\]]""")
_POLARITIES = {"pos": "positive", "neg": "negative", "neu": "neutral"}


def read_triplets(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    """An example for each term, with all its opinions."""
    reading.merges_rows = False
    for number, line in filled_lines(stream):
        text, *rest = SEPARATOR.split(line, maxsplit=1)
        if not rest or _TRIPLET.sub("", rest[0]).replace(",", " ").split() not in (
            ["[]"],
            ["[", "]"],
        ):
            cause = "expected a sentence, ####, and a list such as [([1], [3], 'POS')]"
            raise LineError(number, f"{cause}, got {quote(line)}")
        words = [word.span() for word in re.finditer(r"\S+", text)]
        terms: dict[Span | None, list[tuple[Span | None, str]]] = defaultdict(list)
        for term, opinion, label in _TRIPLET.findall(rest[0]):
            terms[_span(number, words, term)].append((_span(number, words, opinion), label.lower()))
        if not terms:
            yield number, Example(text, "")
        for span, judgements in terms.items():
            label, *others = {_POLARITIES.get(label, label) for _, label in judgements}
            spans = tuple(sorted({opinion for opinion, _ in judgements if opinion}))
            aspect, label = text[slice(*span)] if span else "", CONFLICT if others else label
            opinions = spans if reading.options.reads_opinions else None
            yield number, Example(text, aspect, span, label, opinions=opinions)


def _span(line: int, words: list[Span], listed: str) -> Span | None:
    indices = [int(digits[:18]) for digits in re.findall(r"\d+", listed)]
    if indices and max(indices) >= len(words):
        raise LineError(line, f"the sentence has {len(words)} words, and no word {max(indices)}")
    return (words[min(indices)][0], words[max(indices)][1]) if indices else None
