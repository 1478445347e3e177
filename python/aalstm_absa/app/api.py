"""What the command does, for Python. Its options are these functions' keywords."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import evaluation
from .data.example import Task
from .data.files import Source, read
from .data.labels import CONFLICT
from .data.reading import ReadOptions, Role, ZeroLabel
from .io import terminal
from .io.flags import naming_keywords
from .models.folder import load
from .models.model import Model
from .models.predictor import usable
from .models.recipes import changed, finder_recipe, recipe_named, recipe_of
from .models.settings import EXTRA_WORDS, Backend
from .training import run
from .training.job import Job

Place = str | PathLike[str]


@naming_keywords()
def train(
    train: Source,
    out: Place,
    *,
    model: str | None = None,
    task: Task | None = None,
    dev: Source | None = None,
    test: Source | None = None,
    vectors: Place | None = None,
    extra_words: int = EXTRA_WORDS,
    find_aspects: bool = False,
    start_from: Place | None = None,
    device: str = "auto",
    backend: Backend = "auto",
    overwrite: bool = False,
    keep_conflict: bool = False,
    encoding: str | None = None,
    columns: Mapping[Role, str] | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
    zero_label: ZeroLabel | None = None,
    **settings: Any,
) -> Model[Any]:
    """Trains a model, or resumes its training, saves it in the folder `out`, and returns it.

    Args:
        train: Labelled examples: a path, a pandas frame, or an iterable of mappings.
        model: A name of `aalstm train --model`, by default "aalstm".
        task: "term", which is the default, "category" or "opinion".
        dev: The examples that choose the epoch. By default, a tenth of the training sentences.
        test: Examples that are scored at the end.
        vectors: A file of word vectors, for an LSTM model.
        extra_words: How many words of `vectors` to keep beside those of the data.
        find_aspects: Also trains a finder, which finds the aspects of raw text.
        start_from: A model folder to fine-tune.
        device: "auto", "cpu", "cuda", or a card such as "cuda:1".
        backend: That of the AALSTM layer.
        overwrite: Replaces the model in `out`, once the new one is ready.
        keep_conflict: Keeps the examples that are labelled "conflict".
        columns: Names a table's columns, as in `{"text": "body"}`.
        encoding, header_row, sheet, zero_label: The command's other options for reading files.
        settings: The command's options that change the model's defaults: `epochs`, `batch_size`,
            `learning_rate`, `weight_decay`, `schedule`, `precision`, `select`, `seed`, `dropout`,
            `hidden_size`, `encoder`, `format`, `pooling`, `head`, `max_length`, `parser` and
            `relational_heads`.

    Example:
        >>> train("examples/labelled.csv", "small", model="ian-aa", hidden_size=8, epochs=1)
        Classifier('ian-aa', task='term', labels=['negative', 'positive'], finder=False)
    """
    base = None if start_from is None else load(start_from)
    if base:
        if model not in (None, base.description.model) or task not in (None, base.description.task):
            raise InputError(f"--from takes the model and the task from {start_from}")
        model, task = base.description.model, base.description.task
        keep_conflict = keep_conflict or CONFLICT in base.labels
    model, task = (model or "aalstm").lower(), task or "term"
    built = base and base.description.architecture
    recipe = recipe_of(model, task, built) if built else recipe_named(model, task)
    recipe = changed(recipe, model, settings, is_built=bool(base))
    finder = finder_recipe(recipe, task, settings) if find_aspects else None
    if finder and base and base.finder:
        finder = replace(finder, architecture=base.finder.description.architecture)
    reading = ReadOptions(
        task,
        keep_conflict=keep_conflict,
        encoding=encoding,
        columns=columns or {},
        header_row=header_row,
        sheet=sheet,
        zero_label=zero_label,
        bare_texts=find_aspects,
    )
    job = Job(
        model=model,
        recipe=recipe,
        finder=finder,
        base=base,
        start_from=start_from,
        train=train,
        dev=dev,
        test=test,
        reading=reading,
        vectors=vectors,
        extra_words=extra_words,
        out=Path(out).expanduser(),
        overwrite=overwrite,
        device=device,
        backend=backend,
    )
    return run.train(job)


@naming_keywords()
def evaluate(
    model: Model[Any] | Place,
    examples: Source,
    *,
    split: bool = False,
    row_wise: bool = False,
    device: str = "auto",
    encoding: str | None = None,
    columns: Mapping[Role, str] | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
    zero_label: ZeroLabel | None = None,
) -> evaluation.Scores:
    """The scores that `aalstm evaluate --json` prints, in percent.

    `device` is for a model that is given as its folder.

    Example:
        >>> sorted(evaluate("model", "examples/labelled.csv")["classes"])
        ['negative', 'positive']
    """
    model = model if isinstance(model, Model) else load(model, device)
    options = ReadOptions(
        model.description.task,
        keep_conflict=CONFLICT in model.labels,
        encoding=encoding,
        columns=columns or {},
        header_row=header_row,
        sheet=sheet,
        zero_label=zero_label,
        row_wise=row_wise,
        bare_texts=bool(model.finder),
    )
    data = read(examples, options)
    try:
        return evaluation.evaluate(model, usable(data, model.description.architecture), split)
    finally:  # a note on a mistyped label explains the error that it causes
        terminal.say_notes(data.name, data.notes)
