"""`python -m bench.h100` draws the README's plot from the H100's measurements."""

from typing import Any

from matplotlib.figure import Figure

from ..manual import DOCS
from . import models, rows

_OURS, _LIGHT, _THEIRS = "#1f6fb2", "#8fbfe6", "#b5b5b5"


def _sentences(axes: Any) -> None:
    chosen = [
        r for r in rows("sentences.csv") if (r["backend"], r["precision"]) == ("cuda", "default")
    ]
    for place, graph in enumerate("10"):
        ours, theirs = (
            r for r in chosen if r["graph"] == graph and r["contender"] in ("cuda", "lstm")
        )
        times = [float(row["milliseconds"]) for row in (ours, theirs)]
        bars = axes.bar([place - 0.2, place + 0.2], times, 0.38, color=[_OURS, _THEIRS])
        speed = float(theirs["our_speed"])
        labels = [f"AALSTM\n{times[0]:.2f} ms\n{speed:.1f}x", f"cuDNN\n{times[1]:.2f} ms"]
        axes.bar_label(bars, labels, padding=3)
    axes.set_xticks([0, 1], ["in a CUDA graph", "with no graph"])
    axes.set_yticks([])
    axes.margins(y=0.15)
    axes.spines["left"].set_visible(False)
    axes.set_title("With an aspect: 16 sentences, 300 units", loc="left")


def _models(axes: Any) -> None:
    runs = [run for run in models() if run.case.precision == "default"]
    runs.sort(key=lambda run: run.speeds["training"])
    for shift, timing, colour, label in (
        (0.2, "training", _OURS, "with no graph"),
        (-0.2, "training_graph", _LIGHT, "in a CUDA graph"),
    ):
        places, speeds = [i + shift for i in range(len(runs))], [run.speeds[timing] for run in runs]
        axes.bar_label(
            axes.barh(places, speeds, 0.4, color=colour, label=label),
            fmt="%#.2g",
            padding=2,
            fontsize=7,
        )
    names = [f"{run.case.name} (H={run.case.hidden}, B={run.case.batch})" for run in runs]
    axes.set_yticks(range(len(runs)), names, fontsize=8)
    axes.axvline(1, color="#555555", linewidth=0.8, zorder=0)
    axes.set_xlabel("cuDNN's time over ours: above 1, we are the faster")
    axes.margins(y=0.01)
    axes.legend(loc="lower right", frameon=False)
    axes.set_title("A plain LSTM, at the sizes of 16 models", loc="left")


def main() -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    figure.suptitle("A training step in float32 on an H100, against cuDNN", fontweight="bold")
    for draw, axes in zip(
        (_sentences, _models), figure.subplots(1, 2, width_ratios=[4, 5]), strict=True
    ):
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes)
    figure.savefig(DOCS / "h100.png", dpi=100)


if __name__ == "__main__":
    main()
