import os
from pathlib import Path
from typing import Annotated

from typer import Option

from ...bert.formats import Format, Head, Pooling
from ..data.example import Task
from ..io.terminal import finder_lines, harmless, score_line
from ..models.recipes import RECIPES, TAGGER_RECIPES
from ..models.settings import DEFAULT_ENCODER, EXTRA_WORDS, SELECTION_NAMES, Backend
from . import options as shared

_MODELS = (
    "Try aalstm (the default) or ram-aa with --vectors, or aabert3-pool with an --encoder. "
    f"All: {', '.join(RECIPES)}. For opinions: {', '.join(TAGGER_RECIPES)}."
)


@shared.reads_files()
def train(
    train: Annotated[Path, Option(help="Labelled examples, in any of the formats.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    model: Annotated[str | None, Option(help=_MODELS)] = None,
    find_aspects: Annotated[
        bool, Option("--find-aspects", help="Also learn to find the aspects of raw text.")
    ] = False,
    start_from: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Fine-tune this trained model.")
    ] = None,
    dev: Annotated[Path | None, Option(help="Without it, a tenth of the sentences.")] = None,
    test: Annotated[Path | None, Option(help="Scored at the end.")] = None,
    task: Annotated[Task | None, Option(help=f"{shared.TASK_HELP} [default: term]")] = None,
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
    parser: Annotated[str | None, Option(help="The spaCy pipeline for R-GAT and ASGCN.")] = None,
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
    *,
    reading: shared.Reading,
) -> None:
    """Train a model. Unset options are its paper's. Repeat a stopped command to resume it."""
    options = shared.given(**locals())  # each is a keyword of the Python call

    from .. import api

    record = api.train(**options.pop("reading"), **options).description.training
    if os.environ.get("RANK", "0") == "0":
        chosen_on = SELECTION_NAMES[record["protocol"]["select"]]
        print(harmless(f"saved {out}: epoch {record['best_epoch']}, chosen on {chosen_on}"))
        if scores := record.get("test"):
            print(f"test {score_line(scores)}\n", *finder_lines(scores), sep="", end="")
