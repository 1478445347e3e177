"""All of a layer but its recurrence, in torch operations.

The products that do not depend on h are a few large matrix products, which cuBLAS does best. The
kernels supply only the sequential part in between. G is the number of gates, 7 or 4.

Every product writes to `out=` or in place, which also keeps autocast from changing its dtype.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._call import NO_EXTRAS, Call, state_dtype
from ..contract import lengths_of, sizes


def known_terms(call: Call) -> tuple[Tensor, Tensor | None]:
    """What the gates get from x, (D, T, B, 4H), and the aspect's gates from it, (D, B, 3H)."""
    x, aspect, (directions, steps, batch, hidden) = call.x, call.aspect, sizes(call)
    from_x = x.new_empty((directions, steps, x.shape[1], 4 * hidden))
    from_aspect = None if aspect is None else x.new_empty((directions, batch, 3 * hidden))
    for d, w in enumerate(call.weights):
        _affine(x.flatten(0, 1), w.weight_ih, (w.bias_ih, w.bias_hh), from_x[d].flatten(0, 1))
        if aspect is not None and from_aspect is not None and w.weight_aa is not None:
            _affine(aspect, w.weight_aa, (w.bias_a,), from_aspect[d])
    index = _input_index(call)
    return from_x if index is None else from_x.index_select(2, index), from_aspect


class RecurrenceGradients(NamedTuple):
    """What the backward recurrence writes."""

    dz: Tensor  # (D, T, B, G * H): the gradient of each gate's affine part; 0 past an end
    h_prev: Tensor  # (D, T, B, H): the h that each token's gates saw; 0 past an end
    dz_sums: Tensor  # (D, B, G * H), in the state's dtype: dz summed over the steps
    d_aspect: Tensor | None  # (D, B, H), in the state's dtype: through the products a * A alone


def write_gradients(call: Call, results: RecurrenceGradients, grad_inputs: Call) -> None:
    """`grad_inputs` has each input's gradient in its place, or None where it is not wanted."""
    for write in (_recurrent_gradients, _input_gradients, _bias_gradients, _aspect_gradients):
        write(call, results, grad_inputs)


def _affine(x: Tensor, weight: Tensor, biases: Sequence[Tensor | None], out: Tensor) -> None:
    if present := [bias for bias in biases if bias is not None]:
        torch.addmm(sum(present[1:], present[0]), x, weight.T, out=out)
    else:
        torch.mm(x, weight.T, out=out)


def _input_index(call: Call) -> Tensor | None:
    index = (call.extras or NO_EXTRAS).input_index
    return None if index is None else index.clamp(0, max(0, call.x.shape[1] - 1))


def _recurrent_gradients(call: Call, results: RecurrenceGradients, grad_inputs: Call) -> None:
    hidden = results.h_prev.shape[2]
    for dz, h_prev, wanted in zip(results.dz, results.h_prev, grad_inputs.weights, strict=True):
        if wanted.weight_hh is not None:
            torch.mm(dz[:, : 4 * hidden].T, h_prev, out=wanted.weight_hh)
        if wanted.weight_ha is not None:
            torch.mm(dz[:, 4 * hidden :].T, h_prev, out=wanted.weight_ha)


def _input_gradients(call: Call, results: RecurrenceGradients, grad_inputs: Call) -> None:
    x, (directions, steps, batch, hidden) = call.x, sizes(call)
    dz, lengths = results.dz[:, :, : 4 * hidden], lengths_of(call)
    if (index := _input_index(call)) is not None:
        # Unlike index_add_, this sums in a fixed order on a GPU.
        terms = dz.unflatten(1, (steps, batch)).movedim(2, 0).to(state_dtype(x.dtype))
        sums = terms.new_zeros(x.shape[1], *terms.shape[1:])
        dz = sums.index_put_((index,), terms, accumulate=True).movedim(0, 2).to(x.dtype)
        dz = dz.reshape(directions, steps * x.shape[1], 4 * hidden)
        own = index.new_full((batch,), steps) if lengths is None else lengths
        lengths = index.new_zeros(x.shape[1]).scatter_(0, index, own)
    if lengths is not None and any(w.weight_ih is not None for w in grad_inputs.weights):
        # dz is zero past an end, but zero times a NaN in the padding would not be.
        padding = torch.arange(steps, device=x.device).view(-1, 1, 1) >= lengths.unsqueeze(1)
        x = x.masked_fill(padding, 0)
    for direction, wanted in enumerate(grad_inputs.weights):
        if wanted.weight_ih is not None:
            torch.mm(dz[direction].T, x.flatten(0, 1), out=wanted.weight_ih)
        if grad_inputs.x is not None:  # beta=0 ignores what is there, NaN included
            weight_ih = call.weights[direction].weight_ih
            grad_inputs.x.flatten(0, 1).addmm_(dz[direction], weight_ih, beta=direction)


def _bias_gradients(call: Call, results: RecurrenceGradients, grad_inputs: Call) -> None:
    lstm_rows = 4 * results.h_prev.shape[2]
    for direction, wanted in enumerate(grad_inputs.weights):
        targets = [(wanted.bias_ih, 0), (wanted.bias_hh, 0), (wanted.bias_a, lstm_rows)]
        if present := [(bias, first) for bias, first in targets if bias is not None]:
            total = results.dz_sums[direction].sum(0)
            for bias, first in present:
                bias.copy_(total[first : first + len(bias)])


def _aspect_gradients(call: Call, results: RecurrenceGradients, grad_inputs: Call) -> None:
    """weight_aa A entered every step alike, so its gradient is dz summed over the steps."""
    aspect = call.aspect
    if aspect is None or results.d_aspect is None:
        return
    dz_sums = results.dz_sums[:, :, 4 * aspect.shape[1] :].to(aspect.dtype)
    if grad_inputs.aspect is not None:
        grad_inputs.aspect.copy_(sum(results.d_aspect[1:], results.d_aspect[0]))
    for direction, wanted in enumerate(grad_inputs.weights):
        weight_aa = call.weights[direction].weight_aa
        if wanted.weight_aa is not None:
            torch.mm(dz_sums[direction].T, aspect, out=wanted.weight_aa)
        if grad_inputs.aspect is not None and weight_aa is not None:
            grad_inputs.aspect.addmm_(dz_sums[direction], weight_aa)
