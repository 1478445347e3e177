"""A network with its inputs: what the classifier, the tagger and the finders share."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from ..data.example import Example, Prediction, Span, Task, check_text, trimmed
from ..data.files import Dataset, Source, name_of
from ..data.mentions import locate
from ..data.notes import Notes
from ..data.reading import ReadOptions, Role
from ..errors import InputError, UnsuitableError, quote, quote_all
from ..io import terminal
from ..io.storage import as_json, checksum
from ..predict.analysis import Analysis
from . import saving
from .description import (
    CHECKPOINT_FILE,
    DESCRIPTION_FILE,
    ENCODER_FOLDER,
    FINDER_FOLDER,
    WEIGHTS_FILE,
    Description,
)
from .inputs.alignment import head_tokens
from .inputs.features import Batch, Features, Inputs, readable
from .inputs.parsing import parse_of
from .networks.transformer import logits_of
from .settings import Architecture, Transformer, needs_span

Answer = TypeVar("Answer")  # to one example, in the form that is scored

IGNORED = -100  # a target that adds nothing to the loss

_CHUNK_ROWS = 512  # read ahead and sorted by length, so that batches hold little padding
_BATCH_TOKENS = 2048


@dataclass(repr=False, eq=False)
class Model(ABC, Generic[Answer]):
    """A trained network with its vocabulary or tokenizer, as `load` and `train` return it.

    Attributes:
        network: The `nn.Module`. Call it as `model.network(**model.batch(texts, aspects))`.
        labels: The names of the classes, in the order of the logits.
        finder: The model that finds aspects in raw text, if one was trained.

    Example:
        >>> from aalstm_absa import load
        >>> model = load("model")
        >>> model.network(**model.batch(["Good tea", "Rude staff"], ["tea", "staff"])).shape
        torch.Size([2, 2])
        >>> model.save("copy")
    """

    description: Description
    inputs: Inputs
    network: nn.Module
    finder: "Model[Any] | None" = None
    folder: Path | None = None  # from which it was loaded

    def __repr__(self) -> str:
        own = f"{self.description.model!r}, task={self.task!r}, labels=[{quote_all(self.labels)}]"
        return f"{type(self).__name__}({own}, finder={bool(self.finder)})"

    @property
    def labels(self) -> list[str]:
        return self.description.labels

    @property
    def task(self) -> Task:
        return self.description.task

    @property
    def is_classifier(self) -> bool:
        return self.description.architecture.traits.kind == "classifier"

    def predict(self, text: str, aspects: str | Sequence[str | Span]) -> list[Prediction]:
        """For each aspect, its `text`, `aspect`, `start` and `end`, and what the model finds.

        That is a classifier's `label` and `probabilities`, or a tagger's `opinions` and
        `opinion_words`. An aspect is a string, or a term's (start, end). A term given twice means
        its second mention the second time.
        """
        analysis, notes = Analysis(self, numbers_rows=False), Notes()
        found = list(analysis.predictions(analysis.given(text, aspects, notes), notes))
        for note in notes.of("repaired", "warning", "other"):
            warnings.warn(note, stacklevel=2)
        return found

    def analyze(
        self,
        texts: Source,
        aspects: str | Sequence[str] = (),
        *,
        keep: str | Sequence[str] = (),
        split: bool | None = None,
        find_aspects: bool = False,
        ignore: str | Sequence[str] = (),
        encoding: str | None = None,
        columns: Mapping[Role, str] | None = None,
        header_row: int | None = None,
    ) -> list[Prediction]:
        """The records of `aalstm predict --json`: one for each aspect, or for a text with none.

        `texts` is a path, or an iterable of strings or of mappings.
        """
        if (
            isinstance(texts, str)
            and " " in texts
            and not os.path.exists(os.path.expanduser(texts))
        ):
            raise InputError(f"{quote(texts)} is not a file; for one text, pass a list of it")
        aspects, keep, ignore = ([x] if isinstance(x, str) else x for x in (aspects, keep, ignore))
        analysis = Analysis(self, aspects, split, find_aspects, keep, ignore)
        if isinstance(texts, list | tuple) and not texts:
            return []
        options = ReadOptions(encoding=encoding, columns=columns or {}, header_row=header_row)
        reading = analysis.reading(options)
        found = list(analysis.predictions(analysis.rows(texts, reading), reading.notes))
        terminal.say_notes(name_of(texts), reading.notes)
        return found

    def batch(self, texts: Sequence[str], aspects: Sequence[str | Span]) -> Batch:
        """The network's keyword arguments, on its device, for texts with one aspect each.

        An aspect is a string, which means its first mention, or a term's (start, end).
        """
        if isinstance(texts, str) or isinstance(aspects, str) or not 0 < len(texts) == len(aspects):
            raise InputError("expected a list of one or more texts, and a list of one aspect each")
        rows = [self.examples(text, [aspect]) for text, aspect in zip(texts, aspects, strict=True)]
        return self.collate([self.features(readable(example)) for (example,) in rows])

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a folder that `load` and the command open, with the network's present weights."""
        saving.check_vacant(folder := Path(folder).expanduser(), overwrite)
        with saving.claim(folder):
            saving.check_vacant(folder, overwrite)
            if not overwrite and (folder / CHECKPOINT_FILE).exists():
                raise InputError(f"{folder}: holds an unfinished run; choose another folder")
            saving.replace_model(folder, self.write)

    def write(self, folder: Path) -> None:
        """Into an empty folder."""
        self.inputs.save(folder)
        if isinstance(self.description.architecture, Transformer):
            encoder: Any = self.network.encoder
            encoder.config.save_pretrained(folder / ENCODER_FOLDER)
        # Copies, since safetensors refuses shared memory, in which a GPU keeps an LSTM's weights.
        weights, layout = self.network.state_dict(), torch.contiguous_format
        copies = {key: weights[key].to("cpu", copy=True, memory_format=layout) for key in weights}
        save_file(copies, folder / WEIGHTS_FILE)
        files = saving.files_in(folder)
        checksums = {file.relative_to(folder).as_posix(): checksum(file) for file in files}
        if self.finder:
            (folder / FINDER_FOLDER).mkdir()
            self.finder.write(folder / FINDER_FOLDER)
        description = replace(self.description, has_finder=bool(self.finder), checksums=checksums)
        (folder / DESCRIPTION_FILE).write_bytes(as_json(description))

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
