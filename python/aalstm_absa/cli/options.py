"""Options that several commands take."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from ..data.example import Task
from ..data.reading import ReadOptions, Role
from ..errors import InputError
from ..settings import Precision, Schedule, Selection


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise BadParameter(f"{value} is not a finite number")
    return value


def _column(role: str) -> Any:
    return Option(metavar="NAME", help=f"The column of the {role}, if its name is unusual.")


ModelFolder = Annotated[Path, Argument(metavar="DIR", help="A folder that `train` wrote.")]
TaskOption = Annotated[
    Task, Option(help="Label terms in the text, or categories; or find a term's opinions.")
]
NewFile = Annotated[Path | None, Option(help="Write to this new file.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]
AsJson = Annotated[bool, Option("--json", help="Write JSON.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU if there is one.")]

TextColumn = Annotated[str | None, _column("text")]
AspectColumn = Annotated[str | None, _column("aspect")]
LabelColumn = Annotated[str | None, _column("label")]
StartColumn = Annotated[str | None, _column("start offset")]
EndColumn = Annotated[str | None, _column("end offset")]
OpinionColumn = Annotated[str | None, _column("opinions")]
RowWise = Annotated[
    bool, Option("--row-wise", help="Leave apart the rows that give one aspect's opinions.")
]
Encoding = Annotated[str | None, Option(help="Of data without a byte-order mark, if not UTF-8.")]
KeepConflict = Annotated[bool, Option("--keep-conflict", help='Keep the label "conflict".')]

Vectors = Annotated[Path | None, Option(help="GloVe or word2vec text, plain or compressed.")]
Epochs = Annotated[int | None, Option(min=1)]
BatchSize = Annotated[int | None, Option(min=1, help="Over all processes together.")]
LearningRate = Annotated[float | None, Option(min=0, callback=finite)]
ScheduleOption = Annotated[Schedule | None, Option(help="linear warms up for 5%, then falls to 0.")]
PrecisionOption = Annotated[Precision | None, Option(help="bf16 and fp16 are mixed precision.")]
Select = Annotated[
    Selection | None, Option(help="The set that picks the epoch. test is the paper's protocol.")
]


def read_options(
    task: Task, encoding: str | None, *names: str | None, **flags: bool
) -> ReadOptions:
    """`names` are the columns of the text, aspect, label, start, end and opinions."""
    roles: tuple[Role, ...] = ("text", "aspect", "label", "start", "end", "opinion")
    columns = {role: name for role, name in zip(roles, names, strict=True) if name}
    if task != "opinion" and ("opinion" in columns or flags.get("row_wise")):
        raise InputError("--opinion-column and --row-wise are for the task opinion")
    return ReadOptions(task, encoding=encoding, columns=columns, **flags)


def check_new_file(path: Path | None, option: str) -> None:
    if path and path.exists():
        raise InputError(f"{path}: already exists; choose another {option}")
    if path and not path.parent.is_dir():
        raise InputError(f"{path.parent}: is not a folder")


def given(**values: object) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in values.items() if value is not None}
