from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..errors import InputError
from ..settings import (
    DEFAULT_ENCODER,
    EXTRA_WORDS,
    RECIPES,
    TAGGER_RECIPES,
    Architecture,
    Backend,
    Format,
    Head,
    Pooling,
    Recipe,
    recipe_named,
)
from ..terminal import harmless, score_line
from . import options as shared

_MODELS = f"One of {', '.join(RECIPES)}. For opinions, one of {', '.join(TAGGER_RECIPES)}."


def train(
    train: Annotated[Path, Option(help="Labelled examples, in any of the formats.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    model: Annotated[str, Option(help=_MODELS)] = "aalstm",
    dev: Annotated[Path | None, Option(help="Without it, a tenth of the sentences.")] = None,
    test: Annotated[Path | None, Option(help="Scored at the end.")] = None,
    task: shared.TaskOption = "term",
    vectors: shared.Vectors = None,
    extra_words: Annotated[
        int, Option(min=0, help="How many other words of --vectors to keep, from its top.")
    ] = EXTRA_WORDS,
    hidden_size: Annotated[int | None, Option(min=1, max=16384, help="Of an LSTM.")] = None,
    encoder: Annotated[
        str | None, Option(help=f"A Hugging Face name or a folder. [default: {DEFAULT_ENCODER}]")
    ] = None,
    format: Annotated[Format | None, Option(help="A transformer's input.")] = None,
    pooling: Pooling | None = None,
    head: Head | None = None,
    max_length: Annotated[int | None, Option(min=8, help="In a transformer's tokens.")] = None,
    parser: Annotated[str | None, Option(help="The spaCy pipeline for R-GAT.")] = None,
    relational_heads: Annotated[int | None, Option(min=1, max=256, help="R-GAT's.")] = None,
    dropout: Annotated[float | None, Option(min=0, max=0.99, callback=shared.finite)] = None,
    epochs: shared.Epochs = None,
    seed: shared.Seed = 0,
    select: shared.Select = "dev",
    batch_size: shared.BatchSize = None,
    learning_rate: shared.LearningRate = None,
    weight_decay: Annotated[float | None, Option(min=0, callback=shared.finite)] = None,
    schedule: shared.ScheduleOption = None,
    precision: shared.PrecisionOption = None,
    device: shared.Device = "auto",
    backend: Annotated[Backend, Option(help="The AALSTM layer's.")] = "auto",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the model in --out, once the new one is ready.")
    ] = False,
    keep_conflict: shared.KeepConflict = False,
    encoding: shared.Encoding = None,
    text_column: shared.TextColumn = None,
    aspect_column: shared.AspectColumn = None,
    label_column: shared.LabelColumn = None,
    start_column: shared.StartColumn = None,
    end_column: shared.EndColumn = None,
    opinion_column: shared.OpinionColumn = None,
) -> None:
    """Train a model. Unset options are its paper's. Repeat a stopped command to resume it."""
    recipe = recipe_named(model, task)
    design = shared.given(
        hidden_size=hidden_size,
        encoder=encoder,
        format=format,
        pooling=pooling,
        head=head,
        max_length=max_length,
        parser=parser,
        relational_heads=relational_heads,
        dropout=dropout,
    )
    protocol = shared.given(
        epochs=epochs,
        seed=seed,
        select=select,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        schedule=schedule,
        precision=precision,
    )
    recipe = Recipe(
        _changed(model, recipe.architecture, design), replace(recipe.protocol, **protocol)
    )
    names = text_column, aspect_column, label_column, start_column, end_column, opinion_column
    reading = shared.read_options(task, encoding, *names, keep_conflict=keep_conflict)

    from ..training import run

    files = out, train, dev, test
    job = run.Job(
        model.lower(), recipe, *files, reading, vectors, extra_words, device, backend, overwrite
    )
    if trained := run.train(job):
        record = trained.description.training
        chosen = (
            f"epoch {record['best_epoch']}, chosen on {run.SELECTION_NAMES[recipe.protocol.select]}"
        )
        print(harmless(f"saved {out}: {chosen}"))
        if "test" in record:
            print(f"test {score_line(record['test'])}")


def _changed(model: str, architecture: Architecture, changes: dict[str, Any]) -> Architecture:
    allowed = {field.name for field in fields(architecture)}
    if architecture.family != "rgat":
        allowed -= {"parser", "relational_heads"}
    if foreign := sorted(changes.keys() - allowed):
        raise InputError(f"--{foreign[0].replace('_', '-')} does not apply to the model {model}")
    return replace(architecture, **changes)
