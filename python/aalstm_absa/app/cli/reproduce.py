from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..reproduce.tables import TABLES
from . import options as shared
from .data import DataFolder, Mirror


def reproduce(
    table: Annotated[str, Argument(help=f"One of {', '.join(TABLES)}.")],
    out: Annotated[Path, Option(help="The folder for runs and reports.")] = Path("results"),
    data: DataFolder = None,
    mirror: Mirror = None,
    vectors: shared.Vectors = None,
    model: Annotated[list[str] | None, Option(help="Only this model's rows. Repeat it.")] = None,
    dataset: Annotated[
        list[str] | None, Option(help="Only rows trained on this. Repeat it.")
    ] = None,
    encoder: Annotated[str | None, Option(help="Only this encoder's rows.")] = None,
    seeds: Annotated[
        int | None, Option(min=1, max=1000, help="Runs of each row, from seed 0.")
    ] = None,
    epochs: shared.Epochs = None,
    select: shared.Select = None,
    batch_size: shared.BatchSize = None,
    learning_rate: shared.LearningRate = None,
    schedule: shared.ScheduleOption = None,
    precision: shared.PrecisionOption = None,
    device: shared.Device = "auto",
    keep_models: Annotated[bool, Option("--keep-models", help="Not only their scores.")] = False,
    report_only: Annotated[bool, Option("--report-only", help="Train nothing.")] = False,
) -> None:
    """Run a table of the papers, and set it beside their figures. Repeat it to resume."""
    from ..reproduce import report, runs, tables

    rows = tables.rows_of(table, model, dataset, encoder)
    changes = shared.given(
        epochs=epochs,
        select=select,
        batch_size=batch_size,
        learning_rate=learning_rate,
        schedule=schedule,
        precision=precision,
    )
    plan = runs.Plan(out, seeds, changes, vectors, data, mirror, device, keep_models)
    if not report_only:
        runs.run_missing(rows, plan)
    print(report.write(table, [(row, runs.results(row, plan)) for row in rows], plan))
