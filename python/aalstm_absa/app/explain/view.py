"""Lays an explanation out as shaded columns, and shows them in the terminal."""

from dataclasses import dataclass
from typing import Any, Literal

from rich.table import Table
from rich.text import Text

from ..io import terminal

Explanation = dict[str, Any]
Role = Literal["aspect", "opinion", "added", "plain"]

_BAR = 16  # characters
_LEAST_RANGE = 0.02  # that gets the whole range of shades, so that a flat gate looks flat


@dataclass(frozen=True)
class Measure:
    name: str
    values: list[float]  # one for each word
    shades: list[float]  # from 0 to 1


def measures(explanation: Explanation) -> list[Measure]:
    """Saliency is shaded from zero. A gate's mean moves little, so it is shaded over its range."""
    words = explanation["words"]
    saliency = [word["saliency"] for word in words]
    found = [Measure("saliency", saliency, _scaled(saliency, 0))]
    for key, prefix in (("gates", ""), ("reverse_gates", "reverse ")):
        for gate in words[0].get(key, ()):
            values = [word[key][gate] for word in words]
            found.append(Measure(f"{prefix}{gate} gate", values, _scaled(values, min(values))))
    return found


def roles(explanation: Explanation) -> list[Role]:
    def role(start: int | None, end: int) -> Role:
        if start is None:
            return "added"
        if explanation["start"] is not None and explanation["start"] <= start < explanation["end"]:
            return "aspect"
        opinions = explanation.get("opinions", ())
        return "opinion" if any(a < end and start < b for a, b in opinions) else "plain"

    return [role(word["start"], word["end"]) for word in explanation["words"]]


def verdict(explanation: Explanation) -> str:
    if "opinion_words" in explanation:
        return ", ".join(explanation["opinion_words"]) or "no opinion"
    return str(explanation["label"])


def probability(explanation: Explanation) -> str | None:
    """Of the label. A tagger's answer has none. Rounding must not claim certainty."""
    if "opinion_words" in explanation:
        return None
    share = explanation["probabilities"][explanation["label"]]
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def show(explanation: Explanation) -> None:
    """A row for each word, with numbers and a bar, so that it reads without colour too."""
    styles = {"aspect": "bold underline", "opinion": "bold italic", "added": "dim", "plain": ""}
    saliency, *gates = measures(explanation)
    table = Table(box=None, pad_edge=False, collapse_padding=bool(gates[3:]))
    table.add_column("word", overflow="fold")
    for name in [saliency.name, "", *(gate.name.replace(" ", "\n") for gate in gates)]:
        table.add_column(name, justify="right" if name else "left")
    for row, (word, role) in enumerate(zip(explanation["words"], roles(explanation), strict=True)):
        bar = "\N{FULL BLOCK}" * round(saliency.shades[row] * (_BAR // 3 if gates[3:] else _BAR))
        table.add_row(
            Text(terminal.harmless(word["word"]), styles[role]),
            f"{saliency.values[row]:.3f}",
            Text(bar, "dark_orange"),
            *(f"{gate.values[row]:.3f}" for gate in gates),
        )
    console = terminal.console()
    heading = f"{explanation['aspect']}: {verdict(explanation)}"
    if share := probability(explanation):
        heading += f" (probability {share})"
    console.print(terminal.harmless(heading), style="bold")
    console.print(table)


def _scaled(values: list[float], lowest: float) -> list[float]:
    spread = max(max(values) - lowest, _LEAST_RANGE)
    return [(value - lowest) / spread for value in values]
