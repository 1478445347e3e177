"""Compares a kernel with the float64 reference on one small case, forward and backward."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _internals
from .._call import (
    Call,
    DeviceLengths,
    Extras,
    HostLengths,
    Lengths,
    Packing,
    Weights,
    map_present,
    state_dtype,
)
from . import reference
from .contract import Kernel

_TOLERANCE = {
    torch.float64: 1e-10,
    torch.float32: 1e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}

# Enough to use each of an exchange's two buffers with both tags, and one with its first tag again.
_STEPS = 6
_WIDTH = 5
# Of a larger H, this many scattered units have weights. The rest stay zero, which spares the
# reference, whose time grows with the square of H, and not the kernel.
MOST_LIVE_UNITS = 320
_FEWEST_COMPARED = 64  # elements; the error of fewer is too much a matter of luck

# Parts of errors that reach a kernel from outside: a lack of memory, another thread's capture, and
# an assertion on another stream. Our kernels assert only that lengths are valid, as a check's are.
# cuBLAS has four names for a full card, by what it was allocating or loading. An argument of ours
# that it dislikes is INVALID_VALUE or NOT_SUPPORTED.
_OTHER_TROUBLES = (
    *("out of memory", "allocate memory"),
    *("ALLOC_FAILED", "STATUS_NOT_INITIALIZED", "EXECUTION_FAILED", "STATUS_INTERNAL_ERROR"),
    *("is capturing", "a capturing", "during capture"),
    "device-side assert",
)
_one_at_a_time = threading.Lock()  # since a check lifts settings of the whole process

PLAIN = frozenset(["aspect", "h0", "c0", "lengths", "reserve", "dy", "dh_n", "grad_h0"])
REGULARISED = frozenset(["h_scale", "zoneout", "zoneout_seeds", "cells"])
# The parts that csrc/cuda/plan_key.h names. A kernel that needs padding has only the first three.
OF_A_CALL = ("aspect", "input_index", "float32 c", "autocast", "host lengths", "packed", "gru")


class Case(NamedTuple):
    """By default, sizes that fill no tile exactly, and that span several."""

    hidden: int = 21
    directions: int = 2
    batch: int = 18
    parts: frozenset[str] = PLAIN  # the optional ones that are there, of the three lists above


def tolerance(kernel: Kernel, dtype: torch.dtype) -> float:
    """The largest relative error, in the 2-norm of a whole tensor, that rounding explains."""
    if dtype == torch.float32 and kernel.uses_tf32():
        return _TOLERANCE[torch.float16]  # TF32 has float16's precision
    return _TOLERANCE[dtype]


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Infinite where `found` is not finite, so that no comparison can let a NaN through."""
    found, expected = found.detach().cpu().double(), expected.detach().cpu().double()
    error = float((found - expected).norm() / expected.norm().clamp_min(1e-300))
    return error if math.isfinite(error) else math.inf


def fault(kernel: Kernel, device: torch.device, dtype: torch.dtype, case: Case) -> str | None:
    """How the kernel went wrong, or None if it did not.

    A fault is remembered, so an error that says nothing of the kernel is raised instead.
    """
    try:
        error = largest_error(kernel, device, dtype, case)
    except KernelError as raised:
        return str(raised)
    if error > (limit := tolerance(kernel, dtype)):
        return f"differs from the reference by {error:.1e}, where rounding explains {limit:.1e}"
    return None


def largest_error(kernel: Kernel, device: torch.device, dtype: torch.dtype, case: Case) -> float:
    """The worst relative error among the outputs and all gradients."""
    result: Future[float] = Future()

    def check() -> None:
        try:
            result.set_result(_Trial(case, device, dtype).largest_error(kernel))
        except BaseException as error:
            result.set_exception(error)

    with _one_at_a_time, _allowing_waits(device), _internals.without_compiled_autograd():
        _wait_for(device)  # so that an error in the caller's earlier work is raised as theirs
        # A new thread has none of the caller's modes: no_grad, autocast, tracing, torch.func.
        # Unlike a pool's, it can start after the main thread has ended.
        thread = threading.Thread(target=check)
        thread.start()
        thread.join()
    return result.result()


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


@contextmanager
def _allowing_waits(device: torch.device) -> Iterator[None]:
    """Lifts torch's sync debug mode, which holds for the whole process."""
    mode = torch.cuda.get_sync_debug_mode() if device.type == "cuda" else 0
    if mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.cuda.set_sync_debug_mode(mode)


def is_from_outside(error: Exception) -> bool:
    """Whether it says nothing of our code, and so must be raised and not remembered."""
    return any(sign in str(error) for sign in _OTHER_TROUBLES)


