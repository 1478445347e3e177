"""A network with its inputs: from examples, through batches, to answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from typing_extensions import Self

from ...bert.encoding import Batch
from ...bert.formats import Features
from ...errors import InputError, UnsuitableError, quote
from ...text.mentions import locate
from ...text.notes import Notes
from ...text.spans import Span, check_text, trimmed
from ..data.example import Example, Prediction, Task
from ..data.files import Dataset
from .description import Description
from .inputs.alignment import head_tokens
from .inputs.features import Inputs
from .inputs.parsing import parse_of
from .settings import Architecture, needs_span

Answer = TypeVar("Answer")  # to one example, in the form that is scored

IGNORED = -100  # a target that adds nothing to the loss

_CHUNK_ROWS = 512  # read ahead and sorted by length, so that batches hold little padding
_BATCH_TOKENS = 2048


@dataclass(repr=False, eq=False)
class Predictor(ABC, Generic[Answer]):
    description: Description
    inputs: Inputs
    network: nn.Module
    finder: Self | None = None
    folder: Path | None = None  # from which it was loaded

    @property
    def labels(self) -> list[str]:
        return self.description.labels

    @property
    def task(self) -> Task:
        return self.description.task

    @property
    def is_classifier(self) -> bool:
        return self.description.architecture.traits.kind == "classifier"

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

    def examples(
        self, text: str, aspects: str | Sequence[str | Span], notes: Notes | None = None
    ) -> list[Example]:
        check_text(text, "text")
        examples: list[Example] = []
        for aspect in [aspects] if isinstance(aspects, str) else aspects:
            taken = [earlier.span for earlier in examples]
            examples.append(self._example(text, aspect, taken, notes or Notes()))
        return examples

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        if example.span is None and needs_span(self.description.architecture):
            needs = f"{self.description.model} needs the aspect's position"
            raise UnsuitableError(f"{needs}, and {quote(example.aspect)} is not in the text")
        features, architecture = self.inputs.features(example, notes), self.description.architecture
        if architecture.traits.parse == "heads":
            parse = parse_of(example, architecture.parser)
            features["heads"] = head_tokens(parse, self.inputs.token_spans(example))
        return features

    def collate(self, features: Sequence[Features]) -> Batch:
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
            scores = logits_of(self.network(**self.collate([features[row] for row in rows])))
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

    def _example(
        self, text: str, aspect: str | Span, taken: list[Span | None], notes: Notes
    ) -> Example:
        is_term = self.description.task != "category"
        if isinstance(aspect, str):
            check_text(aspect, "aspect")
            span = locate(text, aspect, notes, uses=taken.count) if is_term else None
            return Example(text, text[slice(*span)] if span else aspect.strip(), span)
        is_pair = isinstance(aspect, tuple | list) and list(map(type, aspect)) == [int, int]
        if not (is_term and is_pair and (span := trimmed(text, aspect))):
            expected = "a string, or (start, end) in the text" if is_term else "a category's name"
            raise InputError(f"an aspect is {quote(aspect)}, expected {expected}")
        return Example(text, text[slice(*span)], span)


def usable(data: Dataset, architecture: Architecture) -> Dataset:
    """Without the examples that lack a position, if the model needs one."""
    if not needs_span(architecture):
        return data
    examples = [example for example in data.examples if example.span]
    for _ in range(len(data.examples) - len(examples)):
        data.notes.dropped("since this model needs the aspect's position")
    if not examples:
        raise InputError(f"{data.name}: no aspect is in its text, and this model needs positions")
    return replace(data, examples=examples)


def logits_of(output: Any) -> Tensor:
    """Of any network. A transformers model returns them inside an object."""
    logits: Tensor = output if isinstance(output, Tensor) else output.logits
    return logits
