"""The CUDA kernels of csrc/cuda. Each pass is one native call."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _internals
from .._call import Call, OutputGradients
from . import _native, selfcheck
from .contract import Kernel, Results, reserve_shape
from .gpu import GpuKernel, Mode, warn_once

_ADVICE = (
    f". To build the kernels for this card, run `{_native.REINSTALL}` in the checkout, on this "
    "machine, with TORCH_CUDA_ARCH_LIST unset. They need sm_75 or later, and a driver of 580 or "
    "later; with an older driver, first install a CUDA 12 toolkit, 12.4 or later"
)
_cuda, _import_error = _native.load("_cuda", _ADVICE)

_PIN_VARIABLE = "AALSTM_CUDA_ALGORITHM"


class PlanOptions(NamedTuple):
    """The parts of a plan that are not left to it; csrc/cuda/plan.h has its twin."""

    layout: int = -1
    copies: int = 0
    most_teams: int = 0
    most_slots: int = 0
    is_small: bool | None = None
    uploads: bool = False


@cache
def _torch() -> Any:
    """Through libtorch_cuda, the dynamic linker finds the very cuBLAS that made torch's handles."""
    return _cuda.Torch(
        "libtorch_cuda.so",
        *_internals.raw_stream_and_blas_handle_getters(),
        _internals.blas_handle_has_workspace(),
    )


def _on(device: torch.device, function: Callable[..., Any], *arguments: object) -> Any:
    if device.index is None or device.index == _internals.current_cuda_device():
        return function(*arguments)
    with torch.cuda.device(device):
        return function(*arguments)


def _trial_of(key: dict[str, int]) -> tuple[PlanOptions, selfcheck.Case]:
    """A plan and a small case that run the same code as a call with this key; see plan_key.h."""
    algorithm, hidden = _cuda.algorithms[key["algorithm"]], key["hidden"]
    if algorithm == "per_step" and hidden > selfcheck.MOST_LIVE_UNITS:
        hidden = selfcheck.MOST_LIVE_UNITS - -hidden % 8  # only its alignment matters
    parts = selfcheck.PLAIN - {"aspect"} | {name for name in selfcheck.OF_A_CALL if key[name]}
    parts |= selfcheck.REGULARISED if key["extended"] else set()
    case = selfcheck.Case(hidden, key["directions"], parts=parts)
    options = PlanOptions()._replace(**{n: key[n] for n in PlanOptions._fields if n in key})  # type: ignore[arg-type]
    if not (key["slots"] or key["turns"]):
        return options, case
    # Five groups of 16 in each direction, for few teams: so they hold several, or take turns.
    options = options._replace(most_teams=1 + case.directions, most_slots=2 * key["turns"])
    return options, case._replace(batch=70)


