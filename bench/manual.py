"""Runs every CPU suite, and writes its table into docs/benchmarks.md and its plot beside that."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import report
from .contenders import LABELS
from .measure import Record

DOCS = Path(__file__).parents[1] / "docs"

# Each suite's numbers of threads, and its seconds of timing for each case.
RUNS = {
    "ragged": ((1, 2), 10),
    "dense": ((1, 2), 4),
    "concatenation": ((1, 2), 2),
    "plain": ((1, 2), 1),
    "plain-cell": ((1, 2), 1),
    "gru": ((1, 2), 1),
    "gru-cell": ((1, 2), 1),
    "gru-packed": ((1, 2), 2),
    "sizes": ((1, 2), 1),
    "packed": ((1, 2), 2),
    "length": ((1,), 2),
    "extras": ((1, 2), 4),
    "projection": ((1, 2), 2),
    "step": ((1, 2), 2),
    "threads": ((2,), 4),
    "bf16": ((1, 2), 3),
    "onnx": ((1, 2), 3),
    "host": ((1,), 5),
}


def rounded(value: float) -> str:
    """To two significant digits, since runs differ by several percent."""
    value = float(f"{value:.2g}")
    return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}"


def _ratio(record: Record, name: str) -> str:
    speed = record["results"][name]["our_speed"]["median"]
    return rounded(1 / speed) if name == "bare" else f"{rounded(speed)}x"


def table(records: Sequence[Record]) -> str:
    """A row for each case. A cell has a figure for each number of threads, and memory the first."""
    peers = list(dict.fromkeys(name for r in records for name in r["case"]["contenders"][1:]))
    header = ["case", "our milliseconds"]
    header += [f"{'our time over' if p == 'bare' else 'against'} {LABELS[p]}" for p in peers]
    has_memory = any(record["case"]["memory"] for record in records)
    rows = [header + ["our MB, and theirs"] * has_memory, ["---"] * (len(header) + has_memory)]
    for name in dict.fromkeys(record["case"]["name"] for record in records):
        own = [record for record in records if record["case"]["name"] == name]
        contenders, first = own[0]["case"]["contenders"], own[0]["results"]
        cells = [[rounded(record["results"][contenders[0]]["ms"]["median"]) for record in own]]
        cells += [[_ratio(record, peer) for record in own if peer in contenders] for peer in peers]
        peaks = [first[each].get("peak_bytes") for each in contenders[:2]]
        cells += [[rounded(peak / 1e6) for peak in peaks if peak]] * has_memory
        rows.append([name, *(" / ".join(cell) for cell in cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _machine(machine: dict[str, Any]) -> str:
    release = machine["versions"]["torch"].partition("+")[0]
    return (
        f"The CPU figures are from {machine['cores']} virtual cores of an {machine['cpu']} with "
        f"{machine['cpu_capability']}, under torch {release}."
    )


def with_section(page: str, name: str, text: str) -> str:
    """The page, with `text` between the two comments that bear this name."""
    pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    page, count = re.subn(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", page)
    if count != 1:
        raise ValueError(f"the page has {count} places for {name!r}, expected one")
    return page


def publish(suite: str, results: dict[str, Any], docs: Path) -> None:
    records, page = results["records"], docs / "benchmarks.md"
    if failures := [record["failures"] for record in records if record["failures"]]:
        raise SystemExit(f"In {suite!r}, a contender failed: {failures[0]}")
    if suite in report.GRIDS:
        report.plot_grid(records, docs / f"{suite}.png", on_cpu=True)
        text = f"![Our speed in each case]({suite}.png)\n\n{report.summary(records)}"
    else:
        text = table(records)
    if suite == "ragged":
        report.plot(records, docs / "ragged.png")
    text = with_section(page.read_text(), suite, text)
    page.write_text(with_section(text, "machine", _machine(results["machine"])))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.manual", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the full results")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(RUNS):
        parser.error(f"there is no suite {unknown.pop()!r}; the suites are {', '.join(RUNS)}")
    for suite in arguments.suites or RUNS:
        threads, seconds = RUNS[suite]
        options = ["--threads", *threads, "--seconds", seconds, "--out", arguments.out]
        # A process each, so that no suite inherits another's memory, or its stubbed CUDA module.
        subprocess.run([sys.executable, "-m", "bench", suite, *map(str, options)], check=True)
        publish(suite, json.loads((arguments.out / f"{suite}.json").read_text()), DOCS)


if __name__ == "__main__":
    main()
