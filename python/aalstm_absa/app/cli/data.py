from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..data.example import Task
from ..data.reading import Reading, ReadOptions
from ..io import terminal
from . import options as shared

app = Typer(help="Convert and download data.", no_args_is_help=True)

Mirror = Annotated[str | None, Option(help="A URL with a copy of the data folder, to fetch from.")]
DataFolder = Annotated[
    Path | None, Option(help="The data folder. [default: $AALSTM_DATA, or the user's cache]")
]


@app.command(cls=shared.CommandWithoutRepeats)
@shared.reads_files()
def convert(
    file: Path,
    task: Annotated[Task, Option(help=shared.TASK_HELP)] = "term",
    keep_conflict: shared.KeepConflict = False,
    row_wise: shared.RowWise = False,
    *,
    reading: shared.Reading,
) -> None:
    """Write a file's examples as JSON Lines, and say what was dropped or repaired."""
    from ..data.files import read, stream

    is_opinion = task == "opinion"
    options = ReadOptions(task, is_opinion, keep_conflict, row_wise=row_wise, **reading)
    source = Reading(options)
    data = read(file, options, as_written=True) if is_opinion else None  # rows may be merged
    for example in data.examples if data else stream(file, source):
        if example.label is None and not is_opinion:
            source.notes.add("kept without a label")
        answer = {"opinions": example.opinions} if is_opinion else {"label": example.label}
        names = shared.given(id=example.id, strategy=example.strategy)
        print(terminal.json_line(names | example.as_record() | answer))
    terminal.say_notes(file, (data or source).notes)


@app.command(cls=shared.CommandWithoutRepeats)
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
