"""One layer's call, in one or both directions, with its tensors as the user laid them out.

T is the number of steps, B the batch size, I the input size, H the hidden size and D the number of
directions. Stacking, dropout and validation happen before a call is made.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


class Weights(NamedTuple):
    """One direction's parameters. The aspect's three are None in a plain LSTM.

    A GRU has 3H for 4H, and no aspect, projection or extras. Its c is h again, so c0 is h0.
    """

    weight_ih: Tensor  # (4H, I)
    weight_hh: Tensor  # (4H, H)
    bias_ih: Tensor | None  # (4H)
    bias_hh: Tensor | None  # (4H)
    weight_aa: Tensor | None  # (3H, H)
    weight_ha: Tensor | None  # (3H, H)
    bias_a: Tensor | None  # (3H)


class Extras(NamedTuple):
    """What a call may add to the plain layer. None of it has a gradient."""

    # (B) int64: which of x's S sequences each one reads. Readers of one have the same length.
    input_index: Tensor | None = None
    # (D, B, H), in the state's dtype: multiplies h on its way into the gates.
    h_scale: Tensor | None = None
    # (D, B, H) int32: with them, each unit of h and of c stays as it was with probability
    # `zoneout`, which is then a multiple of 2^-16. Without them, that share of each stays.
    zoneout_seeds: Tensor | None = None
    zoneout: float = 0.0
    # y and its gradient then have a first dimension of 2: h, then c. Zeros follow a projected h.
    return_cells: bool = False


NO_EXTRAS = Extras()


class HostLengths(NamedTuple):
    values: tuple[int, ...]  # each from 0 to T


class DeviceLengths(NamedTuple):
    """Lengths that Python cannot read without waiting for a GPU, or freezing them in a graph."""

    values: Tensor  # (B) int64
    is_checked: bool = True  # or else it is the caller's own tensor, which may hold anything


class Packing(NamedTuple):
    """The lengths of a PackedSequence, whose x and y have a row for each real token."""

    batch_sizes: tuple[int, ...]
    ranks: Tensor | None  # its unsorted_indices
    traced_sizes: Tensor | None = None  # for torch.jit.trace, which would freeze the ints


Lengths = HostLengths | DeviceLengths | Packing

# The differentiable tensors in a row, as `Function.apply` and the operators need them: x, the
# aspect, h0, c0, each direction's `Weights`, and then each direction's weight_hr.
Inputs = Sequence[Tensor | None]


class Call(NamedTuple):
    """Under autocast any tensor may be float32 and not `dtype`, and then so is its gradient."""

    x: Tensor  # (T, S, I), (S, T, I) or packed, where S is B unless there is an input_index
    aspect: Tensor | None  # (B, H); None makes the layer a plain LSTM
    h0: Tensor | None  # (D, B, H); None is zeros
    c0: Tensor | None  # likewise
    weights: tuple[Weights, ...]  # one for each direction
    # With a proj_size, each direction's (P, H) weights. P then stands for H wherever h has it.
    weight_hr: tuple[Tensor, ...]
    dtype: torch.dtype  # of the products, y and h_n
    c_dtype: torch.dtype  # of c0 and c_n: `dtype`, or float32
    lengths: Lengths | None = None  # None if every sequence has T steps
    batch_first: bool = False  # for both x and y
    extras: Extras | None = None
    is_one_step: bool = False  # a cell's call, whose tensors have no dimension of T or of D
    tf32_switch: str = "rnn"  # which of torch's: a cell follows "matmul", as torch's own does

    def is_gru(self) -> bool:
        rows, columns = self.weights[0].weight_hh.shape
        return bool(rows == 3 * columns)

    def inputs(self) -> list[Tensor | None]:
        inputs = [self.x, self.aspect, self.h0, self.c0]
        for weights in self.weights:
            inputs += list(weights)  # torch 2.11's Dynamo cannot add a NamedTuple to a list
        return [*inputs, *self.weight_hr]

    def constants(self) -> list[Tensor | None]:
        """The other tensors: that of the lengths, and the three of the extras."""
        lengths = self.lengths
        held = lengths.ranks if isinstance(lengths, Packing) else None
        held = lengths.values if isinstance(lengths, DeviceLengths) else held
        extras = self.extras or NO_EXTRAS
        return [held, extras.input_index, extras.h_scale, extras.zoneout_seeds]

    def with_tensors(self, inputs: Sequence[Any], constants: Sequence[Any] = ()) -> "Call":
        """The same call on other `inputs()`, and perhaps other `constants()`."""
        lengths, extras = self.lengths, self.extras
        if constants and isinstance(lengths, Packing):
            lengths = Packing(lengths.batch_sizes, constants[0])
        elif constants and isinstance(lengths, DeviceLengths):
            lengths = DeviceLengths(constants[0], lengths.is_checked)
        if constants and extras is not None:
            extras = Extras(
                constants[1], constants[2], constants[3], extras.zoneout, extras.return_cells
            )
        named = name_inputs(inputs, len(self.weights))
        return Call(
            *named,
            self.dtype,
            self.c_dtype,
            lengths,
            self.batch_first,
            extras,
            self.is_one_step,
            self.tf32_switch,
        )

    def without_tensors(self) -> "Call":
        """What `with_tensors` needs to make it again."""
        if self.extras is not None or isinstance(self.lengths, (DeviceLengths, Packing)):
            return self.with_tensors([None] * input_count(len(self.weights)), [None] * 4)
        return Call(*_NO_INPUTS[len(self.weights)], *self.settings())

    def settings(self) -> tuple[Any, Any, Any, Any, Any, Any, Any]:
        """The fields after the inputs. Under torch 2.6, Dynamo cannot slice a NamedTuple."""
        return (
            self.dtype,
            self.c_dtype,
            self.lengths,
            self.batch_first,
            self.extras,
            self.is_one_step,
            self.tf32_switch,
        )

    def map_inputs(self, function: Callable[[Tensor], Tensor]) -> "Call":
        return self.with_tensors(map_present(function, self.inputs()))


_SHARED, _PER_DIRECTION = Call._fields.index("weights"), len(Weights._fields)


def input_count(directions: int, projects: bool = False) -> int:
    return _SHARED + directions * (_PER_DIRECTION + projects)


_SECOND, _THIRD = input_count(1), input_count(2)  # where such a direction's weights would start


def name_inputs(inputs: Sequence[Any], directions: int) -> tuple[Any, Any, Any, Any, Any, Any]:
    """The first six fields of a `Call`."""
    x, aspect, h0, c0 = inputs[:_SHARED]
    forward = Weights(*inputs[_SHARED:_SECOND])
    if directions == 1:
        return x, aspect, h0, c0, (forward,), tuple(inputs[_SECOND:])
    return x, aspect, h0, c0, (forward, Weights(*inputs[_SECOND:_THIRD])), tuple(inputs[_THIRD:])


_NO_INPUTS = {count: name_inputs([None] * input_count(count), count) for count in (1, 2)}


def map_present(function: Callable[[Tensor], Tensor], tensors: Inputs) -> list[Any]:
    return [None if tensor is None else function(tensor) for tensor in tensors]


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of sums, and of the cell state inside a kernel."""
    return torch.float64 if dtype == torch.float64 else torch.float32


# y (laid out like x, with D * H columns and zeros past each end), h_n and c_n (D, B, H).
Outputs = tuple[Tensor, Tensor, Tensor]
OutputGradients = Sequence[Tensor | None]  # of those three; None is zeros