class CudaKernel(GpuKernel):
    name = "cuda"

    def __init__(
        self, *algorithms: str, checks: bool = True, tf32: bool | None = None, **options: Any
    ) -> None:
        """Each pass takes the fastest of `algorithms` that suits it: by default, of them all."""
        super().__init__(checks, tf32)
        pinned = os.environ.get(_PIN_VARIABLE)
        self._allowed = algorithms or ((pinned,) if pinned else ())
        self._options = PlanOptions(**options)
        self._checked_plans: dict[Mode, Any] = {}

    @property
    def algorithms(self) -> tuple[str, ...]:
        """csrc/cuda/plan.h has the list of them all, of which the last takes any call."""
        return self._allowed or _cuda.algorithms

    def why_unavailable(self, device: torch.device, dtype: torch.dtype) -> str | None:
        if _import_error:
            return _import_error
        if device.type != _cuda.device_type:
            return f"it needs CUDA tensors, got {device}"
        if torch.version.hip:
            return "it needs an NVIDIA GPU"
        if self.algorithms[0] not in _cuda.algorithms:
            raise ValueError(
                f"{_PIN_VARIABLE} is {self.algorithms[0]!r}, expected one of {_cuda.algorithms}"
            )
        try:
            architecture = _on(device, _cuda.architecture, device.index or 0)
        except RuntimeError as error:
            if selfcheck.is_from_outside(error):  # loading the kernels takes memory too
                raise
            return f"{error} (built with {_cuda.built_for}){_ADVICE}"
        if dtype == torch.bfloat16 and architecture < 80:
            return f"bfloat16 needs sm_80 or later, and the code for {device} is sm_{architecture}"
        try:
            _torch()
        except RuntimeError as error:
            return f"torch's cuBLAS was not found: {error}"
        if not self.variants(device, dtype):
            return f"the pinned {self.algorithms[0]!r} algorithm has no {dtype} kernel on {device}"
        return None

    def describe(self) -> str:
        return "not built" if _import_error else f"built with {_cuda.built_for}"

    def variants(self, device: torch.device, dtype: torch.dtype) -> dict[str, Kernel]:
        usable = _on(device, _cuda.kernels, device.index or 0, dtype, self.uses_tf32())
        return {
            name if layout < 0 else f"{name} {layout}": CudaKernel(
                name, checks=False, layout=layout
            )
            for name, layout in usable
            if name in self.algorithms
        }

    def empty_reserve(self, padded: Call) -> Tensor:
        *tokens, slots, width = reserve_shape(padded, keeps_h=True)
        if padded.dtype.itemsize > 2:
            return padded.x.new_empty((*tokens, slots, width))
        return padded.x.new_empty((*tokens, slots + 1, width), dtype=torch.int16)  # c takes two

    def planned(
        self, mode: Mode, batch: int, hidden: int, directions: int, is_ragged: bool
    ) -> str | None:
        """The algorithm that a plain LSTM would try first."""
        device, dtype, tf32 = mode
        call = device.index or 0, dtype, tf32, batch, hidden, directions, is_ragged
        name: str | None = _on(device, _cuda.planned, self._plans(mode), *call)
        return name

    def algorithms_run(self) -> set[str]:
        """Those that have served a call since this was last asked."""
        return {name for plans in self._checked_plans.values() for name in plans.algorithms_run()}

    def forward(self, call: Call, reserves: bool) -> Results:
        return Results(*self._run("forward", call, reserves))

    def backward(
        self, call: Call, reserve: Tensor, grads: OutputGradients, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        gradients: list[Tensor | None] = self._run("backward", call, reserve, grads, wanted)
        return gradients

    def _run(self, name: str, call: Call, *rest: object) -> Any:
        if _import_error:  # an exported program names its backend, and nothing has asked
            raise RuntimeError(f"backend='cuda' cannot run: {_import_error}")
        device, _, tf32 = mode = self._mode(call)
        plans = self._plans(mode)
        arguments = _torch(), plans, tf32, self.checks, call, *rest
        while type(results := _on(device, getattr(_cuda, name), *arguments)) is _cuda.PlanKey:
            # Nothing was queued, because the plan that the call would take has not been checked.
            plans.record(results, self._passes(mode, results.fields()))
        return results

    def _plans(self, mode: Mode) -> Any:
        if (plans := self._checked_plans.get(mode)) is None:
            plans = self._checked_plans[mode] = _cuda.CheckedPlans(self.algorithms, *self._options)
        return plans

    def _passes(self, mode: Mode, key: dict[str, int]) -> bool:
        """Raises if the last algorithm does not, since nothing stands behind it."""
        algorithm, (options, case) = _cuda.algorithms[key["algorithm"]], _trial_of(key)
        pinned = CudaKernel(algorithm, checks=False, tf32=mode[2], **options._asdict())
        if fault := self._fault(mode, algorithm, (algorithm, options), pinned, case):
            if algorithm == self.algorithms[-1]:
                raise self._fail(mode, fault)
            warn_once(f"AALSTM's 'cuda' backend will be slower: {fault}")
        return not fault
