"""Everything that needs a GPU, in one command: `python tests/gpu_check.py --out DIR`.

It builds for the card at hand, runs the tests, compute-sanitizer and the benchmark, and writes each
stage's log as it goes. It needs no network and no data: only torch, Triton, nvcc and the packages
named in NEEDS. `--rehearse` runs the same stages with no GPU, on the emulator and the CPU.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
NEEDS = ["setuptools", "pybind11", "pytest", "xdist", "hypothesis"]
BUDGET = 465  # seconds, for all stages together


class Stages:
    def __init__(self, out, only):
        self.out, self.only = out, only
        self.results, self.deadline = {}, time.monotonic() + BUDGET

    def record(self, name, outcome, seconds=0.0):
        self.results[name] = {"outcome": outcome, "seconds": round(seconds)}
        (self.out / "summary.json").write_text(json.dumps(self.results, indent=1) + "\n")
        print(f"== {name}: {outcome} ({seconds:.0f} s)", flush=True)

    def run(self, name, command, limit, **environment):
        if name != "build" and self.only not in name:
            return True
        start, log = time.monotonic(), self.out / f"{name.split()[0]}.log"
        with log.open("a") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=ROOT,
                env={**os.environ, **environment},
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                outcome = "FAILED" if process.wait(min(limit, self.deadline - start)) else "passed"
            except subprocess.TimeoutExpired:
                outcome = "OUT OF TIME"
            finally:  # a hung kernel must not keep the card, nor a worker skew the benchmark
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        print(*log.read_text().splitlines()[-3 if outcome == "passed" else -30 :], sep="\n")
        self.record(name, outcome, time.monotonic() - start)
        return outcome == "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu"))
    parser.add_argument("--only", default="", choices=["", "tests", "sanitizer", "benchmark"])
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    out, rehearse = arguments.out.resolve(), arguments.rehearse
    missing = [name for name in NEEDS if not importlib.util.find_spec(name)]
    missing += [name for name in ("cmake", "ninja") if not shutil.which(name)]
    if missing:
        sys.exit(f"Missing: {', '.join(missing)}. Install them with pip.")
    if not rehearse and not torch.cuda.is_available():
        sys.exit("torch sees no GPU. --rehearse runs what can run without one.")
    out.mkdir(parents=True, exist_ok=True)
    stages, python = Stages(out, arguments.only), sys.executable

    card = "9.0" if rehearse else "{}.{}".format(*torch.cuda.get_device_capability())
    install = [python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--no-deps"]
    if not stages.run(
        "build", [*install, "-ve", "."], 150, AALSTM_CUDA="1", TORCH_CUDA_ARCH_LIST=card
    ):
        return 1

    pytest = [python, "-m", "pytest", "-q", "--tb=short", "-rfE", "-p", "no:cacheprovider"]
    pytest.append("--ignore=tests/absa")  # it needs an extra that the kernels do not
    cuda, triton = ("emulated-", "interpreted-") if rehearse else ("gpu-cuda", "gpu-triton")
    workers = ["-n", min(12, os.cpu_count())]
    stages.run(
        "tests of CUDA",
        [*pytest, *workers, "-k", f"{cuda} or trip_an_assertion"],
        240 if rehearse else 100,
    )
    stages.run("tests of Triton", [*pytest, *workers, "-k", triton], 240 if rehearse else 120)

    # Without torch's caching, each tensor is an allocation whose bounds memcheck knows.
    small = [*pytest, "tests/test_backends.py", "-k", f"{cuda} and awkward and 17"]
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    for tool in ("memcheck", "racecheck"):
        prefix = [sanitizer, "--tool", tool, "--error-exitcode", 1, "--kernel-name", "kns=aalstm"]
        if rehearse or sanitizer:
            command = small if rehearse else prefix + small
            name = f"sanitizer {tool}" + (" (its tests, without the tool)" if rehearse else "")
            stages.run(name, command, 40, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        else:
            stages.record(f"sanitizer {tool}", "NOT RUN: no compute-sanitizer")

    suite = ["quick"] if rehearse else ["gpu", "--device", "cuda"]
    stages.run("benchmark", [python, "-m", "bench", *suite, "--seconds", 0.3, "--out", out], BUDGET)
    return 0 if all(result["outcome"] == "passed" for result in stages.results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
