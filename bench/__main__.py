"""Times the layer against its peers, and writes JSON, a table and a plot."""

import argparse
import json
from pathlib import Path

import torch

from . import machine, report
from .cases import SUITES
from .measure import Record, measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", default="", metavar="TEXT", help="cases with TEXT in their name")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, nargs="+", default=[torch.get_num_threads()])
    parser.add_argument("--seconds", type=float, default=5, help="of timing for each case")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder to write to")
    arguments = parser.parse_args()
    cases = [case for case in SUITES[arguments.suite] if arguments.only in case.name]
    if not cases:
        parser.error(f"no case of {arguments.suite!r} has {arguments.only!r} in its name")
    if min(arguments.threads) < 1:
        parser.error(f"--threads is {min(arguments.threads)}, expected at least 1")
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU")

    arguments.out.mkdir(parents=True, exist_ok=True)
    stem = arguments.out / arguments.suite
    records: list[Record] = []
    results = {"machine": machine.describe(arguments.device), "records": records}
    print(report.HEADER)
    for case in cases:
        for threads in arguments.threads:
            records.append(measure(case, arguments.device, threads, arguments.seconds))
            print(report.table_rows(records[-1]), flush=True)
            # After every case, so that a run that is cut short keeps what it has.
            stem.with_suffix(".json").write_text(json.dumps(results, indent=1) + "\n")
            table = [report.HEADER, *map(report.table_rows, records)]
            stem.with_suffix(".md").write_text("\n".join(table) + "\n")
    try:
        if arguments.suite in report.GRIDS:
            print(report.summary(records))
            report.plot_grid(records, stem.with_suffix(".png"), arguments.device.type == "cpu")
        elif arguments.suite == "gpu-models":
            print(report.summaries(records))
        else:
            report.plot(records, stem.with_suffix(".png"))
    except ImportError:
        print("No plot: matplotlib is not installed.")
    if any(record["case"]["contenders"][0] in record["failures"] for record in records):
        raise SystemExit("The layer itself failed in a case; see the table.")
    if slower := report.wrongly_kept(records):
        limit = report.LEAST_KEPT_SPEED
        raise SystemExit(f"The rule kept these from cuDNN, at under {limit}x: {'; '.join(slower)}")


if __name__ == "__main__":
    main()
