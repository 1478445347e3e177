"""What the GPU backends share: torch's settings, and the check that a kernel must pass first."""

import os
import warnings
from abc import abstractmethod
from functools import cache
from typing import Any

import torch

from .. import _internals
from .._call import Call
from . import selfcheck
from .contract import Kernel
from .selfcheck import Case

Mode = tuple[torch.device, torch.dtype, bool]  # the last is whether to use TF32

_warned: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, RuntimeWarning, stacklevel=3)


@cache
def nvidia_forbids_tf32() -> bool:
    """Its libraries give no other value of this variable a meaning. Read on a GPU's first use."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0" and not torch.version.hip


def mode_of(device: Any, dtype: torch.dtype, switch: str = "rnn") -> Mode:
    """float32 may round its products' operands wherever that switch of torch's allows."""
    if dtype != torch.float32:
        return device, dtype, False
    operation = switch if _internals.cudnn_is_enabled() else "matmul"
    if operation == "rnn" and torch.version.hip:  # MIOpen's LSTM is never told of that switch
        return device, dtype, False
    is_asked = _internals.fp32_precision("cuda", operation) == "tf32"
    return device, dtype, is_asked and not nvidia_forbids_tf32()


def allows_tf32() -> bool:
    return mode_of(None, torch.float32)[-1]


def is_capturing(device: torch.device) -> bool:
    """Whether work on `device` is being recorded into a CUDA graph."""
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _raise_if_lost(device: torch.device) -> None:
    """After a failed assertion, say, every use of a GPU fails, through no fault of a backend."""
    if device.type == "cuda" and torch.cuda.is_initialized() and not is_capturing(device):
        torch.cuda.current_stream(device).query()


class FailedCheckError(RuntimeError):
    """A backend has no sound kernel left for a call. Nothing was written."""


class GpuKernel(Kernel):
    """Cards, drivers and compilers vary, so each kernel earns its trust on each device.

    Before a kernel and plan first serve a call, they run a small case that is like it.
    """

    name: str

    def __init__(self, checks: bool, tf32: bool | None) -> None:
        # A kernel that is itself being checked does not check, and is told whether to use TF32.
        self.checks, self._tf32 = checks, tf32
        self._reasons: dict[Mode, str | None] = {}
        self._faults: dict[tuple[Mode, object, Case], str | None] = {}

    @abstractmethod
    def variants(self, device: torch.device, dtype: torch.dtype) -> dict[str, Kernel]:
        """This backend pinned to each kernel that it might use there, the last resort last."""

    def uses_tf32(self) -> bool:
        return allows_tf32() if self._tf32 is None else self._tf32

    def _mode(self, call: Call) -> Mode:
        if self._tf32 is None:
            return mode_of(call.x.device, call.dtype, call.tf32_switch)
        return call.x.device, call.dtype, self._tf32

    def why_unusable(self, device: torch.device, dtype: torch.dtype, probes: bool) -> str | None:
        mode = mode_of(device, dtype)
        if mode not in self._reasons:
            if reason := self.why_unavailable(device, dtype):
                _raise_if_lost(device)
            self._reasons[mode] = reason
        if probes and self.checks and self._reasons[mode] is None and not is_capturing(device):
            *_, (label, last_resort) = self.variants(device, dtype).items()
            self._reasons[mode] = self._fault(mode, label, label, last_resort, Case())
        return self._reasons[mode]

    def _fault(
        self, mode: Mode, label: str, plan: object, pinned: Kernel, case: Case
    ) -> str | None:
        """What is wrong with `pinned` on `case`, if anything. `plan` tells pinned kernels apart."""
        key, (device, dtype, _) = (mode, plan, case), mode
        if key not in self._faults:
            if is_capturing(device):  # a check waits for the device, which would end the capture
                raise RuntimeError(
                    f"AALSTM's {self.name!r} backend checks each kernel on its first use, which it "
                    "cannot do inside a CUDA graph's capture. Warm up first: make the same call "
                    "once before capturing, with its backward pass if the graph is to hold that too"
                )
            fault = selfcheck.fault(pinned, device, dtype, case)
            where = f"on {device} in {dtype} at a hidden size of {case.hidden}"
            self._faults[key] = fault and f"its {label!r} algorithm, {where}, {fault}"
        return self._faults[key]

    def _fail(self, mode: Mode, reason: str) -> FailedCheckError:
        self._reasons[mode_of(*mode[:2])] = reason  # where `why_unusable` looks, even for a cell
        return FailedCheckError(f"backend={self.name!r} cannot run: {reason}")
