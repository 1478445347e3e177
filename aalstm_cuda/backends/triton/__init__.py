"""The Triton backend: a fused GPU path that needs no nvcc. Triton is imported on first use."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..._call import NO_EXTRAS, Call, OutputGradients, map_present, state_dtype
from ..._internals import fp32_precision
from ..contract import (
    Kernel,
    Results,
    empty_gradients,
    empty_outputs,
    lengths_of,
    output_shape,
    reserve_shape,
    sizes,
)
from ..gpu import GpuKernel, nvidia_forbids_tf32, warn_once
from ..selfcheck import Case
from . import plan, products

OLDEST = (3, 2)  # which comes with torch 2.6
AMD_TF32_FROM = (3, 4)
_LAUNCHER_TAKES_CONSTEXPRS_FROM = (3, 3)
_COOPERATIVE_FROM = (3, 3)
# A kernel's own arguments, given the number of parts.
_Tensors = Callable[[int], Sequence[Tensor | None]]


def describe_card(multiprocessors: int, shared_bytes: int, architecture: str | int) -> plan.Device:
    """`architecture` is AMD's name, or NVIDIA's number."""
    is_nvidia = isinstance(architecture, int)
    if isinstance(architecture, int):
        has_tf32 = architecture >= 80
    else:
        has_tf32 = architecture.startswith("gfx942") and version() >= AMD_TF32_FROM
    abilities = has_tf32, is_nvidia and version() >= _COOPERATIVE_FROM, is_nvidia
    return plan.Device(
        multiprocessors, shared_bytes, *abilities, bool(_kernels("device_functions").DOTS_FLOAT64)
    )


@cache
def _describe_device(device: torch.device) -> plan.Device:
    if device.type == "cpu":  # the interpreter, which runs one program after another
        return describe_card(108, 163 * 1024, 80)._replace(is_cooperative=False)
    card: Any = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return describe_card(card.multi_processor_count, 64 * 1024, card.gcnArchName)
    return describe_card(
        card.multi_processor_count, card.shared_memory_per_block_optin, 10 * card.major
    )


def version() -> tuple[int, ...]:
    return tuple(map(int, importlib.import_module("triton").__version__.split(".")[:2]))


def _kernels(module: str = "kernels") -> Any:
    return importlib.import_module(f"{__name__}.{module}")


class TritonKernel(GpuKernel):
    name = "triton"
    needs_padding = True

    def __init__(
        self, kind: str | None = None, checks: bool = True, tf32: bool | None = None
    ) -> None:
        """Of launch: one of plan.KINDS, or None to let the plan decide."""
        super().__init__(checks, tf32)
        self.kind = kind
        self._refused: set[tuple[torch.device, str, int, int]] = set()

    def variants(self, device: torch.device, dtype: torch.dtype) -> dict[str, Kernel]:
        can_cooperate = _describe_device(device).is_cooperative
        kinds = [kind for kind in plan.KINDS if kind != "cooperative" or can_cooperate]
        return {kind: TritonKernel(kind, checks=False) for kind in kinds}

    def uses_tf32(self) -> bool:
        products_may = fp32_precision("cuda", "matmul") == "tf32"
        return super().uses_tf32() or (products_may and not nvidia_forbids_tf32())

    def why_unavailable(self, device: torch.device, dtype: torch.dtype) -> str | None:
        interpreted = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
        if device.type != "cuda" and not interpreted:
            return f"it needs GPU tensors, or CPU tensors under TRITON_INTERPRET=1, got {device}"
        try:
            found = version()
        except ImportError as error:
            return f"Triton cannot be imported ({error})"
        if found < OLDEST:
            return "it needs Triton {}.{} or later, found {}.{}".format(*OLDEST, *found)
        if interpreted and not _kernels("device_functions").INTERPRETED:
            return "TRITON_INTERPRET=1 was set only after the kernels had been loaded"
        return None

    def describe(self) -> str:
        if importlib.util.find_spec("triton") is None:
            return "Triton is not installed"
        return f"Triton {importlib.import_module('triton').__version__}"

    def forward(self, call: Call, reserves: bool) -> Results:
        call = _dense_call(call)
        _check_sizes(call, {})
        (y, h_n, c_n), reserve = empty_outputs(call), self.empty_reserve(call) if reserves else None
        # With the backward pass that is likeliest to follow, while "auto" can still move on.
        learns_h0 = call.h0 is not None and call.h0.requires_grad
        others = {"reserve": reserve, "dy": reserve, "grad_h0": reserve if learns_h0 else None}
        regularisers, buffers = _regularisers(call), (2, *h_n.shape)
        h, c = call.x.new_empty(buffers), call.x.new_empty(buffers, dtype=state_dtype(call.x.dtype))
        true_h = None if regularisers[2] is None else torch.empty_like(c)
        tensors = (*products.known_terms(call), h, c, *_halves(call, y), h_n, c_n, reserve)
        order = range(-1, call.x.shape[0])
        self._run("forward", call, others, lambda _: (*tensors, *regularisers, true_h), order)
        return Results(y, h_n, c_n, reserve)

    def backward(
        self, call: Call, reserve: Tensor, grads: OutputGradients, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        call, (reserve, dy, dh_n, dc_n) = _dense_call(call), _dense([reserve, *grads])
        named = {"the gradient of y": dy, "the gradient of h_n": dh_n, "the gradient of c_n": dc_n}
        _check_sizes(call, {"reserve": reserve, **named})
        grad = call.with_tensors(gradients := empty_gradients(call, wanted))

        directions, steps, batch, hidden = sizes(call)
        width, shape = (4 if call.aspect is None else 7) * hidden, (directions, batch, hidden)
        dz, h_prev = (
            call.x.new_empty((directions, steps * batch, size)) for size in (width, hidden)
        )
        dc, regularisers = reserve.new_empty((2, *shape)), _regularisers(call)
        new = reserve.new_empty if steps else reserve.new_zeros
        d_aspect = None if call.aspect is None else new(shape)
        kept_dh = None if regularisers[2] is None else torch.empty_like(dc)

        def tensors(parts: int) -> Sequence[Tensor | None]:
            given = reserve, *_halves(call, dy), dh_n, dc_n
            written = dc, dc.new_empty((2, parts, *shape)), dz, h_prev, d_aspect, grad.h0, grad.c0
            return *given, *written, *regularisers, kept_dh

        others = {"reserve": reserve, "grad_h0": grad.h0, "dy": dy, "dh_n": dh_n}
        last = 0 if grad.h0 is None and grad.c0 is None else -1
        self._run("backward", call, others, tensors, range(steps - 1, last - 1, -1))
        dz_sums = dz.view(directions, steps, batch, width).sum(1, dtype=reserve.dtype)
        products.write_gradients(
            call, products.RecurrenceGradients(dz, h_prev, dz_sums, d_aspect), grad
        )
        return gradients

    def _run(
        self,
        name: str,
        call: Call,
        others: dict[str, Tensor | None],
        tensors: _Tensors,
        order: range,
    ) -> None:
        """In the first kind of launch that passes its check, and that the driver accepts."""
        (directions, _, batch, hidden), x = sizes(call), call.x
        if not order or batch == 0:
            return
        groups, gates = -(-batch // plan.ROWS) * directions, 4 if call.aspect is None else 7
        planned = plan.kinds(groups, gates, hidden, x.itemsize, _describe_device(x.device))
        *preferred, last = [self.kind] if self.kind else planned
        for kind in preferred:
            if (x.device, name, groups, hidden) in self._refused:
                continue
            if fault := self._fault_of(kind, call, others):
                warn_once(f"AALSTM's 'triton' backend will be slower: {fault}")
                continue
            try:
                return self._launch(name, kind, call, tensors, order)
            except RuntimeError as error:  # nothing has run
                if "too many blocks in cooperative launch" not in str(error):
                    raise
                self._refused.add((x.device, name, groups, hidden))
        if fault := self._fault_of(last, call, others):
            raise self._fail(self._mode(call), fault)
        self._launch(name, last, call, tensors, order)

    def _fault_of(self, kind: str, call: Call, others: dict[str, Tensor | None]) -> str | None:
        """Triton compiles a kernel for each H, and for each set of tensors that are absent."""
        (directions, steps, batch, hidden), extras = sizes(call), call.extras or NO_EXTRAS
        if not self.checks or steps * batch == 0:
            return None
        given = {"aspect": call.aspect, "h0": call.h0, "c0": call.c0, "lengths": lengths_of(call)}
        given |= {"h_scale": extras.h_scale, "zoneout_seeds": extras.zoneout_seeds, **others}
        parts = {name for name, tensor in given.items() if tensor is not None}
        flags = {"zoneout": extras.zoneout > 0, "cells": extras.return_cells}
        flags["float32 c"] = call.c_dtype != call.dtype
        case = Case(hidden, directions, parts=frozenset(parts | {n for n in flags if flags[n]}))
        mode = self._mode(call)
        return self._fault(mode, kind, kind, TritonKernel(kind, checks=False, tf32=mode[2]), case)

    def _launch(self, name: str, kind: str, call: Call, tensors: _Tensors, order: range) -> None:
        x, gates = call.x, 4 if call.aspect is None else 7
        (directions, steps, batch, hidden), device = sizes(call), _describe_device(x.device)
        groups, is_backward = -(-batch // plan.ROWS), name == "backward"
        tiles = plan.tiles_per_part(kind, is_backward, groups * directions, hidden, device)
        grid = (groups, -(-hidden // (tiles * plan.UNITS)), directions)
        step_count = 1 if kind == "per_step" else len(order)
        tf32 = device.has_tf32 and self._mode(call)[2]
        width, parts, stages = plan.sizes(kind, is_backward, hidden, x.itemsize, tf32, device)
        options, counter = {"num_warps": plan.WARPS, "num_stages": stages}, None
        if (
            device.is_nvidia
        ):  # or ptxas spills a little, to fit programs that the plan does not have
            options["maxnreg"] = 255
        if kind == "cooperative":
            options["launch_cooperative_grid"] = True
            counter = x.new_zeros((directions, groups, 16), dtype=torch.int64)

        pairs = [(w.weight_hh, w.weight_ha if gates == 7 else None) for w in call.weights]
        weights = torch.cat([matrix for pair in pairs for matrix in pair if matrix is not None])
        weights = weights.view(directions, gates * hidden, hidden)  # raises if one was misshapen
        given = weights, lengths_of(call), call.aspect, call.h0, call.c0, *tensors(grid[1])
        before = (*given, counter, steps, batch, tiles, step_count)
        precision = "tf32" if tf32 else "ieee"
        after: Sequence[object] = (hidden, gates, precision, plan.ROWS, plan.UNITS, width)
        after = (*after, parts) if is_backward else after

        with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
            run = getattr(_kernels(), name)[grid]
            compiled = run(*before, order[0], *after, **options)
            # Finding the compiled variant costs more than a step takes, so it is done only once.
            if compiled is not None:  # the interpreter has none
                run = compiled[grid]
                after = after if version() >= _LAUNCHER_TAKES_CONSTEXPRS_FROM else ()
            for step in order[step_count:]:
                run(*before, step, *after)


def _regularisers(call: Call) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """h_scale, the seeds and zoneout: a tensor, since Triton would round a number to float32."""
    x, extras = call.x, call.extras or NO_EXTRAS
    if extras.h_scale is None and extras.zoneout == 0:
        return None, None, None
    zoneout = x.new_full((1,), extras.zoneout, dtype=state_dtype(x.dtype))
    return extras.h_scale, extras.zoneout_seeds, zoneout


def _halves(call: Call, y: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Of y or its gradient: every step's h, and its c."""
    return (y[0], y[1]) if y is not None and (call.extras or NO_EXTRAS).return_cells else (y, None)


