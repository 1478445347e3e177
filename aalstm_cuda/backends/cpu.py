"""The fused CPU kernel of csrc/cpu. 16-bit tensors that a build cannot take are upcast."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._call import Call, OutputGradients, map_present, name_inputs
from . import _native
from .contract import Kernel, Results, type_of

_cpu, _import_error = _native.load("_cpu")

_FORCE_VARIABLE = "AALSTM_CPU_ISA"

# Of a tuple of tensors; see csrc/cpu/bindings.cpp. Without it, no call is served.
signature: Callable[[tuple[Any, ...]], bytes | None] = _cpu.signature if _cpu else lambda _: None


def instruction_set() -> str:
    return _checked_instruction_set(_cpu.getenv(_FORCE_VARIABLE))


@cache
def _checked_instruction_set(forced: str | None) -> str:
    usable: list[str] = _cpu.usable_instruction_sets()
    chosen = forced or usable[0]
    if chosen not in usable:
        raise ValueError(f"{_FORCE_VARIABLE} is {chosen!r}, expected one of {usable} on this CPU")
    return chosen


def has_amx() -> bool:
    return bool(_cpu.has_amx)


def upcasts(dtype: torch.dtype) -> bool:
    """Whether the kernel takes float32 copies of such tensors."""
    return dtype == torch.float16 or (
        dtype == torch.bfloat16 and not _cpu.takes_bfloat16(instruction_set())
    )


def _converted(call: Call) -> Call:
    """A call in 16 bits, as the kernel takes it. Even the bfloat16 one has c in float32."""
    rounded = call.dtype
    dtype = torch.float32 if upcasts(rounded) else rounded
    inputs = call._replace(c0=None).inputs()
    named = name_inputs(
        [t if t is None else t.to(rounded).to(dtype) for t in inputs], len(call.weights)
    )
    c0 = None if call.c0 is None else call.c0.float()
    return Call(*named[:3], c0, *named[4:], dtype, torch.float32, *call.settings()[2:])


class CpuKernel(Kernel):
    takes_projections = True

    def why_unavailable(self, device: torch.device, dtype: torch.dtype) -> str | None:
        return _import_error if type_of(device) == "cpu" else f"it needs CPU tensors, got {device}"

    def describe(self) -> str:
        if _import_error:
            return "not built"
        threads = (
            f"{torch.get_num_threads()} thread(s)" if _cpu.has_threads else "built without OpenMP"
        )
        return f"{instruction_set()} (of {', '.join(_cpu.usable_instruction_sets())}), {threads}"

    def forward(self, call: Call, reserves: bool) -> Results:
        isa, threads = instruction_set(), torch.get_num_threads()
        if call.dtype.itemsize > 2:
            return Results(*_cpu.forward(call, reserves, isa, threads))
        y, h_n, c_n, *kept = _cpu.forward(_converted(call), reserves, isa, threads)
        return Results(y.to(call.dtype), h_n.to(call.dtype), c_n.to(call.c_dtype), *kept)

    def backward(
        self, call: Call, reserve: Tensor, grads: OutputGradients, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        isa, threads, taken = instruction_set(), torch.get_num_threads(), call
        if call.dtype.itemsize == 2:
            taken = _converted(call)
            of_h = map_present(lambda tensor: tensor.to(taken.dtype), grads[:2])
            grads = *of_h, *map_present(Tensor.float, grads[2:])
        sums: list[Tensor | None] = _cpu.backward(taken, reserve, grads, wanted, isa, threads)
        if taken is call:
            return sums
        # Gradients are summed over chunks and directions in place, so they are rounded afterwards.
        return [s if s is None else s.to(like) for s, like in zip(sums, call.inputs(), strict=True)]
