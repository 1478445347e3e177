"""Times epochs of `aalstm train` against the reference backend, and weighs `aalstm predict`."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_COMMAND = [sys.executable, "-m", "aalstm_absa"]


def _run(*arguments: object) -> tuple[float, float]:
    """The command's seconds, and its peak resident megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([*_COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"aalstm {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def _epochs(train: Path, vectors: Path, model: Path, rounds: int) -> None:
    ratios = []
    for _ in range(rounds):
        seconds = {}
        for backend in ("reference", "auto"):
            files = "--train", train, "--vectors", vectors, "--out", model, "--overwrite"
            _run("train", *files, "--epochs", 1, "--backend", backend)
            record = json.loads((model / "model.json").read_text())["training"]
            seconds[backend] = record["history"][0]["seconds"]
        ratios.append(seconds["reference"] / seconds["auto"])
        print("an epoch: {auto:.1f} s, or {reference:.1f} s on the reference".format(**seconds))
    print(f"our speed: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


def _prediction(train: Path, model: Path, file: Path) -> None:
    lines = subprocess.check_output([*_COMMAND, "data", "convert", train]).splitlines(keepends=True)
    for rows in (10_000, 100_000):
        with file.open("wb") as output:
            output.writelines(itertools.islice(itertools.cycle(lines), rows))
        seconds, megabytes = _run("predict", model, file)
        print(f"predicting {rows:,} rows: {seconds:.0f} s, {megabytes:.0f} MB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.absa", description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("--vectors", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _epochs(arguments.train, arguments.vectors, Path(folder, "model"), arguments.rounds)
        _prediction(arguments.train, Path(folder, "model"), Path(folder, "rows.jsonl"))


if __name__ == "__main__":
    main()
