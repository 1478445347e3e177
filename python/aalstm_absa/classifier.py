"""A network with its inputs and labels: all that prediction needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from .data.example import Example, Span, Task, best_mentions, check_text, trimmed
from .data.reading import Notes
from .errors import InputError, UnsuitableError, quote
from .formats.inputs import Features, Inputs
from .settings import Architecture, needs_span

Prediction = dict[str, Any]

_CHUNK_ROWS = 512  # read ahead and sorted by length, so that batches hold little padding
_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class Description:
    """The contents of model.json."""

    format_version: int
    model: str
    task: Task
    labels: list[str]
    architecture: Architecture
    training: dict[str, Any] = field(default_factory=dict)  # a record, which nothing depends on


@dataclass
class Classifier:
    description: Description
    inputs: Inputs
    network: nn.Module

    @property
    def labels(self) -> list[str]:
        return self.description.labels

    def predict(self, text: str, aspects: str | Sequence[str | Span]) -> list[Prediction]:
        """For each aspect, its `text`, `aspect`, `start`, `end`, `label` and `probabilities`.

        An aspect is a string, or a term's (start, end). A term given twice means its second
        mention the second time.
        """
        check_text(text, "text")
        examples: list[Example] = []
        for aspect in [aspects] if isinstance(aspects, str) else aspects:
            examples.append(self._example(text, aspect, [earlier.span for earlier in examples]))
        rows = self.probabilities([self.features(example) for example in examples]).tolist()
        return list(map(self._prediction, examples, rows))

    def predictions(self, examples: Iterable[Example], notes: Notes) -> Iterator[Prediction]:
        """One for each example, in order and in flat memory. An unsuitable one has no label."""
        examples, refusal = iter(examples), None
        while chunk := list(islice(examples, _CHUNK_ROWS)):
            features = {}
            for index, example in enumerate(chunk):
                try:
                    features[index] = self.features(example, notes)
                except UnsuitableError as error:
                    refusal = refusal or f"given no label (the first because {error})"
                    notes.add(refusal)
            rows = self.probabilities(list(features.values())).tolist()
            found = dict(zip(features, rows, strict=True))
            for index, example in enumerate(chunk):
                yield self._prediction(example, found.get(index, []))

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        if example.span is None and needs_span(self.description.architecture):
            needs = f"{self.description.model} needs the aspect's position"
            raise UnsuitableError(f"{needs}, and {quote(example.aspect)} is not in the text")
        return self.inputs.features(example, notes)

    @torch.no_grad()
    def probabilities(self, features: Sequence[Features]) -> Tensor:
        """(examples, classes), on the CPU."""
        self.network.eval()
        device = next(self.network.parameters()).device
        lengths = [max(map(len, feature.values())) for feature in features]
        waiting = sorted(range(len(features)), key=lengths.__getitem__, reverse=True)
        result, start = torch.empty(len(features), len(self.labels)), 0
        while start < len(waiting):
            rows = waiting[start : start + max(1, _BATCH_TOKENS // lengths[waiting[start]])]
            batch = self.inputs.collate([features[row] for row in rows])
            scores = self.network({key: value.to(device) for key, value in batch.items()})
            result[rows] = scores.float().softmax(1).cpu()
            start += len(rows)
        if not result.isfinite().all():
            raise InputError("the model's scores are not finite: it has diverged, or is damaged")
        return result

    def _prediction(self, example: Example, shares: list[float]) -> Prediction:
        return {
            **({} if example.id is None else {"id": example.id}),
            **example.as_record(),
            "label": self.labels[shares.index(max(shares))] if shares else None,
            "probabilities": dict(zip(self.labels, shares, strict=False)),
        }

    def _example(self, text: str, aspect: str | Span, taken: list[Span | None]) -> Example:
        is_term = self.description.task == "term"
        if isinstance(aspect, str):
            check_text(aspect, "aspect")
            span = min(
                best_mentions(text, aspect) if is_term else [], key=taken.count, default=None
            )
            return Example(text, text[slice(*span)] if span else aspect.strip(), span)
        is_pair = isinstance(aspect, tuple | list) and list(map(type, aspect)) == [int, int]
        if not (is_term and is_pair and (span := trimmed(text, aspect))):
            expected = "a string, or (start, end) in the text" if is_term else "a category's name"
            raise InputError(f"an aspect is {quote(aspect)}, expected {expected}")
        return Example(text, text[slice(*span)], span)
