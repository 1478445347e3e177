from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...errors import InputError
from ...text.spans import check_text
from ..data.columns import FINDER_ADVICE
from ..data.example import Example
from ..data.reading import ReadOptions
from ..io import terminal
from . import options as shared


@shared.reads_files("text", "aspect", "start", "end", "id")
def predict(
    folder: shared.ModelFolder,
    file: Annotated[
        Path | None, Argument(help="Reviews, with or without aspects; labels are ignored.")
    ] = None,
    text: Annotated[str | None, Option(help="One text, in place of a file.")] = None,
    aspect: Annotated[
        list[str] | None, Option(help="An aspect of --text, or one to look for in FILE. Repeat it.")
    ] = None,
    find_aspects: Annotated[
        bool, Option("--find-aspects", help="Find them even if FILE gives some.")
    ] = False,
    split: Annotated[
        bool | None, Option(help="Judge by sentence. [default: only for aspects that are found]")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this column of FILE. Repeat it.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="REGEX", help="Leave this out of the texts. Repeat it.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    out: shared.NewTable = None,
    device: shared.Device = "auto",
    *,
    reading: shared.Reading,
) -> None:
    """Find the aspects of a text or a file, and their labels or opinions. A file streams as CSV."""
    if (text is None) == (file is None) or (keep and not file):
        raise InputError("give either a FILE, or --text; --keep is for a FILE")
    shared.check_new_file(out, "--out")

    from ..io import output
    from ..models.analysis import Analysis
    from ..models.folder import load

    format, model = output.format_of(out, "csv", json), load(folder, device)
    sought = (aspect or []) if file else []
    analysis = Analysis(model, sought, split, find_aspects, keep or [], ignore or [])
    source = analysis.reading(ReadOptions(**reading))
    rows: Iterable[Example]
    if file:
        rows = analysis.rows(file, source)
    elif aspect:
        rows = analysis.given(text or "", aspect, source.notes)
    elif model.finder:
        check_text(text or "", "text")
        rows = [Example(text or "", "")]
    else:
        raise InputError(f"give either a FILE with aspects, or for --text, {FINDER_ADVICE}")

    predictions = analysis.predictions(rows, source.notes)
    labels = [] if model.description.task == "opinion" else model.labels
    if file or json or out:
        predictions = chain([next(predictions)], predictions)  # so that the format is known
        if not (source.has_header or "json" in format):
            predictions = output.with_id_column(predictions)
        output.write(predictions, out, format, labels)
    else:
        _show([prediction for prediction in predictions if prediction["aspect"]], labels)
    terminal.say_notes(file or "--text", source.notes)


def _show(predictions: list[dict[str, Any]], labels: list[str]) -> None:
    if labels:
        rows = ([p["aspect"], p["label"], *p["probabilities"].values()] for p in predictions)
        terminal.show_table(["aspect", "label", *labels], rows)
    else:
        terminal.show_table(
            ["aspect", "opinions"], ([p["aspect"], _opinions(p)] for p in predictions)
        )


def _opinions(prediction: dict[str, Any]) -> str:
    found = zip(prediction["opinion_words"] or [], prediction["opinions"] or [], strict=True)
    return ", ".join(f"{words} [{start}, {end}]" for words, (start, end) in found) or "(none)"
