from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .. import terminal
from . import options as shared

app = Typer(help="Convert and download data.", no_args_is_help=True)

Mirror = Annotated[str | None, Option(help="A URL with a copy of the data folder, to fetch from.")]
DataFolder = Annotated[
    Path | None, Option(help="The data folder. [default: $AALSTM_DATA, or the user's cache]")
]


@app.command()
def convert(
    file: Path,
    task: shared.TaskOption = "term",
    keep_conflict: shared.KeepConflict = False,
    row_wise: shared.RowWise = False,
    encoding: shared.Encoding = None,
    text_column: shared.TextColumn = None,
    aspect_column: shared.AspectColumn = None,
    label_column: shared.LabelColumn = None,
    start_column: shared.StartColumn = None,
    end_column: shared.EndColumn = None,
    opinion_column: shared.OpinionColumn = None,
) -> None:
    """Write a file's examples as JSON Lines, and say what was dropped or repaired."""
    from ..data.files import read, stream
    from ..data.reading import Notes

    names = text_column, aspect_column, label_column, start_column, end_column, opinion_column
    flags = {"labelled": task == "opinion", "keep_conflict": keep_conflict, "row_wise": row_wise}
    options, notes = shared.read_options(task, encoding, *names, **flags), Notes()
    if task == "opinion":  # read whole, since rows may be merged
        data = read(file, options)
        for example in data.examples:
            print(terminal.json_line(example.as_record() | {"opinions": example.opinions}))
        notes = data.notes
    else:
        for example in stream(file, options, notes):
            if example.label is None:
                notes.add("kept without a label")
            print(terminal.json_line(example.as_record() | {"label": example.label}))
    terminal.say_notes(file, notes)


@app.command()
def fetch(
    names: Annotated[list[str] | None, Argument(help="With none, the sets are listed.")] = None,
    to: DataFolder = None,
    mirror: Mirror = None,
) -> None:
    """Download public data sets from pinned sources, check their hashes, and print their paths."""
    from ..data import fetch as sets

    if not names:
        for name, credit in sets.CREDITS.items():
            print(f"{name:15}{credit}")
    for name, files in {name: sets.files_of(name) for name in names or []}.items():
        terminal.say(f"{name}: {sets.CREDITS[name]}")
        for file in files:
            print(terminal.harmless(str(sets.fetch(file, to, mirror))))
