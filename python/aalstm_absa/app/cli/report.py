from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...errors import InputError
from ...text.notes import Notes
from ..data.reading import Reading, ReadOptions
from ..io import terminal
from . import options as shared

_ROWS_PRINTED = 10


def report(
    predictions: Annotated[Path, Argument(help="What `predict` wrote, in any of its formats.")],
    out: Annotated[Path | None, Option(help="Write this new, self-contained HTML page.")] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Break down by a column that --keep kept; dates, by month."),
    ] = None,
    date_format: Annotated[
        list[str] | None,
        Option(help="Of --by: %d/%m/%Y, say; or excel, unix, unix-ms or none. Repeat it."),
    ] = None,
    title: Annotated[str | None, Option(help="[default: What the reviews say]")] = None,
    positive: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Count this label as praise. Repeat it.")
    ] = None,
    negative: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Count it as a complaint. Repeat it.")
    ] = None,
    neutral: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Count it as neither. Repeat it.")
    ] = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
) -> None:
    """Sum up predictions: complaints and praise, aspects by mentions, and quotes."""
    from ..data.files import stream
    from ..io.storage import write_page
    from ..report.page import page
    from ..report.sides import Sides
    from ..report.summary import Summary

    shared.check_new_page(out, "--out")
    if date_format and not by:
        raise InputError("--date-format is for the column of --by")
    options = ReadOptions(
        labelled=False,
        keep_conflict=True,
        encoding=encoding,
        sheet=sheet,
        columns=dict.fromkeys(("location", "ordinal", "strategy"), ""),  # a kept column's names
        bare_texts=True,
        keep=(by,) if by else (),
        keeps_all=True,
    )
    reading, notes = Reading(options), Notes()
    sides = Sides.from_options(
        positive=positive or (), negative=negative or (), neutral=neutral or ()
    )
    summary = Summary(sides, by)
    summary.count(stream(predictions, reading), date_format or (), notes)
    if not summary.aspects:
        raise InputError(f"{predictions}: has no aspect with a label; `aalstm predict` gives those")
    if out:
        write_page(out, page(summary, title, predictions.name, notes.of("warning")))
    labels = sides.ordered(summary.labels)
    rows = [(each.name, each.labels) for each in summary.aspects[:_ROWS_PRINTED]]
    terminal.show_table(
        ["aspect", "mentions", *labels],
        (
            [name, n.total(), *(n[x] for x in labels)]
            for name, n in [*rows, ("(all)", summary.labels)]
        ),
    )
    # The reader's other notes are about positions, which only mark the quotes.
    terminal.say_notes(predictions, [*reading.notes.of("dropped", "warning"), *notes])
    if not sides.any_in(summary.labels):
        terminal.say("for complaints and praise, name their labels with --positive and --negative")
