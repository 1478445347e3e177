"""The kernels as torch operators, which is what compilers, tracers and modes see.

`aalstm::layer` is the differentiable one; _tracing.py builds its derivative from the other two.
Exported programs name these operators, so a schema can only grow defaults. A plain eager call goes
straight to its kernel: the dispatcher costs more than a small layer does.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _internals
from ._call import (
    Call,
    DeviceLengths,
    Extras,
    Inputs,
    OutputGradients,
    Outputs,
    Packing,
    input_count,
    name_inputs,
)
from ._padding import Padded
from ._version import __version__
from .backends import KERNELS
from .backends.contract import Results, empty_gradients, empty_outputs, lengths_of, sizes

library = torch.library.Library("aalstm", "DEF")
_ARGUMENTS = "Tensor?[] inputs, Tensor? lengths, str backend"
EXTRAS = (
    "Tensor? input_index=None, Tensor? h_scale=None, Tensor? zoneout_seeds=None, float zoneout=0., "
    "bool return_cells=False"
)
_RESULTS = "Tensor y, Tensor h_n, Tensor c_n"
# Nothing reads `release`. torch.compile's caches on disk are keyed by the graph, and hold the
# reserve's shape and what backward is given, so a graph must say which release it was made for.
_LAST = f'{EXTRAS}, *, str release=""'
library.define(f"layer({_ARGUMENTS}, {_LAST}) -> ({_RESULTS})")
library.define(f"layer_forward({_ARGUMENTS}, {_LAST}) -> ({_RESULTS}, Tensor reserve)")
library.define(  # Nothing reads y either.
    f"layer_backward({_ARGUMENTS}, Tensor? y, Tensor reserve, Tensor?[] grad_outputs, "
    f"bool[] wanted, {EXTRAS}) -> Tensor[]"
)

# By the number of inputs.
_DIRECTIONS = {
    input_count(count, projects): count for count in (1, 2) for projects in (False, True)
}


def as_arguments(backend: str, padded: Call) -> tuple[Any, ...]:
    """Those that every operator starts with. Only through c0 can they give c_n its own dtype."""
    if padded.c0 is None and padded.c_dtype != padded.dtype:
        directions, _, batch, hidden = sizes(padded)
        zeros = padded.x.new_zeros(directions, batch, hidden, dtype=padded.c_dtype)
        x, aspect, h0, _, *weights = padded.inputs()
        return [x, aspect, h0, zeros, *weights], lengths_of(padded), backend
    return padded.inputs(), lengths_of(padded), backend


def as_call(inputs: Inputs, lengths: Tensor | None, extras: Sequence[Any]) -> Call:
    """The inverse. The dispatcher leaves out the last arguments if they are the defaults."""
    if len(inputs) not in _DIRECTIONS or inputs[0] is None:
        raise ValueError(f"got {len(inputs)} inputs, expected x and those of 1 or 2 directions")
    x, _, _, c0, *_ = named = name_inputs(inputs, _DIRECTIONS[len(inputs)])
    c_dtype = (x if c0 is None or x.itemsize > 2 else c0).dtype
    on_device = None if lengths is None else DeviceLengths(lengths)
    return Call(*named, x.dtype, c_dtype, on_device, False, Extras(*extras) if extras else None)


def layer(backend: str, padded: Call) -> Outputs:
    y, h_n, c_n = torch.ops.aalstm.layer.default(
        *as_arguments(backend, padded), *padded.extras or (), release=__version__
    )
    return y, h_n, c_n


def forward(backend: str, padded: Call) -> Results:
    arguments = *as_arguments(backend, padded), *(padded.extras or ())
    return Results(*torch.ops.aalstm.layer_forward.default(*arguments, release=__version__))


def backward(
    backend: str,
    call: Call,
    reserve: Any,
    grads: OutputGradients,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """Of any call, since a forward pass that nothing was watching need not have been padded."""
    padded = Padded(call)
    if isinstance(call.lengths, Packing):  # whose reserve has no room for the padding
        reserve = forward(backend, padded.call).reserve
    grads = [None if grads[0] is None else padded.pad(grads[0]), *grads[1:]]
    arguments = *as_arguments(backend, padded.call), None, reserve, grads, wanted
    found = iter(torch.ops.aalstm.layer_backward.default(*arguments, *call.extras or ()))
    dx, *others = [next(found) if want else None for want in wanted]
    return [None if dx is None else padded.unpad(dx), *others]  # autograd restores their dtypes


def _layer(inputs: Inputs, lengths: Tensor | None, backend: str, *extras: Any, **_: str) -> Any:
    return KERNELS[backend].forward(as_call(inputs, lengths, extras), False).outputs()


def _layer_forward(
    inputs: Inputs, lengths: Tensor | None, backend: str, *extras: Any, **_: str
) -> Any:
    results = KERNELS[backend].forward(as_call(inputs, lengths, extras), True)
    return *results.outputs(), results.reserve


def _layer_backward(
    inputs: Inputs,
    lengths: Tensor | None,
    backend: str,
    y: Tensor | None,
    reserve: Tensor,
    grads: OutputGradients,
    wanted: Sequence[bool],
    *extras: Any,
) -> Any:
    call, grads = as_call(inputs, lengths, extras), _internals.without_lazy_zeros(grads)
    return [g for g in KERNELS[backend].backward(call, reserve, grads, wanted) if g is not None]


def _fake_layer(
    inputs: Inputs, lengths: Tensor | None, backend: str, *extras: Any, **_: str
) -> Any:
    return empty_outputs(as_call(inputs, lengths, extras))


def _fake_layer_forward(
    inputs: Inputs, lengths: Tensor | None, backend: str, *extras: Any, **_: str
) -> Any:
    call = as_call(inputs, lengths, extras)
    return *empty_outputs(call), KERNELS[backend].empty_reserve(call)


def _fake_layer_backward(
    inputs: Inputs,
    lengths: Tensor | None,
    backend: str,
    y: Tensor | None,
    reserve: Tensor,
    grads: OutputGradients,
    wanted: Sequence[bool],
    *extras: Any,
) -> Any:
    return [g for g in empty_gradients(as_call(inputs, lengths, ()), wanted) if g is not None]


for _name, _real, _fake in (
    ("layer", _layer, _fake_layer),
    ("layer_forward", _layer_forward, _fake_layer_forward),
    ("layer_backward", _layer_backward, _fake_layer_backward),
):
    library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"aalstm::{_name}", _fake, lib=library)
