from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from .. import terminal
from . import options as shared


def evaluate(
    folder: shared.ModelFolder,
    file: Annotated[Path, Argument(help="Labelled examples, from any domain.")],
    json: shared.AsJson = False,
    device: shared.Device = "auto",
    encoding: shared.Encoding = None,
    text_column: shared.TextColumn = None,
    aspect_column: shared.AspectColumn = None,
    label_column: shared.LabelColumn = None,
    start_column: shared.StartColumn = None,
    end_column: shared.EndColumn = None,
) -> None:
    """Score a model, in percent: overall, by class, and by the aspects in a sentence."""
    from .. import evaluation
    from ..data.files import read
    from ..data.reading import CONFLICT
    from ..folder import load

    classifier = load(folder, device)
    description = classifier.description
    names = text_column, aspect_column, label_column, start_column, end_column
    keep_conflict = CONFLICT in classifier.labels
    options = shared.read_options(description.task, encoding, *names, keep_conflict=keep_conflict)
    data = evaluation.usable(read(file, options), description.architecture)
    scores = evaluation.evaluate(classifier, data)
    terminal.say_notes(file, data.notes)
    if json:
        print(terminal.json_line(scores))
        return
    print(
        "accuracy {accuracy:.2f}, macro-F1 {macro_f1:.2f}, on {examples:,} examples".format(
            **scores
        )
    )
    _show("class", scores["classes"])
    _show("true \\ predicted", scores["confusion"])
    _show("aspects in the sentence", scores["by_aspect_count"])


def _show(title: str, rows: dict[str, dict[str, Any]]) -> None:
    print()
    header = [title, *next(iter(rows.values()))]
    terminal.show_table(header, ([name, *row.values()] for name, row in rows.items()))
