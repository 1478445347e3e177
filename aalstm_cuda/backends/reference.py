"""The Aspect-Aware LSTM in plain PyTorch, to be read beside equations 1-9 of Xing and Tsang.

It runs on any device, and autograd differentiates it to any order. Every kernel is tested against
it, so it is written to be plainly right, not fast.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, sigmoid, tanh
from torch.nn.functional import linear, pad

from .._call import NO_EXTRAS, Call, Outputs, Weights, state_dtype
from .contract import lengths_of


def known_terms(x: Tensor, aspect: Tensor | None, w: Weights) -> tuple[Tensor, Tensor | None]:
    """What the gates get from x (..., I), and the aspect's gates from the aspect (B, H)."""
    biases = [bias for bias in (w.bias_ih, w.bias_hh) if bias is not None]
    from_x = linear(x, w.weight_ih, sum(biases[1:], biases[0]) if biases else None)
    if aspect is None:
        return from_x, None
    assert w.weight_aa is not None
    return from_x, linear(aspect, w.weight_aa, w.bias_a)


def step(
    from_x: Tensor,
    from_aspect: Tensor | None,
    h: Tensor,
    c: Tensor,
    aspect: Tensor | None,
    w: Weights,
) -> tuple[Tensor, Tensor]:
    """One token, given its `known_terms`. h, c and the aspect are (B, H)."""
    # Under autocast a float32 c takes the gates with it: bfloat16 has no forget gate between 0.996
    # and 1.
    z_i, z_f, z_g, z_o = linear(h, w.weight_hh, from_x).to(c.dtype).chunk(4, dim=-1)
    if aspect is not None:
        assert from_aspect is not None
        assert w.weight_ha is not None
        a = sigmoid(linear(h, w.weight_ha, from_aspect))  # (1, 3, 7)
        a_i, a_f, a_o = a.chunk(3, dim=-1)
        z_i, z_f, z_o = z_i + a_i * aspect, z_f + a_f * aspect, z_o + a_o * aspect
    i, f, g, o = sigmoid(z_i), sigmoid(z_f), tanh(z_g), sigmoid(z_o)  # (2, 4, 5, 8)
    c = f * c + i * g  # (6)
    return o * tanh(c), c  # (9)


def gru_step(from_x: Tensor, h: Tensor, c: Tensor, w: Weights) -> tuple[Tensor, Tensor]:
    """As torch defines it. `c` is h again, as the kernels keep it, and `from_x` has bias_ih."""
    x_r, x_z, x_n = from_x.chunk(3, dim=-1)
    h_r, h_z, h_n = linear(h, w.weight_hh, w.bias_hh).chunk(3, dim=-1)
    r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
    h = (1 - z) * tanh(x_n + r * h_n) + z * c
    return h, h


def cell(call: Call) -> Outputs:
    """A call that `is_one_step`."""
    rounded = call.map_inputs(lambda tensor: tensor.to(call.dtype))
    x, aspect, h, _, (w,), *_ = rounded
    shape = x.shape[0], w.weight_hh.shape[1]
    h = x.new_zeros(shape) if h is None else h
    c = x.new_zeros(shape, dtype=call.c_dtype) if call.c0 is None else call.c0
    h, c = step(*known_terms(x, aspect, w), h, c, aspect, w)
    return (h := h.to(call.dtype)), h, c


State = tuple[Tensor, Tensor]
Tokens = tuple[Tensor, ...]  # of one step, or stacked: x's terms, liveness, and zoneout's masks
Stepped = tuple[State, Tensor]  # the new state, and the output
Advance = Callable[[State, Tokens], Stepped]
Loop = Callable[[Advance, State, Tokens], Stepped]


def python_loop(advance: Advance, state: State, steps: Tokens) -> Stepped:
    """Feeds `advance` each row of `steps` in turn, and stacks its outputs."""
    outputs = []
    for token in zip(*(each.unbind() for each in steps), strict=True):
        state, output = advance(state, token)
        outputs.append(output)
    if outputs:
        return state, torch.stack(outputs)
    # This step only shows the outputs' shape.
    _, output = advance(state, tuple(each.sum(0, dtype=each.dtype) for each in steps))
    return state, output.expand(0, *output.shape)


