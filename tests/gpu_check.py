"""Everything that needs a GPU: `python tests/gpu_check.py [STAGE ...] --out DIR`.

Each stage stands alone, takes at most two minutes after the build, and writes its log as it goes.
The build is for the card at hand, and is reused until its sources change. No stage needs a network
or any data. `--rehearse` runs what it can with no GPU, on the emulator and the CPU.
"""

import argparse
import contextlib
import hashlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
NEEDS = ["setuptools", "pybind11", "pytest", "xdist", "hypothesis"]
# Each has a folder, so they are known before anything is built.
ALGORITHMS = sorted(each.parent.name for each in ROOT.glob("csrc/cuda/*/recurrence.cuh"))
LIMIT = 120  # seconds, for each stage
PYTHON = sys.executable
# tests/absa needs an extra that the kernels do not.
PYTEST = [
    PYTHON,
    "-m",
    "pytest",
    "-q",
    "--tb=short",
    "-rfE",
    "-p",
    "no:cacheprovider",
    "--ignore=tests/absa",
]


class Check:
    def __init__(self, out, rehearse):
        self.out, self.rehearse, self.results = out, rehearse, {}
        self.stage, self.deadline = "", 0.0
        self.workers = ["-n", min(12, os.cpu_count())]

    def begin(self, stage):
        slack = 5 if self.rehearse or stage == "build" else 1
        self.stage, self.deadline = stage, time.monotonic() + slack * LIMIT
        (self.out / f"{stage}.log").write_text("")

    def record(self, name, outcome, seconds=0.0):
        self.results[f"{self.stage}: {name}"] = {"outcome": outcome, "seconds": round(seconds)}
        (self.out / "summary.json").write_text(json.dumps(self.results, indent=1) + "\n")
        print(f"== {self.stage}: {name}: {outcome} ({seconds:.0f} s)", flush=True)

    def start(self, command, log, **environment):
        with log.open("a") as file:
            return subprocess.Popen(
                list(map(str, command)),
                cwd=ROOT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait(self, process):
        try:
            return "FAILED" if process.wait(self.deadline - time.monotonic()) else "passed"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:  # a hung kernel must not keep the card, nor a worker skew a benchmark
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def run(self, name, command, **environment):
        return self.run_together({name: command}, **environment)

    def run_together(self, commands, **environment):
        """Side by side, so that each has all of the stage's time, and a log of its own."""
        start, passed = time.monotonic(), True
        logs = dict.fromkeys(commands, self.out / f"{self.stage}.log")
        if len(commands) > 1:
            logs = {name: self.out / f"{self.stage}-{name.replace(' ', '-')}.log" for name in logs}
        earlier = {name: log.stat().st_size if log.exists() else 0 for name, log in logs.items()}
        processes = {name: self.start(commands[name], logs[name], **environment) for name in logs}
        for name, process in processes.items():
            outcome = self.wait(process)
            lines = logs[name].read_bytes()[earlier[name] :].decode(errors="replace").splitlines()
            is_brief = outcome == "passed" and "bench" not in commands[name]
            print(*lines[-3 if is_brief else -30 :], sep="\n")
            self.record(name, outcome, time.monotonic() - start)
            passed &= outcome == "passed"
        return passed

    def bench(self, suite, *options):
        if self.rehearse and "cuda" in options:
            return self.record(f"the {suite} benchmark", "not rehearsed")
        command = [PYTHON, "-m", "bench", suite, "--seconds", 0.5, "--out", self.out, *options]
        return self.run(f"the {suite} benchmark", command)

    def on_card(self, backend):
        """The marks of that backend's tests."""
        return f"target(backend='{backend}', simulated={self.rehearse})"

    def build(self):
        card = "9.0" if self.rehearse else "{}.{}".format(*torch.cuda.get_device_capability())
        digest = hashlib.sha256(f"{card} {sys.version}".encode())
        patterns = ["CMakeLists.txt", "build_support/*.py", "csrc/**/*.*"]
        sources = [file for pattern in patterns for file in sorted(ROOT.glob(pattern))]

        def fingerprint():
            files = [*sources, *sorted((ROOT / "aalstm_cuda").glob("*.so"))]
            each = digest.copy()
            each.update(b"".join(file.read_bytes() for file in files))
            return each.hexdigest()

        stamp = ROOT / "build/gpu_check.sha256"
        if stamp.exists() and stamp.read_text() == fingerprint():
            return True
        self.begin("build")
        install = [
            PYTHON,
            "-m",
            "pip",
            "install",
            "--no-build-isolation",
            "--no-index",
            "--no-deps",
        ]
        if not self.run(
            f"for {card}", [*install, "-ve", "."], AALSTM_CUDA="1", TORCH_CUDA_ARCH_LIST=card
        ):
            return False
        stamp.parent.mkdir(exist_ok=True)
        return stamp.write_text(fingerprint()) > 0

    def paper(self):
        """Each algorithm against the reference, and the paper's shape against cuDNN."""
        self.run("first-use checks", [PYTHON, "-m", "aalstm_cuda"])
        self.bench("gpu", "--device", "cuda")

    def tests(self):
        """The CUDA backend's tests."""
        chosen = f"{self.on_card('cuda')} or gpu and not target"
        self.run("CUDA", [*PYTEST, *self.workers, "-m", chosen])

    def steps(self):
        """Microseconds a step for each algorithm and plan, and host time against device time."""
        if self.rehearse:
            return self.bench("host", "--threads", 1)
        return self.run("each plan", [PYTHON, "-m", "bench.steps"])

    def sanitizer(self):
        """compute-sanitizer's memcheck, racecheck and synccheck, on every algorithm and layout.

        racecheck leaves out 16 bits: in float16 it aborts inside cuBLAS, even with torch alone.
        """
        tool = shutil.which("compute-sanitizer") or shutil.which(
            "/usr/local/cuda/bin/compute-sanitizer"
        )
        chosen = f"smoke and {self.on_card('cuda')}"
        small = [*PYTEST, "tests/backends/test_agreement.py", "-m", chosen]
        if self.rehearse:
            return self.run("its tests, without the tool", small)
        if not tool:
            return self.record("compute-sanitizer", "NOT FOUND")
        options = ["--error-exitcode", 1, "--kernel-name", "kns=aalstm"]
        tools = {"memcheck": "", "racecheck": " and not target(bits=16)", "synccheck": ""}
        commands = {
            f"{name} {algorithm}": [
                *(tool, "--tool", name, *options, *small[:-1]),
                f"{chosen} and target(algorithm='{algorithm}'){precisions}",
            ]
            for name, precisions in tools.items()
            for algorithm in ALGORITHMS
            if (name, algorithm) != ("racecheck", "cluster")  # which has only 16 bits
        }
        # Without torch's caching, each tensor is an allocation whose bounds memcheck knows.
        return self.run_together(commands, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    def shapes(self):
        """Other shapes, two directions, autocast and peak memory, against cuDNN."""
        self.bench("gpu-shapes", "--device", "cuda")

    def batches(self):
        """B from 16 to 1,024 by H from 32 to 1,024, dense and ragged, against cuDNN, in float16."""
        self._batches("fp16")

    def batches32(self):
        """The same in default float32."""
        self._batches("default")

    def _batches(self, precision):
        if self.rehearse:
            return self.run("in miniature", [*PYTEST, "tests/project/test_bench.py", "-m", "smoke"])
        options = ["--device", "cuda", "--only", precision, "--out", self.out / precision]
        return self.bench("gpu-batches", *options, "--seconds", 0)

    def models(self):
        """A plain LSTM at the shapes of 16 well-known models, against cuDNN, in training.

        This stage, the next and `plain` fail if a call that we keep from cuDNN is under 0.95x.
        """
        self._models("training")

    def inference(self):
        """The same with no backward pass."""
        self._models("inference")

    def _models(self, kind):
        options = ["--device", "cuda", "--only", kind, "--out", self.out / kind]
        self.bench("gpu-models", *options, "--seconds", 0)

    def plain(self):
        """LSTM and LSTMCell, with no aspect, against torch's own."""
        for suite in ("plain", "plain-cell"):
            self.bench(suite, "--device", "cuda", "--seconds", 0)

    def gru(self):
        """nn.GRU under the switch, against cuDNN."""
        self.bench("gru", "--device", "cuda", "--seconds", 0)

    def train(self):
        """With torch alone: training to a checked score, and an epoch's time beside nn.LSTM's."""
        device = "cpu" if self.rehearse else "cuda"
        script = (
            f"from examples.two_aspects import compare; assert compare('{device}')['AALSTM'] > 90"
        )
        self.run("two aspects, above 90%", [PYTHON, "-W", "error:AALSTM", "-c", script])
        fewer = ["--sentences", 32] if self.rehearse else []
        self.run("an epoch", [PYTHON, "-m", "bench.epoch", "--device", device, "--no-loop", *fewer])

    def command(self):
        """`aalstm train` on the card, with the absa extra; the CPU kernel on many threads."""
        with tempfile.TemporaryDirectory() as folder:
            files = ["--train", "examples/clauses.seg", "--out", Path(folder, "model")]
            device = (
                ["--device", "cpu"] if self.rehearse else ["--device", "cuda", "--backend", "cuda"]
            )
            self.run(
                "aalstm train",
                [PYTHON, "-m", "aalstm_absa", "train", *files, *device, "--epochs", 5],
            )
        self.bench("quick", "--threads", *([n for n in (4, 8, 16) if n <= os.cpu_count()] or [1]))

    def triton(self):
        """The Triton backend's benchmark and tests."""
        self.bench("triton", "--device", "cuda")
        self.run("Triton", [*PYTEST, *self.workers, "-m", self.on_card("triton")])


# The most telling first.
STAGES = [
    "paper",
    "tests",
    "steps",
    "sanitizer",
    "batches",
    "models",
    "inference",
    "batches32",
    "shapes",
    "plain",
    "gru",
    "train",
    "triton",
    "command",
]
GROUPS = {
    "": STAGES,
    "tests": ["tests", "triton"],
    "sanitizer": ["sanitizer"],
    "benchmark": ["paper", "batches", "models", "inference", "batches32", "shapes", "plain", "gru"],
}


def main():
    listing = "\n".join(
        f"  {stage:10} {getattr(Check, stage).__doc__.rstrip()}" for stage in STAGES
    )
    parser = argparse.ArgumentParser(
        description=f"{__doc__}\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("results/gpu"))
    parser.add_argument("--only", default="", choices=GROUPS, help="the stages of one kind")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"there is no stage {unknown.pop()!r}; the stages are {', '.join(STAGES)}")
    missing = [name for name in NEEDS if not importlib.util.find_spec(name)]
    missing += [name for name in ("cmake", "ninja") if not shutil.which(name)]
    if missing:
        sys.exit(f"Missing: {', '.join(missing)}. Install them with pip.")
    if not arguments.rehearse and not torch.cuda.is_available():
        sys.exit("torch sees no GPU. --rehearse runs what can run without one.")

    arguments.out.mkdir(parents=True, exist_ok=True)
    check = Check(arguments.out.resolve(), arguments.rehearse)
    if not check.build():
        return 1
    for stage in arguments.stages or GROUPS[arguments.only]:
        check.begin(stage)
        getattr(check, stage)()
    return int(
        any(each["outcome"] not in ("passed", "not rehearsed") for each in check.results.values())
    )


if __name__ == "__main__":
    sys.exit(main())
