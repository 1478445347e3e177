"""The backends, and the choice between them."""

import torch

from .. import _internals
from .._call import DTYPES
from .contract import Kernel, type_of
from .cpu import CpuKernel
from .cuda import CudaKernel
from .gpu import warn_once
from .triton import TritonKernel

KERNELS: dict[str, Kernel] = {"cuda": CudaKernel(), "triton": TritonKernel(), "cpu": CpuKernel()}
NAMES = ("auto", *KERNELS, "reference")

# What "auto" tries on each type of device, in order, before the reference.
_PREFERENCE = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}
_META = torch.device("meta")


def available_backends() -> list[str]:
    """The backends that can run on the CPU or the current GPU, fastest first.

    Example:
        >>> available_backends()[-1]
        'reference'
    """
    devices = [torch.device("cpu")]
    if torch.cuda.is_available():  # only the current one: asking the others would occupy them
        devices.append(torch.device("cuda", torch.cuda.current_device()))
    usable = [
        name
        for name, kernel in KERNELS.items()
        if any(
            kernel.why_unusable(device, torch.float32, probes=True) is None for device in devices
        )
    ]
    return [*usable, "reference"]


def choose(requested: str, device: torch.device, dtype: torch.dtype, probes: bool = False) -> str:
    """The backend that runs a call. A named one is returned or refused, never replaced.

    A compiled graph cannot change its backend when a check fails, so a compiler `probes`.
    """
    if requested == "reference":
        return requested
    if requested != "auto":
        if device != _META and (reason := KERNELS[requested].why_unusable(device, dtype, probes)):
            raise RuntimeError(f"backend={requested!r} cannot run: {reason}")
        return requested

    preference = _PREFERENCE.get(type_of(device), ())
    if not preference and device != _META:
        return warn_of_reference(f"{device.type} tensors")

    chosen, passed_over = "reference", []
    for name in preference:
        if (reason := KERNELS[name].why_unusable(device, dtype, probes)) is None:
            chosen = name
            break
        passed_over.append(f"{name!r} cannot run: {reason}")
    if passed_over:
        warn_once(f"AALSTM uses the slower {chosen!r} backend: {'; '.join(passed_over)}")
    return chosen


def why_no_native_kernel(device: torch.device, dtype: torch.dtype) -> str | None:
    """None if the CPU kernel or the CUDA kernels can run there. Warns if one should and cannot."""
    if (kernel := KERNELS.get(type_of(device))) is None or dtype not in DTYPES:
        return f"we have no kernel for {dtype} on {device.type}"
    if reason := kernel.why_unusable(device, dtype, False):
        reason = f"our {device.type!r} backend cannot run: {reason}"
        warn_once(f"aalstm_cuda leaves LSTMs and GRUs to torch's own code, because {reason}")
    return reason


def lacks_projections(backend: str) -> bool:
    return backend != "reference" and not KERNELS[backend].takes_projections


def for_masked_projection(requested: str) -> str:
    """The backend that runs a layer whose projection is neither fused nor folded."""
    what = "proj_size with recurrent_dropout or zoneout, in training on a GPU"
    if requested != "auto":
        raise RuntimeError(f"backend={requested!r} cannot run {what}; use 'auto' or 'reference'")
    return warn_of_reference(what)


def warn_of_reference(what: str) -> str:
    warn_once(
        f"AALSTM has no kernel for {what}, and runs the 'reference' backend's plain PyTorch, which "
        "is several times slower; backend='reference' silences this"
    )
    return "reference"


_internals.mark_constant(choose)
_internals.mark_constant(lacks_projections)
_internals.mark_constant(for_masked_projection)
_internals.mark_constant(warn_of_reference)
