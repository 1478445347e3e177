"""Every way of running a backend that the shared suite covers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch

from aalstm_cuda import AALSTM, _cpu, backends
from aalstm_cuda.backends.cuda import CudaKernel
from aalstm_cuda.backends.triton import TritonKernel

from . import emulator


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    device: str = "cpu"
    prepare: Callable = lambda monkeypatch: None
    simulated: bool = False  # a GPU kernel run on the CPU, at a thousandth of the speed

    def layer(self, *sizes, dtype=torch.float64, **options):
        return AALSTM(*sizes, **options, backend=self.backend, device=self.device, dtype=dtype)

    def randn(self, *shape, dtype=torch.float64, **options):
        return torch.randn(*shape, dtype=dtype, device=self.device, **options)


def _instruction_set(name):
    def prepare(monkeypatch):
        if name not in _cpu.usable_instruction_sets():
            pytest.skip(f"this CPU has no {name}; test_sanitizers.py runs its tiling regardless")
        monkeypatch.setenv("AALSTM_CPU_ISA", name)

    return Target(f"cpu-{name}", "cpu", prepare=prepare)


def _on_gpu(name, backend, kernel):
    def prepare(monkeypatch):
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        monkeypatch.setitem(backends.KERNELS, backend, kernel)

    return Target(f"gpu-{backend}-{name}", backend, "cuda", prepare)


def _emulated(name, per_step):
    prepare = partial(emulator.install, per_step=per_step)
    return Target(f"emulated-{name}", "cuda", prepare=prepare, simulated=True)


def _interpreted(name, whole_sequence):
    def prepare(monkeypatch):
        if torch.cuda.is_available():
            pytest.skip("with a GPU, Triton compiles instead of interpreting")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        kernel = TritonKernel(whole_sequence)
        if reason := kernel.obstacle(torch.device("cpu"), torch.float32):
            pytest.skip(f"Triton's interpreter: {reason}")
        monkeypatch.setitem(backends.KERNELS, "triton", kernel)
        monkeypatch.setattr(backends, "_verdicts", {})
        monkeypatch.setattr(backends, "_failure", lambda *_: None)  # slow, and tested elsewhere

    return Target(f"interpreted-{name}", "triton", prepare=prepare, simulated=True)


REFERENCE = Target("reference", "reference")
CPU_KERNELS = [_instruction_set(name) for name in ("avx512", "avx2", "portable")]
CPU_BFLOAT16 = _instruction_set("avx512_bf16")
EMULATED = [_emulated("persistent", False), _emulated("per_step", True)]
INTERPRETED = [_interpreted("whole", True), _interpreted("per_step", False)]
GPU_KERNELS = [
    _on_gpu("persistent", "cuda", CudaKernel()),
    _on_gpu("per_step", "cuda", CudaKernel(per_step=True)),
    _on_gpu("whole", "triton", TritonKernel(whole_sequence=True)),
    _on_gpu("per_step", "triton", TritonKernel(whole_sequence=False)),
]
KERNELS = [*CPU_KERNELS, *EMULATED, *INTERPRETED, *GPU_KERNELS]

# For tests of what lies above the kernels: each backend once, where it runs at full speed.
FAST_KERNELS = [
    Target("cpu", "cpu"),
    _on_gpu("auto", "cuda", CudaKernel()),
    _on_gpu("auto", "triton", TritonKernel()),
]
