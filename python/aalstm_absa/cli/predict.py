import csv
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Option

from .. import terminal
from ..errors import InputError
from . import options as shared

_FORMULA = re.compile(r"(?!-?\d+$)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\n])")


def predict(
    folder: shared.ModelFolder,
    file: Annotated[
        Path | None, Argument(help="Examples in any format; labels are ignored.")
    ] = None,
    text: Annotated[str | None, Option(help="One sentence, in place of a file.")] = None,
    aspect: Annotated[list[str] | None, Option(help="An aspect of --text. Repeat it.")] = None,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    out: shared.NewFile = None,
    device: shared.Device = "auto",
    encoding: shared.Encoding = None,
    text_column: shared.TextColumn = None,
    aspect_column: shared.AspectColumn = None,
    start_column: shared.StartColumn = None,
    end_column: shared.EndColumn = None,
) -> None:
    """Find the labels or opinions of one sentence's aspects, or stream a file's as CSV."""
    if (text is not None or aspect) if file else (text is None or not aspect):
        raise InputError("give either a FILE, or --text with at least one --aspect")
    shared.check_new_file(out, "--out")

    from ..data.files import stream
    from ..data.reading import Notes
    from ..folder import load
    from ..storage import replacing

    model, notes = load(folder, device), Notes()
    task = model.description.task
    labels = [] if task == "opinion" else model.labels
    predictions: Iterable[dict[str, Any]]
    if file:
        names = text_column, aspect_column, None, start_column, end_column, None
        flags = {"labelled": False, "keep_conflict": True, "skip_opinions": True}
        options = shared.read_options(task, encoding, *names, **flags)
        predictions = model.predictions(stream(file, options, notes), notes)
    else:
        examples = model.examples(text or "", aspect or [])
        for example in examples:
            model.features(example)  # here an unsuitable aspect is an error
        predictions = model.predictions(examples, notes)

    if out:
        # Excel needs the byte-order mark to know UTF-8.
        codec = "utf-8" if json else "utf-8-sig"
        with replacing(out) as draft, draft.open("w", encoding=codec, newline="") as output:
            _write(predictions, labels, output, json)
    elif file or json:
        _write(predictions, labels, sys.stdout, json)
    elif task == "opinion":
        terminal.show_table(
            ["aspect", "opinions"], ([p["aspect"], _opinions(p)] for p in predictions)
        )
    else:
        rows = ([p["aspect"], p["label"], *p["probabilities"].values()] for p in predictions)
        terminal.show_table(["aspect", "label", *labels], rows)
    terminal.say_notes(file or "--text", notes)


def _opinions(prediction: dict[str, Any]) -> str:
    found = zip(prediction["opinion_words"], prediction["opinions"], strict=True)
    return ", ".join(f"{words} [{start}, {end}]" for words, (start, end) in found) or "(none)"


def _write(
    predictions: Iterable[dict[str, Any]], labels: list[str], output: TextIO, json: bool
) -> None:
    if json:
        output.writelines(terminal.json_line(prediction) + "\n" for prediction in predictions)
        return
    # Text is always quoted, so that a spreadsheet that splits at semicolons leaves it whole.
    writer, keys = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"), None
    for prediction in predictions:
        if keys is None:
            keys = [key for key in prediction if key != "probabilities"]
            writer.writerow(map(_inert, [*keys, *(f"p_{label}" for label in labels)]))
        shares = [round(share, 6) for share in prediction.get("probabilities", {}).values()]
        writer.writerow(
            [_inert(prediction.get(key)) for key in keys] + (shares or [""] * len(labels))
        )


def _inert(cell: object) -> object:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    if isinstance(cell, list):
        return terminal.json_line(cell)
    if not isinstance(cell, str):
        return cell
    cell = terminal.harmless(cell)
    return "'" + cell if _FORMULA.match(cell) else cell
