"""Scores, in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import metrics

from .classifier import Classifier
from .data.files import Dataset
from .errors import InputError, quote, quote_all
from .formats.inputs import Features
from .settings import Architecture, needs_span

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
    labels: list[int]


def encoded(classifier: Classifier, data: Dataset) -> Encoded:
    ids = {label: index for index, label in enumerate(classifier.labels)}
    for example in data.examples:
        if example.label not in ids:
            cause = f"has the label {quote(example.label)}, and the model's are {quote_all(ids)}"
            raise InputError(f"{data.path}: {cause}")
    try:
        features = [classifier.features(example, data.notes) for example in data.examples]
    except InputError as error:
        raise InputError(f"{data.path}: {error}") from None
    return Encoded(features, [ids[example.label or ""] for example in data.examples])


def headline(truth: Sequence[int], predicted: Sequence[int]) -> dict[str, float]:
    """Macro-F1 is over the classes that are true or predicted somewhere."""
    return {
        "accuracy": 100 * float(metrics.accuracy_score(truth, predicted)),
        "macro_f1": 100
        * float(metrics.f1_score(truth, predicted, average="macro", zero_division=0)),
    }


def evaluate(classifier: Classifier, data: Dataset) -> Scores:
    labels, classes = classifier.labels, range(len(classifier.labels))
    examples = encoded(classifier, data)
    truth = np.array(examples.labels)
    predicted = classifier.probabilities(examples.features).argmax(1).numpy()
    *shares, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=classes, zero_division=0
    )
    confusion = metrics.confusion_matrix(truth, predicted, labels=classes).tolist()
    counts = np.array([data.aspect_counts[example.text] for example in data.examples])
    groups = {str(count): counts == count for count in range(1, _MOST_ASPECTS + 1)}
    groups[f"{_MOST_ASPECTS + 1}+"] = counts > _MOST_ASPECTS

    def summary(rows: Any) -> Scores:
        return {
            "examples": len(truth[rows]),
            **headline(truth[rows].tolist(), predicted[rows].tolist()),
        }

    return {
        **summary(slice(None)),
        "classes": {
            label: {
                "examples": int(support[index]),
                **{
                    n: 100 * float(s[index])
                    for n, s in zip(("precision", "recall", "f1"), shares, strict=True)
                },
            }
            for index, label in enumerate(labels)
        },
        "confusion": {
            label: dict(zip(labels, row, strict=True))
            for label, row in zip(labels, confusion, strict=True)
        },
        "by_aspect_count": {name: summary(rows) for name, rows in groups.items() if rows.any()},
    }
