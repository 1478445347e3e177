"""A network with its inputs and labels: all that prediction needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from .data.example import Example, Span, Task, best_mentions, check_text, trimmed
from .data.reading import Notes
from .errors import InputError, quote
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
            if not self.can_take(examples[-1]):
                model = self.description.model
                raise InputError(
                    f"{model} needs the aspect's position, and {quote(aspect)} is not in the text"
                )
        return list(self.predictions(examples))

    def can_take(self, example: Example) -> bool:
        return example.span is not None or not needs_span(self.description.architecture)

    def predictions(
        self, examples: Iterable[Example], notes: Notes | None = None
    ) -> Iterator[Prediction]:
        """One for each example, in order and in flat memory. Those it cannot take get no label."""
        examples = iter(examples)
        while chunk := list(islice(examples, _CHUNK_ROWS)):
            features = [
                self.inputs.features(example) for example in chunk if self.can_take(example)
            ]
            rows = iter(self.probabilities(features).tolist())
            for example in chunk:
                row = next(rows) if self.can_take(example) else []
                if notes and not row:
                    notes.add("given no label, since this model needs the aspect's position")
                yield {
                    **({} if example.id is None else {"id": example.id}),
                    **example.as_record(),
                    "label": self.labels[row.index(max(row))] if row else None,
                    "probabilities": dict(zip(self.labels, row, strict=False)),
                }

    @torch.no_grad()
    def probabilities(self, features: Sequence[Features]) -> Tensor:
        """(examples, classes), on the CPU."""
        self.network.eval()
        device = next(self.network.parameters()).device
        lengths = [len(feature["input_ids"]) for feature in features]
        waiting = sorted(range(len(features)), key=lengths.__getitem__, reverse=True)
        result, start = torch.empty(len(features), len(self.labels)), 0
        while start < len(waiting):
            rows = waiting[start : start + max(1, _BATCH_TOKENS // lengths[waiting[start]])]
            batch = self.inputs.collate([features[row] for row in rows])
            scores = self.network({key: value.to(device) for key, value in batch.items()})
            result[rows] = scores.float().softmax(1).cpu()
            start += len(rows)
        return result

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