class KernelError(RuntimeError):
    """The kernel under test raised an error of its own."""


@contextmanager
def _blaming_the_kernel(device: torch.device) -> Iterator[None]:
    try:
        yield
        _wait_for(device)  # a kernel's error may come only now
    except (MemoryError, Warning):
        raise
    except Exception as error:
        if is_from_outside(error):
            raise
        raise KernelError(f"raised {type(error).__name__}: {error}") from error


class _StartingAsNan(TorchFunctionMode):
    """So that a result, or scratch memory, that a kernel fails to write cannot pass by luck."""

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        result = function(*given, **(named or {}))
        if "empty" in function.__name__:  # -1 has the bits of a NaN
            result.fill_(math.nan if result.is_floating_point() else -1)
        return result


class _Trial:
    """A case's tensors: in float64 on the CPU, with the live units alone, and steps first.

    Each is put on the CPU by name, because the default tensor type may be a CUDA type.
    """

    def __init__(self, case: Case, device: torch.device, dtype: torch.dtype) -> None:
        self._case, self._parts, self._device, self._dtype = case, case.parts, device, dtype
        self._generator = torch.Generator().manual_seed(0)
        self._hidden = min(case.hidden, MOST_LIVE_UNITS)
        units = torch.randperm(case.hidden, generator=self._generator, device="cpu")
        ends_first = ((units > 0) & (units < case.hidden - 1)).argsort(stable=True)
        self._units = units[ends_first[: self._hidden]].sort().values

        # Every tile of eight sequences has one of full length.
        self._lengths = _range(case.batch) % (_STEPS + 1)
        if "packed" in self._parts:
            self._lengths.clamp_(min=1)
        self._call = self._draw_call()
        if self._call.extras and self._call.extras.input_index is not None:
            self._lengths = self._lengths[self._call.extras.input_index]
        self._order = self._lengths.argsort(descending=True, stable=True)
        self._live = _range(_STEPS).unsqueeze(1) < self._lengths[self._order]

    def largest_error(self, kernel: Kernel) -> float:
        inputs, parts = self._call.inputs(), self._parts
        lengths = DeviceLengths(self._lengths) if "lengths" in parts else None
        y, *state = outputs = reference.layer(self._call._replace(lengths=lengths))
        upstream = [
            self._draw(*output.shape) if name in {*parts, "dc_n"} else None
            for name, output in zip(("dy", "dh_n", "dc_n"), outputs, strict=True)
        ]
        gradients: list[Any] = [None] * len(inputs)
        if "reserve" in parts:
            pairs = [(y, dy) for y, dy in zip(outputs, upstream, strict=True) if dy is not None]
            reached, given = zip(*pairs, strict=True)
            present = iter(
                torch.autograd.grad(reached, [t for t in inputs if t is not None], given)
            )
            dx, d_aspect, dh0, *others = [t if t is None else next(present) for t in inputs]
            gradients = [self._laid_out(dx), d_aspect, dh0 if "grad_h0" in parts else None, *others]
        expected = [self._laid_out(y), *state, *gradients]
        found = self._run(kernel, upstream, [gradient is not None for gradient in gradients])
        return _largest_error(
            [(self._shrunk(f), e) for f, e in zip(found, expected, strict=True) if e is not None]
        )

    def _run(self, kernel: Kernel, upstream: list[Any], wanted: list[bool]) -> list[Any]:
        """The kernel's outputs and gradients."""
        parts, dtype, exact = self._parts, self._dtype, self._call
        given = torch.float32 if "autocast" in parts else dtype
        c_dtype = torch.float32 if "float32 c" in parts else dtype
        inputs = [self._laid_out(exact.x), *exact.inputs()[1:]]
        call = exact.with_tensors(
            map_present(lambda tensor: self._grown(tensor, given), inputs),
            map_present(self._grown, exact.constants()),
        )
        c0 = None if exact.c0 is None else self._grown(exact.c0, c_dtype)
        call = call._replace(
            c0=c0, dtype=dtype, c_dtype=c_dtype, lengths=self._given_lengths(kernel)
        )
        dy, dh_n, dc_n = upstream
        grads = map_present(lambda t: self._grown(t, dtype), [self._laid_out(dy), dh_n])
        grads.append(self._grown(dc_n, c_dtype))
        with _blaming_the_kernel(self._device), _StartingAsNan():
            y, h_n, c_n, reserve, lengths = kernel.forward(call, any(wanted))
            if reserve is None:
                return [y, h_n, c_n, *[None] * len(inputs)]
            call = call if lengths is None else call._replace(lengths=DeviceLengths(lengths))
            return [y, h_n, c_n, *kernel.backward(call, reserve, grads, wanted)]

    def _given_lengths(self, kernel: Kernel) -> Lengths | None:
        if "packed" in self._parts:
            return Packing(
                tuple(self._live.sum(1).tolist()), self._order.argsort().to(self._device)
            )
        if "host lengths" in self._parts:
            return HostLengths(tuple(self._lengths.tolist()))
        on_device = DeviceLengths(self._lengths.to(self._device), is_checked=kernel.needs_padding)
        return on_device if "lengths" in self._parts else None

    def _draw(self, *shape: int, scale: float = 1) -> Tensor:
        values = torch.rand(shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return values.sub_(0.5).mul_(scale).to(self._dtype).double()

    def _draw_call(self) -> Call:
        (_, directions, batch, parts), hidden = self._case, self._hidden
        state, spread = (directions, batch, hidden), min(1, 4 / hidden**0.5)

        def leaf(*shape: int, scale: float = 1, part: str | None = None) -> Any:
            if part is not None and part not in parts:
                return None
            return self._draw(*shape, scale=scale).requires_grad_()

        def weights() -> Weights:
            own, aspect = (3 if "gru" in parts else 4) * hidden, 3 * hidden
            return Weights(
                *(leaf(own, _WIDTH), leaf(own, hidden, scale=spread), leaf(own), leaf(own)),
                leaf(aspect, hidden, scale=spread, part="aspect"),
                leaf(aspect, hidden, scale=spread, part="aspect"),
                leaf(aspect, part="aspect"),
            )

        kept = 2.0 * (self._draw(*state) > 0).to(state_dtype(self._dtype))
        seeds = torch.randint(
            2**31 - 1, state, generator=self._generator, dtype=torch.int32, device="cpu"
        )
        extras = Extras(
            _range(batch) * 4 % batch if "input_index" in parts else None,
            kept if "h_scale" in parts else None,
            seeds if "zoneout_seeds" in parts else None,
            0.25 if "zoneout" in parts else 0.0,
            "cells" in parts,
        )
        return Call(
            leaf(_STEPS, batch, _WIDTH),
            leaf(batch, hidden, scale=4, part="aspect"),
            leaf(*state, part="h0"),
            leaf(*state, part="c0"),
            tuple(weights() for _ in range(directions)),
            *((), torch.float64, torch.float64, None, False),
            extras if parts & {*REGULARISED, "input_index"} else None,
        )

    def _laid_out(self, tokens: Any) -> Any:
        if tokens is None or "packed" not in self._parts:
            return tokens
        return tokens[..., self._order, :][..., self._live, :]

    def _live_index(self, tensor: Tensor, hidden: int) -> tuple[Tensor, ...]:
        """Of the live units in a whole tensor. Only a dimension of units is as long as `hidden`."""
        ranges = [
            (self._units + self._case.hidden * _range(size // hidden).unsqueeze(1)).flatten()
            if size >= hidden
            else _range(size)
            for size in tensor.shape
        ]
        trailing = reversed(range(tensor.dim()))
        return tuple(
            each.to(self._device).view(-1, *[1] * count)
            for each, count in zip(ranges, trailing, strict=True)
        )

    def _grown(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """On the device, and with zeros for the other units."""
        tensor, hidden = tensor.detach().to(self._device, dtype).contiguous(), self._hidden
        if hidden == self._case.hidden:
            return tensor
        shape = [n // hidden * self._case.hidden if n >= hidden else n for n in tensor.shape]
        return tensor.new_zeros(shape).index_put_(self._live_index(tensor, hidden), tensor)

    def _shrunk(self, tensor: Tensor) -> Tensor:
        """The live units; or NaN if any other is not zero."""
        if self._hidden == self._case.hidden:
            return tensor
        live = tensor[self._live_index(tensor, self._case.hidden)]
        return live if live.count_nonzero() == tensor.count_nonzero() else live * math.nan


def _range(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def _largest_error(pairs: list[tuple[Tensor, Tensor]]) -> float:
    """Of what was found and what was expected. The smallest tensors are compared as one."""
    few = [pair for pair in pairs if pair[1].numel() < _FEWEST_COMPARED]
    pairs = [pair for pair in pairs if pair[1].numel() >= _FEWEST_COMPARED]
    if few:
        found, expected = (
            torch.cat([t.flatten() for t in side]) for side in zip(*few, strict=True)
        )
        pairs.append((found, expected))
    return max(relative_error(*pair) for pair in pairs)
