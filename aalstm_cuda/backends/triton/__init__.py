"""The Triton backend: a fused GPU path that needs no nvcc. Triton is imported on first use."""

import importlib
import importlib.util
import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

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
from ..gpu import GpuKernel, nvidia_forbids_tf32
from ..selfcheck import Case
from . import plan, products

OLDEST = (3, 2)  # which comes with torch 2.6
AMD_TF32_FROM = (3, 4)
_LAUNCHER_TAKES_CONSTEXPRS_FROM = (3, 3)
_SHAPES = {True: "whole", False: "per_step"}  # of launch


class _Device(NamedTuple):
    multiprocessors: int
    shared_bytes: int
    has_tf32: bool


@cache
def _describe_device(device: torch.device) -> _Device:
    if device.type == "cpu":  # the interpreter, which plans as an A100 would
        return _Device(108, 163 * 1024, True)
    card: Any = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        has_tf32 = card.gcnArchName.startswith("gfx942") and version() >= AMD_TF32_FROM
        return _Device(card.multi_processor_count, 64 * 1024, has_tf32)
    return _Device(card.multi_processor_count, card.shared_memory_per_block_optin, card.major >= 8)


def version() -> tuple[int, ...]:
    return tuple(map(int, importlib.import_module("triton").__version__.split(".")[:2]))


def _kernels() -> Any:
    return importlib.import_module(f"{__name__}.kernels")


