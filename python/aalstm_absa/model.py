"""A network with its inputs: what the classifier and the tagger share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from .data.example import Example, Span, Task, best_mentions, check_text, trimmed
from .data.reading import Notes
from .errors import InputError, UnsuitableError, quote
from .formats.inputs import Batch, Features, Inputs
from .settings import Architecture, needs_span

Prediction = dict[str, Any]
Answer = TypeVar("Answer")  # to one example, in the form that is scored

IGNORED = -100  # a target that adds nothing to the loss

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
class Model(ABC, Generic[Answer]):
    description: Description
    inputs: Inputs
    network: nn.Module

    @property
    def labels(self) -> list[str]:
        return self.description.labels

    def predict(self, text: str, aspects: str | Sequence[str | Span]) -> list[Prediction]:
        """For each aspect, its `text`, `aspect`, `start` and `end`, and what the model finds.

        That is a classifier's `label` and `probabilities`, or a tagger's `opinions` and
        `opinion_words`. An aspect is a string, or a term's (start, end). A term given twice means
        its second mention the second time.
        """
        examples = self.examples(text, aspects)
        found = self.probabilities([self.features(example) for example in examples])
        return list(map(self.prediction, examples, found))

    def predictions(self, examples: Iterable[Example], notes: Notes) -> Iterator[Prediction]:
        """One for each example, in order and in flat memory. An unsuitable one has no answer."""
        examples, refusal = iter(examples), None
        while chunk := list(islice(examples, _CHUNK_ROWS)):
            features = {}
            for index, example in enumerate(chunk):
                try:
                    features[index] = self.features(example, notes)
                except UnsuitableError as error:
                    refusal = refusal or f"given no label (the first because {error})"
                    notes.add(refusal)
            found = dict(zip(features, self.probabilities(list(features.values())), strict=True))
            for index, example in enumerate(chunk):
                yield self.prediction(example, found.get(index))

    def examples(self, text: str, aspects: str | Sequence[str | Span]) -> list[Example]:
        check_text(text, "text")
        examples: list[Example] = []
        for aspect in [aspects] if isinstance(aspects, str) else aspects:
            examples.append(self._example(text, aspect, [earlier.span for earlier in examples]))
        return examples

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        if example.span is None and needs_span(self.description.architecture):
            needs = f"{self.description.model} needs the aspect's position"
            raise UnsuitableError(f"{needs}, and {quote(example.aspect)} is not in the text")
        return self.inputs.features(example, notes)

    def batch(self, features: Sequence[Features]) -> Batch:
        device = next(self.network.parameters()).device
        return {key: value.to(device) for key, value in self._collate(features).items()}

    @torch.no_grad()
    def probabilities(self, features: Sequence[Features]) -> list[Tensor]:
        """For each example, on the CPU: (classes), or a tagger's (words and padding, tags)."""
        self.network.eval()
        lengths = [max(map(len, feature.values())) for feature in features]
        waiting = sorted(range(len(features)), key=lengths.__getitem__, reverse=True)
        result: dict[int, Tensor] = {}
        while (start := len(result)) < len(waiting):
            rows = waiting[start : start + max(1, _BATCH_TOKENS // lengths[waiting[start]])]
            scores = self.network(self.batch([features[row] for row in rows]))
            result.update(zip(rows, self.shares(scores), strict=True))
        return [result[row] for row in range(len(features))]

    def shares(self, scores: Tensor) -> Tensor:
        shares = scores.float().softmax(-1).cpu()
        if not shares.isfinite().all():
            raise InputError("the model's scores are not finite: it has diverged, or is damaged")
        return shares

    def answers(self, features: Sequence[Features]) -> list[Answer]:
        return list(map(self.answer, self.probabilities(features)))

    def prediction(self, example: Example, shares: Tensor | None) -> Prediction:
        id = {} if example.id is None else {"id": example.id}
        return {**id, **example.as_record(), **self._findings(example, shares)}

    @abstractmethod
    def answer(self, shares: Tensor) -> Answer: ...

    @abstractmethod
    def truth(self, example: Example) -> Answer: ...

    @abstractmethod
    def targets(self, features: Features, truth: Answer) -> list[int]:
        """The right class for each row of the example's scores."""

    @abstractmethod
    def evidence(self, scores: Tensor) -> Tensor:
        """Of one example's scores, the scalar that stands for its answer, to be differentiated."""

    @abstractmethod
    def _findings(self, example: Example, shares: Tensor | None) -> Prediction: ...

    def _collate(self, features: Sequence[Features]) -> Batch:
        return self.inputs.collate(features)

    def _example(self, text: str, aspect: str | Span, taken: list[Span | None]) -> Example:
        is_term = self.description.task != "category"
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
