"""What a fused backend does with a `Call`, and the shapes of a padded call's results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from .._call import NO_EXTRAS, Call, DeviceLengths, OutputGradients, Outputs, state_dtype


class Results(NamedTuple):
    """Of a forward pass."""

    y: Tensor
    h_n: Tensor
    c_n: Tensor
    reserve: Tensor | None  # what backward needs besides the call
    # If the call's had not been checked, a copy that has, since the caller may refill theirs.
    lengths: Tensor | None = None

    def outputs(self) -> Outputs:
        return self.y, self.h_n, self.c_n


# device.type formats a new string each time, and every call asks several times.
type_of: Callable[[torch.device], str] = cache(attrgetter("type"))


class Kernel(ABC):
    """Every tensor is on one device, and may have any strides. No argument is written.

    What x or the gradient of y holds past an end changes no result, nor does a sequence of x that
    nothing reads.
    """

    needs_padding = False  # it takes only the calls that `Padded` makes
    takes_projections = False  # for other kernels, they are folded into the recurrent weights

    def uses_tf32(self) -> bool:
        """Whether torch's present settings let any product of float32 tensors be TF32."""
        return False

    @abstractmethod
    def why_unavailable(self, device: torch.device, dtype: torch.dtype) -> str | None:
        """Why this backend cannot run there, or None if it can."""

    def why_unusable(self, device: torch.device, dtype: torch.dtype, probes: bool) -> str | None:
        """That, or a check that the backend has failed. With `probes`, one is made now."""
        return self.why_unavailable(device, dtype)

    def empty_reserve(self, padded: Call) -> Tensor:
        """Like the one that `forward` returns."""
        return padded.x.new_empty(reserve_shape(padded), dtype=state_dtype(padded.dtype))

    @abstractmethod
    def describe(self) -> str:
        """What was built or found, in a few words."""

    @abstractmethod
    def forward(self, call: Call, reserves: bool) -> Results:
        """There is a reserve only if backward is to follow."""

    @abstractmethod
    def backward(
        self, call: Call, reserve: Tensor, grads: OutputGradients, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradient of each of `call.inputs()`, or None where it is not wanted.

        It is not given the outputs. Their owner may have edited them in place, and under a hook on
        saved tensors torch would not notice.
        """


def lengths_of(padded: Call) -> Tensor | None:
    assert padded.lengths is None or isinstance(padded.lengths, DeviceLengths)
    return None if padded.lengths is None else padded.lengths.values


def sizes(padded: Call) -> tuple[int, int, int, int]:
    """D, T, B and H."""
    steps, batch, _ = padded.x.shape
    if padded.extras is not None and padded.extras.input_index is not None:
        batch = padded.extras.input_index.shape[0]
    reads_h = padded.weight_hr[0] if padded.weight_hr else padded.weights[0].weight_hh
    return len(padded.weights), steps, batch, reads_h.shape[1]


def output_shape(padded: Call) -> tuple[int, ...]:
    directions, steps, batch, hidden = sizes(padded)
    if padded.extras is not None and padded.extras.return_cells:
        return 2, steps, batch, directions * hidden
    return steps, batch, directions * padded.weights[0].weight_hh.shape[1]


def empty_outputs(padded: Call) -> Outputs:
    directions, _, batch, hidden = sizes(padded)
    h_n = padded.x.new_empty((directions, batch, padded.weights[0].weight_hh.shape[1]))
    c_n = h_n.new_empty((directions, batch, hidden), dtype=padded.c_dtype)
    return h_n.new_empty(output_shape(padded)), h_n, c_n


def reserve_shape(padded: Call, keeps_h: bool = False) -> tuple[int, ...]:
    """Room for each token's activated gates and cell state; see csrc/shape.h.

    There is room for h too, if the kernel `keeps_h` or if h is not simply o * tanh(c).
    """
    (directions, steps, batch, hidden), extras = sizes(padded), padded.extras or NO_EXTRAS
    has_h = keeps_h or bool(padded.weight_hr) or extras.h_scale is not None or extras.zoneout > 0
    slots = (5 if padded.aspect is None else 8) + (1 if has_h else 0)
    return directions, steps * batch, slots, (hidden + 15) // 16 * 16


def empty_gradients(call: Call, wanted: Sequence[bool]) -> list[Tensor | None]:
    return [
        tensor.new_empty(tensor.shape) if want and tensor is not None else None
        for tensor, want in zip(call.inputs(), wanted, strict=True)
    ]
