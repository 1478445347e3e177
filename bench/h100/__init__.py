"""What commit 93df9b5 measured on an H100. docs/benchmarks.md has the method.

sentences.csv holds the suites `gpu` and `triton`. sweep.csv holds dense and packed batches of many
sizes, each with our milliseconds and cuDNN's. plans.csv holds the microseconds of a step of a layer
with 8 inputs, forward and backward together, for each algorithm and, without an aspect, for cuDNN.
"""

import csv
from pathlib import Path
from typing import NamedTuple

from ..cases import MODELS, Case

TIMINGS = ("training", "training_graph", "inference", "inference_graph")


class Run(NamedTuple):
    case: Case
    algorithm: str  # that our plan chose
    speeds: dict[str, float]  # cuDNN's time over ours, for those of TIMINGS that were taken


def rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text().splitlines()))


def sweep() -> list[Run]:
    return [_run(row) for row in rows("sweep.csv")]


def models() -> list[Run]:
    """The cases of the suite `gpu-models`."""
    names = {model.name for model in MODELS}
    return [
        r for r in sweep() if r.case.name in names and r.case.precision in ("default", "autocast")
    ]


def _run(row: dict[str, str]) -> Run:
    steps, batch = int(row["steps"]), int(row["batch"])
    case = Case(
        row["name"],
        (),
        steps,
        batch,
        int(row["hidden"]),
        bidirectional=row["directions"] == "2",
        projection=int(row["projection"]),
        has_aspect=row["aspect"] == "1",
        precision=row["precision"],
        inputs=int(row["inputs"]),
        layers=int(row["layers"]),
        lengths=(steps,) * batch * int(row["packed"]),  # the real ones were drawn from 1 to `steps`
    )
    taken = [name for name in TIMINGS if row[f"our_{name}"]]
    speeds = {name: float(row[f"cudnn_{name}"]) / float(row[f"our_{name}"]) for name in taken}
    return Run(case, row["algorithm"], speeds)
