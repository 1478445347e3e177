"""Scores, in percent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from sklearn import metrics

from ..errors import InputError
from ..text.labels import label_name
from ..text.mentions import folded
from ..text.notes import Notes
from .data.example import Example, Strategy
from .data.files import Dataset
from .data.sentences import sentence_of, within
from .data.strategies import source_id
from .models.analysis import Analysis
from .models.predictor import Predictor

Scores = dict[str, Any]

_MOST_ASPECTS = 5  # sentences with more are one group, as in Xing and Tsang's section 6.2


@dataclass(frozen=True)
class Encoded:
    features: list[Any]  # as the model takes them
    truth: list[Any]  # the model's kind of answer


def encoded(model: Predictor[Any], data: Dataset) -> Encoded:
    try:
        truth = [model.truth(example) for example in data.examples]
        return Encoded([model.features(example, data.notes) for example in data.examples], truth)
    except InputError as error:
        raise InputError(f"{data.name}: {error}") from None


def headline(
    model: Predictor[Any], truth: Sequence[Any], answers: Sequence[Any]
) -> dict[str, float]:
    return (label_scores if model.is_classifier else span_scores)(truth, answers)


def label_scores(truth: Sequence[int], answers: Sequence[int]) -> dict[str, float]:
    """Macro-F1 is over the classes that are true or predicted somewhere."""
    return {
        "accuracy": 100 * float(metrics.accuracy_score(truth, answers)),
        "macro_f1": 100 * float(metrics.f1_score(truth, answers, average="macro", zero_division=0)),
    }


def span_scores(
    truth: Sequence[Collection[Any]], answers: Sequence[Collection[Any]]
) -> dict[str, float]:
    """Exact matches, counted over all examples together."""
    right = sum(len(set(a) & set(b)) for a, b in zip(truth, answers, strict=True))
    true, found = sum(map(len, truth)), sum(map(len, answers))
    return {
        "f1": 200 * right / max(1, true + found),
        "precision": 100 * right / max(1, found),
        "recall": 100 * right / max(1, true),
    }


def evaluate(
    model: Predictor[Any], data: Dataset, split: bool = False, with_finder: bool = True
) -> Scores:
    judged = [within(each, sentence_of(each)) if split else each for each in data.examples]
    examples = encoded(model, replace(data, examples=judged))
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
    if model.is_classifier:
        scores |= _by_class(model.labels, truth, answers)
    counts = [*map(str, range(1, _MOST_ASPECTS + 1)), f"{_MOST_ASPECTS + 1}+"]
    scores["by_aspect_count"] = grouped(
        counts, lambda example: counts[min(len(data.aspects[example.text]), len(counts)) - 1]
    )
    if any(example.strategy for example in data.examples):
        ars = robustness(data.examples, [a == b for a, b in zip(truth, answers, strict=True)])
        rest = "source" if ars else "unnamed"
        scores["by_strategy"] = grouped([rest, *get_args(Strategy)], lambda e: e.strategy or rest)
        scores |= ars
    return scores | (finder_scores(model, data) if model.finder and with_finder else {})


def finder_scores(model: Predictor[Any], data: Dataset) -> Scores:
    """From the bare texts, as `predict` goes: the exact aspects, and those with their answers.

    An aspect that has no answer to compare with, as one in conflict, counts only for the finder.
    """

    def key(text: str, aspect: str, span: tuple[int | None, ...] | None) -> tuple[object, ...]:
        return text, span if span and span[0] is not None else folded(aspect)

    aspects = {key(e.text, e.aspect, e.span) for each in data.aspects.values() for e in each}
    answers = {
        (key(e.text, e.aspect, e.span), e.label if e.opinions is None else e.opinions)
        for e in data.examples
    }
    unanswered, found, answered = aspects - {aspect for aspect, _ in answers}, set(), set()
    for each in Analysis(model).predictions((Example(text, "") for text in data.aspects), Notes()):
        if each["aspect"]:
            found.add(aspect := key(each["text"], each["aspect"], (each["start"], each["end"])))
            opinions = tuple(map(tuple, each.get("opinions") or ()))
            if aspect not in unanswered:
                answered.add((aspect, label_name(each.get("label") or "") or opinions))
    return {
        "finder": span_scores([aspects], [found]),
        "end_to_end": span_scores([answers], [answered]),
    }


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