def _dense(tensors: Sequence[Tensor | None]) -> list[Any]:
    """Contiguous, and with no lazy negation, as a kernel that reads memory needs them."""
    return map_present(lambda tensor: tensor.resolve_neg().contiguous(), tensors)


def _dense_call(call: Call) -> Call:
    if call.weight_hr:
        raise ValueError("the Triton kernels take no weight_hr")
    return call.with_tensors(_dense(call.inputs()), _dense(call.constants()))


def _check_sizes(call: Call, others: dict[str, Tensor | None]) -> None:
    """The kernels trust every size, and the operators can be called with anything."""
    (directions, _, batch, hidden), extras = sizes(call), call.extras or NO_EXTRAS
    state, output = (directions, batch, hidden), output_shape(call)
    shapes = {"lengths": (batch,), "aspect": (batch, hidden), "reserve": reserve_shape(call)}
    shapes |= {"the gradient of y": output}
    given = {
        "lengths": lengths_of(call),
        "aspect": call.aspect,
        "h0": call.h0,
        "c0": call.c0,
        "h_scale": extras.h_scale,
        "zoneout_seeds": extras.zoneout_seeds,
        **others,
    }
    for name, tensor in given.items():
        if tensor is not None and tensor.shape != (expected := shapes.get(name, state)):
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {expected}")
