"""A robustness set: which of a file's examples can be its sources, and its records."""

from collections import Counter
from collections.abc import Iterator

from ...errors import InputError, quote, quote_all
from ..data.example import Example
from ..data.files import Dataset
from ..data.labels import CONFLICT
from .variants import MOST_SPANS, Settings, with_variants


def records(data: Dataset, settings: Settings) -> Iterator[dict[str, object]]:
    sources = _sources(data, settings.opposites)
    has_ids = any(source.id is not None for source in sources)
    for example in with_variants(sources, settings, data.notes):
        source = sources[int(example.id or 0) - 1]
        yield {
            "id": example.id,
            "strategy": example.strategy or "source",
            "generated": bool(example.strategy or source.strategy),  # a source may be from ARTS
            **({"original_id": source.id} if has_ids else {}),
            **example.as_record(),
            "label": example.label,
            "opinions": example.opinions,
            "opinion_words": [example.text[slice(*span)] for span in example.opinions or ()],
        }


def _sources(data: Dataset, opposites: dict[str, str]) -> list[Example]:
    labels = Counter(example.label for example in data.examples if example.label)
    if not labels:
        raise InputError(f"{data.name}: has no labels, and each aspect's polarity is needed")
    if not labels.keys() & opposites.keys():
        cause = f"has the labels {quote_all(labels)}; name two with --positive and --negative"
        raise InputError(f"{data.name}: {cause}")
    spans: Counter[str] = Counter()
    for example in data.examples:
        spans[example.text] += max(1, len(example.opinions or ()))
    ((text, count),) = spans.most_common(1)
    if count > MOST_SPANS:
        cause = f"{quote(text)} has more than the limit of {MOST_SPANS} aspects or opinions"
        raise InputError(f"{data.name}: {cause}")
    sources = []
    for example in data.examples:
        if not example.span:
            data.notes.dropped("since the aspect's position is needed")
        elif example.label in (None, CONFLICT):
            data.notes.dropped(f"{'labelled conflict' if example.label else 'no label'}")
        else:
            sources.append(example)
    if not sources:
        raise InputError(f"{data.name}: no labelled aspect is in its text")
    return sources
