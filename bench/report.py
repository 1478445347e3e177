"""Turns records into a Markdown table and a plot."""

import itertools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from .contenders import LABELS
from .measure import Record

# Suites of batch and hidden sizes.
GRIDS = ("gpu-batches", "gru", "gru-cell", "plain", "plain-cell", "sizes")
LEAST_KEPT_SPEED = 0.95

HEADER = (
    "| case | threads | contender | ms a batch (quartiles) | our speed | share of peak | memory |\n"
    "|---|---|---|---|---|---|---|"
)


def table_rows(record: Record) -> str:
    rows = []
    for index, name in enumerate(record["case"]["contenders"]):
        cells = [record["case"]["name"], str(record["threads"])] if index == 0 else ["", ""]
        cells.append(LABELS[name])
        if result := record["results"].get(name):
            ms, speed, size = result["ms"], result.get("our_speed"), result.get("peak_bytes")
            share = f"{record['share_of_peak'] or 0:.0%} of {record['peak_gflops']:.0f} GFLOP/s"
            cells += [
                f"{ms['median']:.4g} ({ms['q1']:.4g} to {ms['q3']:.4g})",
                f"{speed['median']:.2f}x" if speed and index else "",
                "" if index else share,
                f"{size / 1e6:.0f} MB" if size else "",
            ]
        else:
            cells += [f"failed: {record['failures'][name].replace('|', '/')}", "", "", ""]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def summary(records: Sequence[Record]) -> str:
    """Of our speed against the second contender, over all the cases."""
    results = [record["results"].get(record["case"]["contenders"][1], {}) for record in records]
    speeds = [result["our_speed"]["median"] for result in results if "our_speed" in result]
    if not speeds:
        return "No case was timed."
    mean, slower = statistics.geometric_mean(speeds), sum(speed < 1 for speed in speeds)
    return (
        f"The geometric mean of the {len(speeds)} cases is {mean:.1f}x. They range from "
        f"{min(speeds):.2f}x to {max(speeds):.1f}x, and {slower or 'none'} of them are under 1x."
    )


def summaries(records: Sequence[Record]) -> str:
    """One for training and one for inference, each eager and captured."""
    kinds: dict[str, list[Record]] = {}
    for record in records:
        kind = "Training" if record["case"]["backward"] else "Inference"
        kinds.setdefault(kind + " in a graph" * record["case"]["graph"], []).append(record)
    return "\n".join(f"{kind}: {summary(own)}" for kind, own in kinds.items())


def wrongly_kept(records: Sequence[Record]) -> list[str]:
    """The cases that the rule kept from cuDNN, though cuDNN was clearly the faster."""
    return [
        record["case"]["name"]
        for record in records
        if record["is_kept"]
        and (results := record["results"]).keys() >= {"lstm", "drop-in"}
        and results["lstm"]["ms"]["median"] < LEAST_KEPT_SPEED * results["drop-in"]["ms"]["median"]
    ]


def _threads(record: Record) -> str:
    return f"{record['threads']} thread{'s' * (record['threads'] > 1)}"


def plot(records: Sequence[Record], path: Path) -> None:
    """A panel of bars for each record. Raises ImportError without matplotlib."""
    from matplotlib.figure import Figure

    columns = min(len(records), 2 if len(records) <= 12 else 4)
    rows = math.ceil(len(records) / columns)
    figure = Figure(figsize=(5.5 * columns, 1.7 * rows), layout="constrained")
    for index, record in enumerate(records):
        axes, results = figure.add_subplot(rows, columns, index + 1), record["results"]
        times = [result["ms"] for result in results.values()]
        bars = axes.barh(
            [LABELS[name] for name in results],
            [ms["median"] for ms in times],
            xerr=[
                [ms["median"] - ms["q1"] for ms in times],
                [ms["q3"] - ms["median"] for ms in times],
            ],
            color=[
                "#1f6fb2" if "aalstm" in LABELS[name].lower() else "#b5b5b5" for name in results
            ],
        )
        axes.bar_label(bars, fmt="%.3g", padding=3, fontsize=8)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        title = f"{record['case']['name']}, {_threads(record)}: milliseconds for a batch"
        axes.set_title(title, fontsize=9, loc="left")
    figure.savefig(path, dpi=100)


def plot_grid(records: Sequence[Record], path: Path, on_cpu: bool) -> None:
    """Our speed by batch and hidden size, with a panel for each kind of case. Likewise raises."""
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    panels: dict[str, dict[tuple[int, int], float]] = {}
    for record in records:
        case = record["case"]
        speed = record["results"].get(case["contenders"][1], {}).get("our_speed", {})
        title = case["name"].partition(", ")[2]
        cells = panels.setdefault(f"{title}, {_threads(record)}" if on_cpu else title, {})
        cells[case["hidden"], case["batch"]] = speed.get("median", math.nan)
    sizes, batches = (sorted({r["case"][name] for r in records}) for name in ("hidden", "batch"))
    columns = min(len(panels), 4)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.2 * columns, 3 * rows + 0.4), layout="constrained")
    theirs = LABELS[records[0]["case"]["contenders"][1]]
    figure.suptitle(f"Our speed against {theirs}: above 1, we are the faster")
    for index, (title, cells) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        grid = [[cells.get((size, batch), math.nan) for batch in batches] for size in sizes]
        axes.imshow(grid, cmap="RdBu", norm=LogNorm(1 / 16, 16))
        for row, column in itertools.product(range(len(sizes)), range(len(batches))):
            speed = grid[row][column]
            text = "none" if math.isnan(speed) else f"{speed:#.2g}x"
            axes.text(column, row, text, ha="center", va="center", fontsize=9)
        axes.set_xticks(range(len(batches)), [f"B={batch}" for batch in batches], fontsize=8)
        axes.set_yticks(range(len(sizes)), [f"H={size}" for size in sizes], fontsize=8)
        axes.set_title(title, fontsize=9, loc="left")
    figure.savefig(path, dpi=100)
