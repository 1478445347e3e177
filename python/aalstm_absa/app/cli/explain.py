from pathlib import Path
from typing import Annotated

from typer import Option

from ..io import terminal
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
    shared.check_new_page(html, "--html")

    from ...text.notes import Notes
    from ..explain import explanation, page, view
    from ..io.storage import write_page
    from ..models.analysis import Analysis
    from ..models.folder import load

    model, notes = load(folder, device), Notes()
    examples = Analysis(model).given(text, aspect, notes)
    explanations = [explanation.explain(model, example, notes) for example in examples]
    if html:
        write_page(html, page.page(model.description.model, explanations))
    for index, found in enumerate(explanations):
        if json:
            print(terminal.json_line(found))
        else:
            print(end="\n" if index else "")
            view.show(found)
    terminal.say_notes("--text", notes)
