from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..io import terminal
from . import options as shared

_TABLES = {
    "by_strategy": "strategy",
    "classes": "class",
    "confusion": "true \\ predicted",
    "by_aspect_count": "aspects in the sentence",
}


@shared.reads_files()
def evaluate(
    folder: shared.ModelFolder,
    file: Annotated[Path, Argument(help="Labelled examples, from any domain.")],
    json: shared.AsJson = False,
    split: Annotated[bool, Option("--split", help="Judge each aspect by its sentence.")] = False,
    row_wise: shared.RowWise = False,
    device: shared.Device = "auto",
    *,
    reading: shared.Reading,
) -> None:
    """Score a model, in percent: overall, by class, by aspects in a sentence, and by strategy."""
    from .. import api

    scores = api.evaluate(folder, file, split=split, row_wise=row_wise, device=device, **reading)
    if json:
        print(terminal.json_line(scores))
        return
    print(f"{terminal.score_line(scores)}, on {scores['examples']:,} examples")
    print(*terminal.finder_lines(scores), sep="", end="")
    if "ars" in scores:
        print(f"aspect robustness score {scores['ars']:.2f}, on {scores['ars_units']:,} sources")
    for key, title in _TABLES.items():
        if key in scores:
            _show(title, scores[key])


def _show(title: str, rows: dict[str, dict[str, Any]]) -> None:
    print()
    header = [title, *next(iter(rows.values()))]
    terminal.show_table(header, ([name, *row.values()] for name, row in rows.items()))
