"""The command line. Each command imports its machinery only when it runs."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from ...errors import InputError, is_out_of_memory
from ..io import terminal
from ..io.flags import IS_COMMAND
from . import data, evaluate, explain, perturb, predict, report, reproduce, train
from .options import CommandWithoutRepeats

app = typer.Typer(
    help="Aspect-based sentiment analysis with the AALSTM and aspect-aware transformers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (train, evaluate, predict, report, explain, perturb, reproduce):
    _name = _module.__name__.rpartition(".")[2]
    app.command(cls=CommandWithoutRepeats)(getattr(_module, _name))
app.add_typer(data.app, name="data")


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"aalstm {version('aalstm-cuda')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def run(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON must be, whatever the locale
    token = IS_COMMAND.set(True)
    try:
        app(arguments, prog_name="aalstm")
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        trains = (sys.argv[1:] if arguments is None else arguments)[0] == "train"
        advice = "; try a smaller --hidden-size, --batch-size, --extra-words or --encoder"
        _fail("out of memory" + advice * trains)
    finally:
        IS_COMMAND.reset(token)


def _fail(message: str) -> None:
    terminal.say(f"error: {message}")
    sys.exit(1)
