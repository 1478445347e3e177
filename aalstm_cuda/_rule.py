"""Which LSTMs and GRUs are left to torch, because its own code is as fast or faster.

The verdict is a pure function of the call and the device. The rows for a GPU come from the timings
in bench/h100, over which tests/switch/test_rule.py replays them.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from . import backends
from .backends import cpu

# Of a call on a CPU. With fewer, converting the weights is most of our time.
FEW_TOKENS = 32
_CUDNN_SMALL = 192  # the largest H of its small persistent kernel; see torch's get_algo


class Problem(NamedTuple):
    """All that the rule knows of a call."""

    device: torch.device
    dtype: torch.dtype  # of the products
    tf32: bool
    autocasts: bool
    hidden: int
    batch: int
    directions: int
    is_cell: bool
    is_packed: bool
    projects: bool
    has_few_tokens: bool
    is_gru: bool = False

    @property
    def on_tensor_cores(self) -> bool:
        return self.dtype.itemsize == 2 or self.tf32

    @property
    def slows_cudnn(self) -> bool:
        """We pad rows to 16 bytes, which cuBLAS needs for its fast kernels, and cuDNN does not."""
        return self.on_tensor_cores and self.hidden * self.dtype.itemsize % 16 != 0

    @property
    def converts_weights(self) -> bool:
        """Where torch does not: autocast keeps its copies, though oneDNN has to reorder them."""
        if self.autocasts:
            return self.is_cell or self.is_packed or self.projects or self.is_gru
        return cpu.upcasts(self.dtype)

    @property
    def is_per_step(self) -> bool:
        kernel: Any = backends.KERNELS["cuda"]
        sizes = self.batch, self.hidden, self.directions
        mode = self.device, self.dtype, self.tf32
        return kernel.planned(mode, *sizes, self.is_packed) in ("per_step", None)


# For each type of device: when torch keeps a call, and why.
_ROWS: dict[str, list[tuple[Callable[[Problem], bool], str]]] = {
    "cuda": [
        (lambda p: p.is_cell, "torch queues a single step in less time than we do"),
        (lambda p: p.projects, "cuDNN saves arithmetic with a proj_size, and we do not"),
        (
            lambda p: (
                p.dtype == torch.float32
                and not (p.tf32 or p.is_packed)
                and p.hidden <= _CUDNN_SMALL
            ),
            "cuDNN has a fast kernel for small layers without TF32, and we have none",
        ),
        (
            lambda p: (
                p.dtype.itemsize == 2 and p.hidden >= 768 and p.batch >= 8 and not p.slows_cudnn
            ),
            "cuDNN is faster in 16 bits from a hidden size of 768",
        ),
        (
            lambda p: p.batch * p.directions * p.hidden**2 > 50e6 and not p.slows_cudnn,
            "a step this large fills the card, so that cuDNN's launches cost it nothing",
        ),
        (
            lambda p: not p.slows_cudnn and p.is_per_step,
            "we would make launches for every step, as cuDNN does",
        ),
    ],
    "cpu": [
        (
            lambda p: p.dtype == torch.bfloat16 and cpu.has_amx(),
            "torch has kernels for this processor's AMX unit, and we have none",
        ),
        (
            lambda p: p.converts_weights and (p.is_cell or p.has_few_tokens),
            "we would convert the weights for only a few tokens",
        ),
    ],
}


@lru_cache(maxsize=4096)
def why_torch_is_faster(problem: Problem) -> str | None:
    if reason := backends.why_no_native_kernel(problem.device, problem.dtype):
        return reason
    return next((why for holds, why in _ROWS[problem.device.type] if holds(problem)), None)