class TritonKernel(GpuKernel):
    name = "triton"
    needs_padding = True

    def __init__(
        self, whole_sequence: bool | None = None, checks: bool = True, tf32: bool | None = None
    ) -> None:
        """None lets the plan decide."""
        super().__init__(checks, tf32)
        self.whole_sequence = whole_sequence

    def variants(self, device: torch.device, dtype: torch.dtype) -> dict[str, Kernel]:
        return {label: TritonKernel(whole, checks=False) for whole, label in _SHAPES.items()}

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
        if interpreted and not _kernels().INTERPRETED:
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
        self._check(
            call, {"reserve": reserve, "dy": reserve, "grad_h0": reserve if learns_h0 else None}
        )
        steps, shape = call.x.shape[0], h_n.shape
        regularisers, seen, true_h = _regularisers(call), call.h0, None
        if seen is not None and regularisers[0] is not None:
            seen = seen * regularisers[0]
        h = _two_buffers(seen, 0, shape, call.x.dtype, call.x.device)
        c = _two_buffers(call.c0, 0, shape, state_dtype(h.dtype), h.device)
        if regularisers[2] is not None:
            true_h = _two_buffers(call.h0, 0, shape, c.dtype, h.device)
        tensors = (*products.known_terms(call), h, c, *_halves(call, y), reserve)
        self._launch("forward", call, (*tensors, *regularisers, true_h), range(steps))
        h_n.copy_((h if true_h is None else true_h)[steps % 2])
        return Results(y, h_n, c_n.copy_(c[steps % 2]), reserve)

    def backward(
        self, call: Call, reserve: Tensor, grads: OutputGradients, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        call, (reserve, dy, dh_n, dc_n) = _dense_call(call), _dense([reserve, *grads])
        named = {"the gradient of y": dy, "the gradient of h_n": dh_n, "the gradient of c_n": dc_n}
        _check_sizes(call, {"reserve": reserve, **named})
        grad = call.with_tensors(gradients := empty_gradients(call, wanted))
        self._check(call, {"reserve": reserve, "grad_h0": grad.h0, "dy": dy, "dh_n": dh_n})

        directions, steps, batch, hidden = sizes(call)
        width, shape = (4 if call.aspect is None else 7) * hidden, (directions, batch, hidden)
        dz, h_prev = (
            call.x.new_empty((directions, steps * batch, size)) for size in (width, hidden)
        )
        dc = _two_buffers(dc_n, steps % 2, shape, reserve.dtype, reserve.device)
        d_aspect = None if call.aspect is None else reserve.new_zeros(shape)
        regularisers = _regularisers(call)
        tensors = (
            *(call.h0, call.c0, reserve, *_halves(call, dy), dh_n, dc, dz, h_prev, d_aspect),
            *(grad.h0, *regularisers, None if regularisers[2] is None else torch.empty_like(dc)),
        )
        self._launch("backward", call, tensors, range(steps - 1, -1 - (grad.h0 is not None), -1))
        if grad.c0 is not None:
            grad.c0.copy_(dc[0])
        dz_sums = dz.view(directions, steps, batch, width).sum(1, dtype=reserve.dtype)
        products.write_gradients(
            call, products.RecurrenceGradients(dz, h_prev, dz_sums, d_aspect), grad
        )
        return gradients

    def _check(self, call: Call, others: dict[str, Tensor | None]) -> None:
        """Triton compiles a kernel for each H, and for each set of tensors that are absent."""
        (directions, steps, batch, hidden), extras = sizes(call), call.extras or NO_EXTRAS
        if not self.checks or steps * batch == 0:
            return
        given = {"aspect": call.aspect, "h0": call.h0, "c0": call.c0, "lengths": lengths_of(call)}
        given |= {"h_scale": extras.h_scale, "zoneout_seeds": extras.zoneout_seeds, **others}
        parts = {name for name, tensor in given.items() if tensor is not None}
        flags = {"zoneout": extras.zoneout > 0, "cells": extras.return_cells}
        flags["float32 c"] = call.c_dtype != call.dtype
        case = Case(hidden, directions, parts=frozenset(parts | {n for n in flags if flags[n]}))
        mode, whole = self._mode(call), self._runs_whole_sequence(call)
        pinned = TritonKernel(whole, checks=False, tf32=mode[2])
        if fault := self._fault(mode, _SHAPES[whole], whole, pinned, case):
            raise self._fail(mode, fault)

    def _runs_whole_sequence(self, call: Call) -> bool:
        if self.whole_sequence is not None:
            return self.whole_sequence
        (directions, _, batch, hidden), x = sizes(call), call.x
        groups, gates = -(-batch // plan.ROWS) * directions, 4 if call.aspect is None else 7
        multiprocessors = _describe_device(x.device).multiprocessors
        return plan.runs_whole_sequence(groups, gates, hidden, x.itemsize, multiprocessors)

    def _launch(
        self, name: str, call: Call, tensors: Sequence[Tensor | None], order: range
    ) -> None:
        x, gates = call.x, 4 if call.aspect is None else 7
        directions, steps, batch, hidden = sizes(call)
        if not order or batch == 0:
            return
        device = _describe_device(x.device)
        tiles = plan.tiles(hidden, x.itemsize, name == "backward", device.shared_bytes)
        groups, unit_tiles = -(-batch // tiles.rows), -(-hidden // tiles.units)
        whole = self._runs_whole_sequence(call)
        parts, step_count = (1, len(order)) if whole else (unit_tiles, 1)
        grid = (groups, parts, directions)

        pairs = [(w.weight_hh, w.weight_ha if gates == 7 else None) for w in call.weights]
        weights = torch.cat([matrix for pair in pairs for matrix in pair if matrix is not None])
        weights = weights.view(directions, gates * hidden, hidden)  # raises if one was misshapen
        counts = (steps, batch, unit_tiles // parts * tiles.units, step_count)
        before = (weights, lengths_of(call), call.aspect, *tensors, *counts)
        tf32 = device.has_tf32 and self._mode(call)[2]
        precision = "tf32" if tf32 else "ieee"
        after: Sequence[object] = (hidden, gates, precision, tiles.rows, tiles.units, tiles.depth)

        with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
            run = getattr(_kernels(), name)[grid]
            compiled = run(
                *before, order[0], *after, num_warps=tiles.warps, num_stages=tiles.stages
            )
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


def _two_buffers(
    initial: Tensor | None,
    half: int,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    buffers = torch.zeros((2, *shape), dtype=dtype, device=device)
    if initial is not None:
        buffers[half].copy_(initial)
    return buffers
