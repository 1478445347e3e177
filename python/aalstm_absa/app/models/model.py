"""The public methods of a trained model, which the classifier, the tagger and the finders share."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from ...bert import DESCRIPTION_FILE
from ...bert.encoding import Batch
from ...errors import InputError, quote, quote_all
from ...text.notes import Notes
from ...text.spans import Span
from ..data.example import Prediction
from ..data.files import Source, name_of
from ..data.reading import ReadOptions, Role
from ..io import terminal
from ..io.flags import naming_keywords, worded
from ..io.storage import as_json, checksum
from . import saving
from .analysis import Analysis
from .description import CHECKPOINT_FILE, ENCODER_FOLDER, FINDER_FOLDER, WEIGHTS_FILE
from .predictor import Answer, Predictor
from .settings import Transformer


class Model(Predictor[Answer]):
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

    def __repr__(self) -> str:
        own = f"{self.description.model!r}, task={self.task!r}, labels=[{quote_all(self.labels)}]"
        return f"{type(self).__name__}({own}, finder={bool(self.finder)})"

    @naming_keywords()
    def predict(self, text: str, aspects: str | Sequence[str | Span]) -> list[Prediction]:
        """For each aspect, its `text`, `aspect`, `start` and `end`, and what the model finds.

        That is a classifier's `label` and `probabilities`, or a tagger's `opinions` and
        `opinion_words`. An aspect is a string, or a term's (start, end). A term given twice means
        its second mention the second time.
        """
        analysis, notes = Analysis(self, numbers_rows=False), Notes()
        found = list(analysis.predictions(analysis.given(text, aspects, notes), notes))
        for note in notes.of("repaired", "warning", "other"):
            warnings.warn(worded(note), stacklevel=3)
        return found

    @naming_keywords()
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
        sheet: str | int | None = None,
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
        reading = analysis.reading(replace(options, sheet=sheet))
        found = list(analysis.predictions(analysis.rows(texts, reading), reading.notes))
        terminal.say_notes(name_of(texts), reading.notes)
        return found

    @naming_keywords()
    def batch(self, texts: Sequence[str], aspects: Sequence[str | Span]) -> Batch:
        """The network's keyword arguments, on its device, for texts with one aspect each.

        An aspect is a string, which means its first mention, or a term's (start, end).
        """
        if isinstance(texts, str) or isinstance(aspects, str) or not 0 < len(texts) == len(aspects):
            raise InputError("expected a list of one or more texts, and a list of one aspect each")
        rows = [self.examples(text, [aspect]) for text, aspect in zip(texts, aspects, strict=True)]
        return self.collate([self.features(example.readable()) for (example,) in rows])

    @naming_keywords()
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
