"""Output for people. Nothing in it is read as markup, and no control character gets through."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from .flags import worded

SCORE_NAMES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
}

_CONTROLS = re.compile(
    "\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def harmless(text: str) -> str:
    """One character for one, so that offsets still hold."""
    return _CONTROLS.sub(lambda c: "\n" if c[0] == "\r" else "\N{REPLACEMENT CHARACTER}", text)


def json_line(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(f"{_CONTROLS.pattern}|[\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", text)


def score_line(scores: Mapping[str, float]) -> str:
    return ", ".join(
        f"{name} {scores[key]:.2f}" for key, name in SCORE_NAMES.items() if key in scores
    )


def finder_lines(scores: Mapping[str, Any]) -> list[str]:
    names = {"finder": "finding aspects", "end_to_end": "end to end"}
    return [f"{name}: {score_line(scores[key])}\n" for key, name in names.items() if key in scores]


def say(message: str) -> None:
    """To standard error, which leaves standard output to the results."""
    console(stderr=True).print(harmless(message), soft_wrap=True)


def say_notes(path: object, notes: Iterable[str]) -> None:
    for note in notes:
        say(f"{path}: {worded(note)}")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(harmless(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{c:.2f}" if isinstance(c, float) else harmless(str(c)) for c in row))
    console().print(table)
