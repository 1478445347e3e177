"""Every way of running a backend that the shared suite covers."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch

from aalstm_cuda import AALSTM, _cpu, _internals, backends
from aalstm_cuda.backends.cuda import CudaKernel
from aalstm_cuda.backends.triton import TritonKernel
from aalstm_cuda.backends.triton.plan import KINDS
from bench.cases import DTYPES

from .. import emulator
from .problems import TOLERANCE


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    device: str = "cpu"
    prepare: Callable = lambda monkeypatch: None
    simulated: bool = False  # a GPU kernel run on the CPU, at a thousandth of the speed
    # For kernels that exist only on tensor cores: the one precision that this target runs in.
    precision: str | None = None
    algorithm: str | None = None  # the only one of the CUDA backend's that may run

    @property
    def is_pinned(self):
        """To one algorithm or launch shape."""
        return not self.name.endswith("-auto")

    @property
    def dtype(self):
        """For tests that name none."""
        return DTYPES[self.precision or "fp64"]

    def tolerance(self, dtype=None):
        # TF32 has float16's precision.
        return TOLERANCE[torch.float16 if self.precision == "tf32" else dtype or self.dtype]

    def most_hidden(self, has_aspect=True):
        if self.algorithm == "cluster":  # a consumer card's hold half as much
            is_small = self.device == "cuda" and torch.cuda.get_device_capability() >= (12, 0)
            return 256 if is_small else 320 if has_aspect else 512
        if self.algorithm != "one_block":
            return math.inf
        return (64 if self.precision == "tf32" else 96) + (0 if has_aspect else 32)

    def layer(self, *sizes, dtype=None, **options):
        dtype = dtype or self.dtype
        return AALSTM(*sizes, **options, backend=self.backend, device=self.device, dtype=dtype)

    def randn(self, *shape, dtype=None, **options):
        return torch.randn(*shape, dtype=dtype or self.dtype, device=self.device, **options)


def set_precision(precision):
    _internals.set_fp32_precision("rnn", "tf32" if precision == "tf32" else "ieee")


def layouts_of(algorithm, dtype, device="cpu"):
    """Those that can be pinned, or just -1."""
    names = CudaKernel(algorithm).variants(torch.device(device), dtype)
    return [int(name.partition(" ")[2] or -1) for name in names]


def _instruction_set(name):
    def prepare(monkeypatch):
        if name not in _cpu.usable_instruction_sets():
            pytest.skip(
                f"this CPU has no {name}; cpu/test_sanitizers.py runs its tiling regardless"
            )
        monkeypatch.setenv("AALSTM_CPU_ISA", name)

    return Target(f"cpu-{name}", "cpu", prepare=prepare)


def _on_gpu(name, backend, kernel, precision=None, algorithm=None):
    """One kernel serves all of a target's tests, so that each of its plans is checked only once."""

    def prepare(monkeypatch):
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        if precision in ("tf32", "bf16") and torch.cuda.get_device_capability() < (8, 0):
            pytest.skip("needs sm_80 or later")
        if name == "cooperative" and name not in kernel.variants(torch.device("cuda"), None):
            pytest.skip("needs Triton 3.3 or later, and an NVIDIA card")
        if algorithm == "cluster" and not layouts_of(algorithm, torch.float16, "cuda"):
            pytest.skip("needs a card with clusters")
        set_precision(precision)
        monkeypatch.setitem(backends.KERNELS, backend, kernel)

    return Target(f"gpu-{backend}-{name}", backend, "cuda", prepare, False, precision, algorithm)


def _pinned_on_gpu(algorithm, precision=None):
    """Nothing stands behind it: a failed check, or a size that it cannot take, raises."""
    name = f"{algorithm}-{precision}" if precision else algorithm
    return _on_gpu(name, "cuda", CudaKernel(algorithm), precision, algorithm)


def _emulated(algorithm, precision=None):
    """In shuffled order; cuda/test_emulated.py shows that the other orders give the same bits."""

    def prepare(monkeypatch):
        emulator.install(monkeypatch, algorithm)
        set_precision(precision)

    name = f"emulated-{algorithm}-{precision}" if precision else f"emulated-{algorithm}"
    return Target(name, "cuda", "cpu", prepare, True, precision, algorithm)


def _interpreted(name):
    def prepare(monkeypatch):
        if torch.cuda.is_available():
            pytest.skip("with a GPU, Triton compiles instead of interpreting")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        kernel = TritonKernel(name, checks=False)  # which is slow, and tested elsewhere
        if reason := kernel.why_unavailable(torch.device("cpu"), torch.float32):
            pytest.skip(f"Triton's interpreter: {reason}")
        monkeypatch.setitem(backends.KERNELS, "triton", kernel)

    return Target(f"interpreted-{name}", "triton", prepare=prepare, simulated=True)


REFERENCE = Target("reference", "reference")
CPU_KERNELS = [_instruction_set(name) for name in ("avx512", "avx2", "portable")]
CPU_BFLOAT16 = _instruction_set("avx512_bf16")
TENSOR_CORES = ("tf32", "fp16", "bf16")
_ALGORITHMS = [
    ("persistent", None),
    ("per_step", None),
    *itertools.product(("one_block", "registers", "wide"), TENSOR_CORES),
    ("cluster", "fp16"),
    ("cluster", "bf16"),
]
EMULATED = [_emulated(*each) for each in _ALGORITHMS]
INTERPRETED = [_interpreted("whole"), _interpreted("per_step")]
GPU_KERNELS = [
    *(_pinned_on_gpu(*each) for each in _ALGORITHMS),
    *(_on_gpu(kind, "triton", TritonKernel(kind)) for kind in KINDS),
]
KERNELS = [*CPU_KERNELS, *EMULATED, *INTERPRETED, *GPU_KERNELS]

# For tests of what lies above the kernels: each backend once, where it runs at full speed.
FAST_KERNELS = [
    Target("cpu", "cpu"),
    _on_gpu("auto", "cuda", CudaKernel()),
    _on_gpu("auto", "triton", TritonKernel()),
]


def named(name):
    return next(target for target in KERNELS if target.name == name)
