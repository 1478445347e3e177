"""A table's results beside the paper's, as Markdown and as a plot."""

import statistics
from typing import Any

from matplotlib.figure import Figure

from ..terminal import SCORE_NAMES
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
    metrics = ["f1"] if "f1" in results[0][0].paper else ["accuracy", "macro_f1"]
    header = ["model", "data", "seeds", SCORE_NAMES[metrics[0]], "paper", "difference"]
    header += [name for metric in metrics[1:] for name in (SCORE_NAMES[metric], "paper")]
    lines = [
        f"# {TABLES[table].title}",
        "",
        f"Up to {protocol.epochs} epochs, batches of {protocol.batch_size}, a {protocol.schedule} "
        f"learning rate of {protocol.learning_rate:g}, {protocol.precision}. "
        f"{_CHOSEN_ON[protocol.select]} Scores are means over seeds, with the sample deviation.",
        "",
        f"| {' | '.join(header)} |",
        "|---" * len(header) + "|",
    ]
    for row, runs in results:
        cells = [_model(row), _data(row), str(len(runs))]
        for metric in metrics:
            scores, paper = _scores(runs, metric), row.paper.get(metric)
            cells += [_summary(scores), f"{paper:.2f}" if paper else ""]
            if metric == metrics[0]:
                cells.append(f"{statistics.mean(scores) - paper:+.2f}" if scores and paper else "")
        lines.append(f"| {' | '.join(cells)} |")
    if "f1" in metrics:
        lines += ["", "Our F1 is over words and the paper's over subwords. ARTS-OE is row-wise."]
    return "\n".join(lines) + "\n"


def _plot(table: str, results: Results) -> Figure:
    metric = next(iter(results[0][0].paper))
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
        panel.set(xlabel=f"{SCORE_NAMES[metric]} (%)", ylim=(len(models) - 0.5, -0.5))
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