def draw_kept(seeds: Tensor, step: Tensor, probability: float) -> State:
    """Whether each unit of h, and of c, keeps its old value. csrc/cell.h has its twin."""
    word = (seeds.long() + step * 0x9E3779B9) & 0xFFFFFFFF  # SplitMix32
    word = ((word ^ (word >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    word = ((word ^ (word >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    word = word ^ (word >> 15)
    return (word & 0xFFFF) < probability * 0x10000, (word >> 16) < probability * 0x10000


def layer(padded: Call, loop: Loop = python_loop) -> Outputs:
    dtype, extras, live = padded.dtype, padded.extras or NO_EXTRAS, None
    call = padded.map_inputs(lambda tensor: tensor.to(state_dtype(dtype)))
    x = call.x if extras.input_index is None else call.x[:, extras.input_index]
    if (lengths := lengths_of(call)) is not None:
        live = torch.arange(x.shape[0], device=lengths.device).view(-1, 1, 1) < lengths.unsqueeze(1)
    results = [_direction(call, x, live, direction, loop) for direction in range(len(call.weights))]
    y, h_n, c_n = zip(*results, strict=True)
    if extras.return_cells:
        h_size = h_n[0].shape[1]
        states = torch.cat([each[..., :h_size] for each in y], dim=2)
        cells = torch.cat([each[..., h_size:] for each in y], dim=2)
        output = torch.stack([pad(states, (0, cells.shape[2] - states.shape[2])), cells])
    else:
        output = torch.cat(y, dim=2)
    return output.to(dtype), torch.stack(h_n).to(dtype), torch.stack(c_n).to(call.c_dtype)


def _direction(call: Call, x: Tensor, live: Tensor | None, direction: int, loop: Loop) -> Outputs:
    """`live` is (T, B, 1), or None if all are. A sequence keeps its state where it is not live."""
    weights, aspect = call.weights[direction], call.aspect
    _, h_scale, seeds, zoneout, return_cells = call.extras or NO_EXTRAS
    (steps, batch, _), (gate_rows, h_size) = x.shape, weights.weight_hh.shape
    is_ragged = live is not None
    if live is None:
        live = x.new_ones((steps, batch, 1), dtype=torch.bool)

    def where(is_live: Tensor, value: Tensor, otherwise: Any = 0) -> Tensor:
        return torch.where(is_live, value, otherwise) if is_ragged else value

    # Masking the arguments too keeps a NaN in the padding out of the gradients.
    aspect = None if aspect is None else where(live.sum(0) > 0, aspect)
    is_gru = call.is_gru()
    of_x = weights._replace(bias_hh=None) if is_gru else weights
    from_x, from_aspect = known_terms(where(live, x), aspect, of_x)

    def advance(state: State, token: Tokens) -> Stepped:
        (h, c), (from_x_t, live_t, *drawn) = state, token
        seen = where(live_t, h if h_scale is None else h * h_scale[direction])
        if is_gru:
            h_t, c_t = gru_step(from_x_t, seen, where(live_t, c), weights)
        else:
            h_t, c_t = step(from_x_t, from_aspect, seen, where(live_t, c), aspect, weights)
        if call.weight_hr:
            h_t = linear(h_t, call.weight_hr[direction])
        if zoneout > 0:
            kept_h, kept_c = (drawn[0][:, :h_size], drawn[1]) if drawn else (zoneout, zoneout)
            h_t, c_t = kept_h * h + (1 - kept_h) * h_t, kept_c * c + (1 - kept_c) * c_t
        # A copy, since torch's scan refuses results that share memory.
        output = torch.cat([h_t, c_t], dim=1) if return_cells else h_t.clone()
        return (where(live_t, h_t, h), where(live_t, c_t, c)), where(live_t, output)

    def in_order(tensor: Tensor) -> Tensor:
        return tensor.flip(0) if direction else tensor

    tokens: Tokens = (in_order(from_x), in_order(live))
    if seeds is not None:
        own_step = tokens[1].cumsum(0) - 1
        tokens += tuple(mask.to(x.dtype) for mask in draw_kept(seeds[direction], own_step, zoneout))
    h0 = x.new_zeros(batch, h_size) if call.h0 is None else call.h0[direction]
    c0 = (
        x.new_zeros(batch, gate_rows // (3 if is_gru else 4))
        if call.c0 is None
        else call.c0[direction]
    )
    (h_n, c_n), y = loop(advance, (h0, c0), tokens)
    return in_order(y), h_n, c_n
