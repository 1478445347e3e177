from pathlib import Path
from typing import Annotated

from typer import Option

from .. import terminal
from . import options as shared


def explain(
    folder: shared.ModelFolder,
    text: Annotated[str, Option(help="One sentence.")],
    aspect: Annotated[list[str], Option(help="An aspect of --text. Repeat it.")],
    html: Annotated[Path | None, Option(help="Also write this new, self-contained page.")] = None,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    device: shared.Device = "auto",
) -> None:
    """Show each word's gradient saliency and, for an AALSTM, its aspect gates."""
    shared.check_new_file(html, "--html")

    from ..data.reading import Notes
    from ..explain import explanation, page, view
    from ..folder import load
    from ..storage import replacing

    model, notes = load(folder, device), Notes()
    explanations = [explanation.explain(model, e, notes) for e in model.examples(text, aspect)]
    if html:
        with replacing(html) as draft:
            draft.write_text(page.page(model.description.model, explanations), encoding="utf-8")
    for index, found in enumerate(explanations):
        if json:
            print(terminal.json_line(found))
        else:
            print(end="\n" if index else "")
            view.show(found)
    terminal.say_notes("--text", notes)
