from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from .. import terminal
from . import options as shared

_TABLES = {
    "by_strategy": "strategy",
    "classes": "class",
    "confusion": "true \\ predicted",
    "by_aspect_count": "aspects in the sentence",
}


def evaluate(
    folder: shared.ModelFolder,
    file: Annotated[Path, Argument(help="Labelled examples, from any domain.")],
    json: shared.AsJson = False,
    row_wise: shared.RowWise = False,
    device: shared.Device = "auto",
    encoding: shared.Encoding = None,
    text_column: shared.TextColumn = None,
    aspect_column: shared.AspectColumn = None,
    label_column: shared.LabelColumn = None,
    start_column: shared.StartColumn = None,
    end_column: shared.EndColumn = None,
    opinion_column: shared.OpinionColumn = None,
) -> None:
    """Score a model, in percent: overall, by class, by aspects in a sentence, and by strategy."""
    from .. import evaluation
    from ..data.files import read
    from ..data.reading import CONFLICT
    from ..folder import load

    model = load(folder, device)
    description = model.description
    names = text_column, aspect_column, label_column, start_column, end_column, opinion_column
    flags = {"keep_conflict": CONFLICT in model.labels, "row_wise": row_wise}
    options = shared.read_options(description.task, encoding, *names, **flags)
    data = evaluation.usable(read(file, options), description.architecture)
    scores = evaluation.evaluate(model, data)
    terminal.say_notes(file, data.notes)
    if json:
        print(terminal.json_line(scores))
        return
    print(f"{terminal.score_line(scores)}, on {scores['examples']:,} examples")
    if "ars" in scores:
        print(f"aspect robustness score {scores['ars']:.2f}, on {scores['ars_units']:,} sources")
    for key, title in _TABLES.items():
        if key in scores:
            _show(title, scores[key])


def _show(title: str, rows: dict[str, dict[str, Any]]) -> None:
    print()
    header = [title, *next(iter(rows.values()))]
    terminal.show_table(header, ([name, *row.values()] for name, row in rows.items()))
