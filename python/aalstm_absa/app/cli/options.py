"""Options that several commands take."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand

from ...errors import InputError
from ..data.reading import MOST_TITLE_ROWS, Role, ZeroLabel
from ..io import terminal
from ..models.settings import Precision, Schedule, Selection


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise BadParameter(f"{value} is not a finite number")
    return value


ModelFolder = Annotated[Path, Argument(metavar="DIR", help="A folder that `train` wrote.")]
TASK_HELP = "Label terms in the text, or categories; or find a term's opinions."
NewTable = Annotated[
    Path | None, Option(help="Write this new file: .csv, .tsv, .jsonl, .json or .xlsx.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]
AsJson = Annotated[bool, Option("--json", help="Write JSON.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU if there is one.")]

Positive = Annotated[str, Option(help="The label for praise.")]
Negative = Annotated[str, Option(help="The label for its opposite.")]
RowWise = Annotated[
    bool, Option("--row-wise", help="Leave apart the rows that give one aspect's opinions.")
]
Encoding = Annotated[str | None, Option(help="Of data without a byte-order mark, if not UTF-8.")]
HeaderRow = Annotated[
    int | None,
    Option(min=0, max=MOST_TITLE_ROWS + 1, help="The line of a table's names; 0 if it has none."),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, or its number.")]
Zero = Annotated[
    ZeroLabel | None, Option(help="What 0 means in a $T$ or [B-ASP] file in which no label is -1.")
]
KeepConflict = Annotated[bool, Option("--keep-conflict", help='Keep the label "conflict".')]

Vectors = Annotated[Path | None, Option(help="GloVe or word2vec, plain or compressed.")]
Epochs = Annotated[int | None, Option(min=1)]
BatchSize = Annotated[int | None, Option(min=1, help="Over all processes together.")]
LearningRate = Annotated[float | None, Option(min=0, callback=finite)]
ScheduleOption = Annotated[Schedule | None, Option(help="linear warms up for 5%, then falls to 0.")]
PrecisionOption = Annotated[Precision | None, Option(help="bf16 and fp16 are mixed precision.")]
Select = Annotated[
    Selection | None, Option(help="The set that picks the epoch. test is the paper's protocol.")
]


Command = Callable[..., None]
Reading = dict[str, Any]  # `columns`, and those of the other options for reading that are set

_CHOOSE_THE_DATA = ("--text", "--train", "--dev", "--test", "--by", "--sheet")
_ROLES: tuple[Role, ...] = ("text", "aspect", "label", "start", "end", "opinion", "id")


def reads_files(*roles: Role) -> Callable[[Command], Command]:
    """Gives a command each --ROLE-column and the other options for reading, as `reading`."""
    roles = roles or _ROLES
    options: dict[str, Any] = {"encoding": Encoding, "header_row": HeaderRow, "sheet": Sheet}
    options |= {"zero_label": Zero} if "label" in roles else {}
    plain = list(options)
    for role in roles:
        help = f"The {role} column's name or number." + " '' for none." * (role != "text")
        options[f"{role}_column"] = Annotated[str | None, Option(metavar="NAME", help=help)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            columns = given(**{role: values.pop(f"{role}_column") for role in roles})
            reading = given(columns=columns, **{name: values.pop(name) for name in plain})
            command(**values, reading=reading)

        *own, last = inspect.signature(command).parameters.values()
        added = [last.replace(name=n, default=None, annotation=kind) for n, kind in options.items()]
        run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in own + added}
        return run

    return decorate


def check_new_file(path: Path | None, option: str) -> None:
    if path and path.exists():
        raise InputError(f"{path}: already exists; choose another {option}")
    if path and not path.parent.is_dir():
        raise InputError(f"{path.parent}: is not a folder")


def check_new_page(path: Path | None, option: str) -> None:
    check_new_file(path, option)
    if path and path.suffix.lower() in (".csv", ".json", ".xlsx", ".pdf", ".png", ".md", ".docx"):
        raise InputError(f"{path}: the page is HTML; name it .html")


def given(**values: object) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in values.items() if value is not None}


class CommandWithoutRepeats(TyperCommand):
    """An option that takes one value never drops another without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(ctx).parse_args(args=list(args))
        for option in dict.fromkeys(order):
            if order.count(option) > 1 and not option.multiple:
                name = option.opts[0]
                if name in _CHOOSE_THE_DATA or name.endswith("-column"):
                    raise InputError(
                        f"{name} is given twice, and takes one value; run the command for each"
                    )
                terminal.say(f"warning, {name} is given more than once, and only the last counts")
        return super().parse_args(ctx, args)
