"""A table's results beside the paper's, as Markdown and as a plot."""

import statistics
from typing import Any

from matplotlib.figure import Figure

from .runs import Plan
from .tables import TABLES, Row

Results = list[tuple[Row, list[dict[str, Any]]]]

_CHOSEN_ON = {
    "dev": "The epoch is chosen on a dev set.",
    "test": "The epoch is chosen on the test set, as in the paper, which is optimistic.",
}


def write(table: str, results: Results, plan: Plan) -> str:
    """Writes TABLE-SELECTION.md and .png, and returns the Markdown."""
    stem = plan.out / f"{table}-{plan.protocol(results[0][0]).select}"
    plan.out.mkdir(parents=True, exist_ok=True)
    text = _markdown(table, results, plan)
    stem.with_suffix(".md").write_text(text, encoding="utf-8")
    _plot(table, results).savefig(stem.with_suffix(".png"), dpi=110)
    return text


def _markdown(table: str, results: Results, plan: Plan) -> str:
    protocol = plan.protocol(results[0][0])
    lines = [
        f"# {TABLES[table].title}",
        "",
        f"Up to {protocol.epochs} epochs, batches of {protocol.batch_size}, a {protocol.schedule} "
        f"learning rate of {protocol.learning_rate:g}, {protocol.precision}. "
        f"{_CHOSEN_ON[protocol.select]} Scores are means over seeds, with the sample deviation.",
        "",
        "| model | data | seeds | accuracy | paper | difference | macro-F1 | paper |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for row, runs in results:
        accuracy, f1 = _scores(runs, "accuracy"), _scores(runs, "macro_f1")
        known = accuracy and "accuracy" in row.paper
        difference = f"{statistics.mean(accuracy) - row.paper['accuracy']:+.2f}" if known else ""
        papers = [f"{row.paper[n]:.2f}" if n in row.paper else "" for n in ("accuracy", "macro_f1")]
        cells = [_summary(accuracy), papers[0], difference, _summary(f1), papers[1]]
        lines.append(f"| {' | '.join([_model(row), _data(row), str(len(runs)), *cells])} |")
    return "\n".join(lines) + "\n"


def _plot(table: str, results: Results) -> Figure:
    metric = "accuracy" if "accuracy" in results[0][0].paper else "macro_f1"
    panels = list(dict.fromkeys(_data(row) for row, _ in results))
    models = list(dict.fromkeys(_model(row) for row, _ in results))
    figure = Figure((2 + 2.6 * max(2, len(panels)), 1.7 + 0.3 * len(models)), layout="constrained")
    axes = dict(
        zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True)
    )
    marks: dict[str, Any] = {}
    for row, runs in results:
        panel, y, scores = axes[_data(row)], models.index(_model(row)), _scores(runs, metric)
        (marks["paper"],) = panel.plot(row.paper[metric], y, "D", color="0.4", fillstyle="none")
        if scores:
            spread = statistics.stdev(scores) if len(scores) > 1 else None
            mark = panel.errorbar(statistics.mean(scores), y, xerr=spread, fmt="o", color="C0")
            marks["ours, with the deviation over seeds"] = mark
    for name, panel in axes.items():
        panel.set(xlabel=f"{metric} (%)", ylim=(len(models) - 0.5, -0.5))
        panel.set_title(name, fontsize="medium")
        panel.set_yticks(range(len(models)), models)
        panel.grid(color="0.92")
    figure.suptitle(TABLES[table].title)
    figure.legend(
        list(marks.values()), list(marks), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def _model(row: Row) -> str:
    return f"{row.model}, RoBERTa" if "roberta" in row.encoder else row.model


def _data(row: Row) -> str:
    return row.dataset if row.tested_on == row.dataset else f"{row.dataset} to {row.tested_on}"


def _scores(runs: list[dict[str, Any]], metric: str) -> list[float]:
    return [run["test"][metric] for run in runs]


def _summary(scores: list[float]) -> str:
    if not scores:
        return "not run"
    spread = f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.2f}{spread}"
