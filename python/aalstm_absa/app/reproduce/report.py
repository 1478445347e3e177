"""A table's results beside the paper's, as Markdown and as a plot."""

import statistics
from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from ..io.storage import replacing
from ..io.terminal import SCORE_NAMES
from .comparison import Runs, gain, pairs, signed
from .runs import Plan
from .tables import TABLES, Row

Results = list[tuple[Row, Runs]]

_CHOSEN_ON = {
    "dev": "The epoch is chosen on a dev set.",
    "test": "The epoch is chosen on the test set, as in the paper, which is optimistic.",
}


def write(table: str, results: Results, plan: Plan) -> str:
    """Writes TABLE-SELECTION.md and .png, and returns the Markdown."""
    stem = plan.out / f"{table}-{plan.protocol(results[0][0]).select}"
    plan.out.mkdir(parents=True, exist_ok=True)
    text = _markdown(table, results, plan)
    with replacing(stem.with_suffix(".md")) as draft:  # several processes may finish together
        draft.write_text(text, encoding="utf-8")
    with replacing(stem.with_suffix(".png")) as draft:
        _plot(table, results).savefig(draft, dpi=110)
    return text


def _markdown(table: str, results: Results, plan: Plan) -> str:
    metrics, models = results[0][0].metrics, defaultdict(list)
    for row, _ in results:
        models[plan.protocol(row)].append(row.model)
    lines = [f"# {TABLES[table].title}", ""]
    for protocol, names in models.items():
        lines.append(
            f"{', '.join(dict.fromkeys(names))}: "
            * (len(models) > 1)
            + f"Up to {protocol.epochs} epochs, batches of {protocol.batch_size}, a "
            f"{protocol.schedule} learning rate of {protocol.learning_rate:g}, "
            f"{protocol.precision}."
        )
    chosen_on = _CHOSEN_ON[plan.protocol(results[0][0]).select]
    lines.append(f"{chosen_on} Scores are means over seeds, with the sample deviation.")

    header = ["model", "data", "seeds", SCORE_NAMES[metrics[0]], "paper", "difference"]
    header += [name for metric in metrics[1:] for name in (SCORE_NAMES[metric], "paper")]
    rows = []
    for row, runs in results:
        rows.append(cells := [_model(row), _data(row), str(len(runs))])
        for metric in metrics:
            scores, paper = _scores(runs, metric), row.paper.get(metric)
            cells += [_summary(scores), f"{paper:.2f}" if paper else ""]
            if metric == metrics[0]:
                cells.append(signed(statistics.mean(scores) - paper) if scores and paper else "")
    lines += _table(header, rows)
    if "f1" in metrics:
        lines += ["", "Our F1 is over words and the paper's over subwords. ARTS-OE is row-wise."]
    return "\n".join(lines + _costs(results) + _gains(results, metrics)) + "\n"


def _costs(results: Results) -> list[str]:
    rows = []
    for row, runs in results:
        records = [run["training"] for run in runs.values() if "training" in run]
        if records and row.tested_on == row.dataset:
            count = records[0].get("parameters")  # which earlier releases did not record
            seconds = statistics.median(e["seconds"] for each in records for e in each["history"])
            chosen = ", ".join(str(each["best_epoch"]) for each in records)
            cells = [f"{count:,}" if count else "", f"{seconds:.1f}", chosen]
            rows.append([_model(row), _data(row), *cells])
    header = ["model", "data", "trained parameters", "seconds an epoch", "epochs chosen"]
    note = "Seconds are medians, on whatever ran each seed, and include the epoch's scoring."
    return ["", note, *_table(header, rows)] if rows else []


def _gains(results: Results, metrics: list[str]) -> list[str]:
    overall, by_count, first = [], [], metrics[0]
    for aware, plain, *both in pairs(results):
        name = [f"{_model(aware)} over {plain.model}", _data(aware)]
        papers = [row.paper[first] for row in (aware, plain) if first in row.paper]
        gains = [gain(*(_scores(runs, metric) for runs in both)) for metric in metrics]
        paper = signed(papers[0] - papers[1]) if len(papers) == 2 else ""
        overall.append([*name, str(len(both[0])), gains[0], paper, *gains[1:]])
        # The first release's runs have no such breakdown.
        groups = [[run.get("by_aspect_count", {}) for run in runs.values()] for runs in both]
        for count, group in groups[0][0].items() if all(groups[0] + groups[1]) else ():
            ours, theirs = ([each[count][first] for each in side] for side in groups)
            means = (f"{statistics.mean(scores):.2f}" for scores in (theirs, ours))
            by_count.append([*name, count, str(group["examples"]), *means, gain(ours, theirs)])
    if not overall:
        return []
    names = [SCORE_NAMES[metric] for metric in metrics]
    return [
        "",
        "The mean gain over runs of the same seed, with its 95% interval. That covers the noise of "
        "training, but not that of a small test set.",
        *_table(["pair", "data", "seeds", names[0], "paper", *names[1:]], overall),
        "",
        f"By the number of aspects in the sentence, in {names[0]}:",
        *_table(["pair", "data", "aspects", "examples", "plain", "aspect-aware", "gain"], by_count),
    ]


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    """Without the columns that are empty, such as the paper's where there is none."""
    columns = [each for each in zip(header, *rows, strict=True) if any(each[1:]) or not rows]
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    return ["", lines[0], "|---" * len(columns) + "|", *lines[1:]]


def _plot(table: str, results: Results) -> Figure:
    metric = next(iter(results[0][0].paper or results[0][0].metrics))
    panels = list(dict.fromkeys(_data(row) for row, _ in results))
    models = list(dict.fromkeys(_model(row) for row, _ in results))
    figure = Figure((2 + 2.6 * max(2, len(panels)), 1.7 + 0.3 * len(models)), layout="constrained")
    axes = dict(
        zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True)
    )
    marks: dict[str, Any] = {}
    for row, runs in results:
        panel, y, scores = axes[_data(row)], models.index(_model(row)), _scores(runs, metric)
        if paper := row.paper.get(metric):
            (marks["paper"],) = panel.plot(paper, y, "D", color="0.4", fillstyle="none")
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
    names = [name for name in ("RoBERTa", "DistilBERT") if name.lower() in row.encoder]
    return ", ".join([row.model, *names])


def _data(row: Row) -> str:
    return row.dataset if row.tested_on == row.dataset else f"{row.dataset} to {row.tested_on}"


def _scores(runs: Runs, metric: str) -> list[float]:
    return [run[metric] for run in runs.values()]


def _summary(scores: list[float]) -> str:
    if not scores:
        return "not run"
    spread = f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.2f}{spread}"
