"""The command line. Each command imports its machinery only when it runs."""

import io
import sys
from collections.abc import Sequence

import typer

from .. import terminal
from ..errors import InputError
from . import data, evaluate, explain, perturb, predict, reproduce, train

app = typer.Typer(
    help="Aspect-based sentiment analysis with the AALSTM and aspect-aware transformers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(explain.explain)
app.command()(perturb.perturb)
app.command()(reproduce.reproduce)
app.add_typer(data.app, name="data")


def run(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON must be, whatever the locale
    try:
        app(arguments, prog_name="aalstm")
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(message: str) -> None:
    terminal.say(f"error: {message}")
    sys.exit(1)
