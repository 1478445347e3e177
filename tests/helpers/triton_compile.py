"""Compiles the Triton kernels for a GPU that is not there, and prints what came out as JSON.

A process of its own, because the tests run Triton's interpreter. It stands in for Triton's driver
and then calls the backend as the layer does, so the variants are those that a GPU would get.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

from aalstm_cuda import AALSTM, _internals
from aalstm_cuda.backends import KERNELS
from aalstm_cuda.backends import triton as backend
from aalstm_cuda.backends.triton import kernels
from bench.cases import DTYPES

from ..emulator import PRECISIONS
from . import native

# The target, and the shared memory that a program may have on it.
TARGETS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 163 * 1024),
    "sm_90": (GPUTarget("cuda", 90, 32), 227 * 1024),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 64 * 1024),
}


class AbsentDriver:
    def __init__(self, target):
        self.get_current_target = lambda: target
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


class CompileOnly:
    """Takes a kernel's place, and records each distinct variant instead of launching it."""

    def __init__(self, kernel):
        self.kernel, self.variants = kernel, {}

    def __getitem__(self, grid):
        def run(*arguments, **options):
            if options:  # later steps of a call go straight to the compiled variant
                compiled = self.kernel.warmup(*arguments, grid=grid, **options)
                self.variants[compiled.hash] = compiled

        return run


def call(dtype, steps, batch, hidden, optional, has_extras):
    """Forward and backward, with all of the optional tensors or none, at awkward alignments."""

    def tensor(*shape):
        return torch.zeros(batch + torch.Size(shape).numel(), dtype=dtype)[batch:].view(shape)

    state = tensor(2, batch, hidden) if optional else None
    inputs = [tensor(steps, batch, 4), tensor(batch, hidden) if optional else None, state, state]
    for weights in AALSTM(4, hidden, bidirectional=True, dtype=dtype).all_weights:
        inputs += weights if optional else [*weights[:4], None, None, None]
    lengths = torch.ones(2 * batch, dtype=torch.int64)[batch:] if optional else None
    extras = ()
    if has_extras:
        scale = torch.ones(2, batch, hidden)
        extras = (torch.arange(batch), scale, scale.int(), 0.5, True)
    y, _, _, reserve = torch.ops.aalstm.layer_forward(inputs, lengths, "triton", *extras)
    upstream = [tensor(*y.shape), state, state]
    wanted = [each is not None for each in inputs]
    torch.ops.aalstm.layer_backward(
        inputs, lengths, "triton", None, reserve, upstream, wanted, *extras
    )


def spills(compiled):
    if "amdgcn" in compiled.asm:
        return int(re.search(r"vgpr_spill_count: +(\d+)", compiled.asm["amdgcn"])[1])
    with tempfile.NamedTemporaryFile() as cubin:
        Path(cubin.name).write_bytes(compiled.asm["cubin"])
        tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        return int(
            re.search(r"STACK:(\d+)", native.run([tool, "-res-usage", cubin.name]).stdout)[1]
        )


def describe(name, compiled):
    code = compiled.asm.get("ptx") or compiled.asm["amdgcn"]
    return {
        "kernel": name,
        "shared_bytes": compiled.metadata.shared,
        "products": sorted(set(re.findall(r"\b(?:mma\.sync|wgmma\.mma|v_mfma)\S+", code))),
        "spills": spills(compiled),
        "is_cooperative": getattr(compiled.metadata, "launch_cooperative_grid", False),
        "ordering": re.findall(r"\bbar(?=\.sync)|\btrap\b|\.gpu\.(?:release|acquire)", code),
        "non_coherent_loads": code.count("ld.global.nc"),
    }


@torch.no_grad()
def main(target_name):
    target, shared_bytes = TARGETS[target_name]
    triton.runtime.driver.set_active(AbsentDriver(target))
    device = backend.describe_card(108, shared_bytes, target.arch)
    backend._describe_device = lambda _: device
    real = {name: getattr(kernels, name) for name in ("forward", "backward")}

    report = {}
    usual = "cooperative" if device.is_cooperative else "per_step"
    cases = [(usual, precision, 300, True, False) for precision in PRECISIONS]
    cases += [("whole", "fp16", 1, False, False), ("per_step", "bf16", 21, True, True)]
    for kind, precision, hidden, *optional in cases:
        _internals.set_fp32_precision("rnn", "tf32" if precision == "tf32" else "ieee")
        for name, kernel in real.items():
            setattr(kernels, name, CompileOnly(kernel))
        KERNELS["triton"] = backend.TritonKernel(kind, checks=False)
        for steps, batch in [(1, 1), (2, 16), (16, 35)]:
            call(DTYPES[precision], steps, batch, hidden, *optional)
        report[f"{precision} H={hidden}"] = [
            describe(name, compiled)
            for name in real
            for compiled in getattr(kernels, name).variants.values()
        ]
    print(json.dumps({**device._asdict(), "cases": report}))


if __name__ == "__main__":
    main(sys.argv[1])
