"""Scores, in percent."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from sklearn import metrics

from .data.example import Example, Span, Strategy
from .data.files import Dataset
from .data.strategies import source_id
from .errors import InputError
from .formats.inputs import Features
from .model import Model
from .settings import Architecture, needs_span
from .tagger import Tagger

Scores = dict[str, Any]

_MOST_ASPECTS = 5  # sentences with more are one group, as in Xing and Tsang's section 6.2


def usable(data: Dataset, architecture: Architecture) -> Dataset:
    """Without the examples that lack a position, if the model needs one."""
    if not needs_span(architecture):
        return data
    examples = [example for example in data.examples if example.span]
    for _ in range(len(data.examples) - len(examples)):
        data.notes.add("dropped, since this model needs the aspect's position")
    if not examples:
        raise InputError(f"{data.path}: no aspect is in its text, and this model needs positions")
    return replace(data, examples=examples)


@dataclass(frozen=True)
class Encoded:
    features: list[Features]
    truth: list[Any]  # the model's kind of answer


def encoded(model: Model[Any], data: Dataset) -> Encoded:
    try:
        truth = [model.truth(example) for example in data.examples]
        return Encoded([model.features(example, data.notes) for example in data.examples], truth)
    except InputError as error:
        raise InputError(f"{data.path}: {error}") from None


def headline(model: Model[Any], truth: Sequence[Any], answers: Sequence[Any]) -> dict[str, float]:
    return (span_scores if isinstance(model, Tagger) else label_scores)(truth, answers)


def label_scores(truth: Sequence[int], answers: Sequence[int]) -> dict[str, float]:
    """Macro-F1 is over the classes that are true or predicted somewhere."""
    return {
        "accuracy": 100 * float(metrics.accuracy_score(truth, answers)),
        "macro_f1": 100 * float(metrics.f1_score(truth, answers, average="macro", zero_division=0)),
    }


def span_scores(truth: Sequence[list[Span]], answers: Sequence[list[Span]]) -> dict[str, float]:
    """Exact matches, counted over all examples together."""
    right = sum(len(set(a) & set(b)) for a, b in zip(truth, answers, strict=True))
    true, found = sum(map(len, truth)), sum(map(len, answers))
    return {
        "f1": 200 * right / max(1, true + found),
        "precision": 100 * right / max(1, found),
        "recall": 100 * right / max(1, true),
    }


def evaluate(model: Model[Any], data: Dataset) -> Scores:
    examples = encoded(model, data)
    truth, answers = examples.truth, model.answers(examples.features)

    def summary(rows: Sequence[int]) -> Scores:
        scores = headline(model, [truth[row] for row in rows], [answers[row] for row in rows])
        return {"examples": len(rows), **scores}

    def grouped(names: list[str], name_of: Callable[[Example], str]) -> Scores:
        rows = defaultdict(list)
        for row, example in enumerate(data.examples):
            rows[name_of(example)].append(row)
        return {name: summary(rows[name]) for name in names if name in rows}

    scores = summary(range(len(truth)))
    if not isinstance(model, Tagger):
        scores |= _by_class(model.labels, truth, answers)
    counts = [*map(str, range(1, _MOST_ASPECTS + 1)), f"{_MOST_ASPECTS + 1}+"]
    scores["by_aspect_count"] = grouped(
        counts, lambda example: counts[min(data.aspect_counts[example.text], len(counts)) - 1]
    )
    if any(example.strategy for example in data.examples):
        ars = robustness(data.examples, [a == b for a, b in zip(truth, answers, strict=True)])
        rest = "source" if ars else "unnamed"
        scores["by_strategy"] = grouped([rest, *get_args(Strategy)], lambda e: e.strategy or rest)
        scores |= ars
    return scores


def robustness(examples: Sequence[Example], right: Sequence[bool]) -> Scores:
    """The aspect robustness score: the share of sources that are right with all their variants.

    There is none for a file that lacks most of its variants' sources, as ARTS-OE does.
    """
    units = [source_id(example.id or "") for example in examples]
    sources = {unit for unit, e in zip(units, examples, strict=True) if not e.strategy}
    varied = {unit for unit, e in zip(units, examples, strict=True) if e.strategy}
    if "" in units or 2 * len(varied & sources) <= len(varied):
        return {}
    wrong = {unit for unit, ok in zip(units, right, strict=True) if not ok}
    return {"ars": 100 * len(sources - wrong) / len(sources), "ars_units": len(sources)}


def _by_class(labels: list[str], truth: list[int], answers: list[int]) -> Scores:
    classes, names = range(len(labels)), ("precision", "recall", "f1")
    *shares, support = metrics.precision_recall_fscore_support(
        truth, answers, labels=classes, zero_division=0
    )
    confusion = metrics.confusion_matrix(truth, answers, labels=classes).tolist()
    return {
        "classes": {
            label: {
                "examples": int(support[index]),
                **{n: 100 * float(s[index]) for n, s in zip(names, shares, strict=True)},
            }
            for index, label in enumerate(labels)
        },
        "confusion": {
            label: dict(zip(labels, row, strict=True))
            for label, row in zip(labels, confusion, strict=True)
        },
    }
