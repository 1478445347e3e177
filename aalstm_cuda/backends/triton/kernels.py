"""The recurrence in Triton; csrc/cell.h has the same maths.

Program (group, part, direction) takes ROWS sequences through `step_count` steps from `first_step`,
for `tiles` times UNITS of their hidden units. State passes from step to step through global memory,
in two buffers used by turns. So the parts of a group must meet after each step: at a barrier if
they have a `counter`, and otherwise at the end of a launch of one step. Step -1 takes in the
initial state, or hands out its gradient.

The loops over steps and units are `while` loops, which Triton does not pipeline: no load can move
ahead of the barrier that ends a step.
"""

import triton
import triton.language as tl

from .device_functions import (
    _dot,
    _end_step,
    _kept,
    _load,
    _product,
    _sequences,
    _store,
    _sum_of_parts,
    _tanh,
    _token,
)

# What varies from call to call, and so must not select a compiled variant: sizes, and the alignment
# of tensors that may be slices of the caller's.
_recurrence = triton.jit(
    do_not_specialize=["steps", "batch", "tiles", "step_count", "first_step"],
    do_not_specialize_on_alignment=[
        "lengths",
        "aspect",
        "h0",
        "c0",
        "grad_y",
        "grad_h_n",
        "grad_c_n",
        "cells",
        "grad_cells",
    ],
)


@triton.jit
def _hand_on(h, c, true_h, h_scale, h_n, c_n, after, state, cell, h_value, c_value, is_last):
    """Leaves a state for the next step, or for the caller."""
    if is_last:
        _store(h_n + state, h_value, cell)
        _store(c_n + state, c_value, cell)
    tl.store(c + after + state, c_value, cell)
    if true_h is not None:
        tl.store(true_h + after + state, h_value, cell)
    if h_scale is not None:
        h_value *= _load(h_scale, state, cell, h_value.dtype)
    _store(h + after + state, h_value, cell)


@_recurrence
def forward(
    weights,  # (D, GATES * H, H): weight_hh, then weight_ha
    lengths,  # (B), or None
    aspect,  # (B, H), or None
    h0,  # (D, B, H), or None
    c0,  # likewise
    from_x,  # (D, T, B, 4H)
    from_aspect,  # (D, B, 3H), or None
    h,  # (2, D, B, H): step s reads half s % 2, and writes the other
    c,  # likewise, in the state's dtype
    y,  # (T, B, D * H)
    cells,  # likewise, or None
    h_n,
    c_n,
    reserve,  # (D, T, B, SAVED, H) by step, in the state's dtype; or None
    h_scale,  # (D, B, H), or None
    seeds,  # likewise
    zoneout,  # (1), or None if there is no regulariser
    true_h,  # with `zoneout`, like c; `h` then holds what the gates see of it
    counter,  # zeros, or None
    steps,
    batch,
    tiles,
    step_count,
    first_step,
    H: tl.constexpr,
    GATES: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    real: tl.constexpr = c.dtype.element_ty
    SAVED: tl.constexpr = GATES + (
        1 if zoneout is None else 2
    )  # c, and perhaps the h that was seen
    SLOTS: tl.constexpr = 8 if GATES == 7 else 4
    direction, directions = tl.program_id(2).to(tl.int64), tl.num_programs(2)
    sequence, exists, length = _sequences(lengths, steps, batch, ROWS)
    column, half = tl.arange(0, UNITS * SLOTS), directions * batch.to(tl.int64) * H
    first_state = (direction * batch + sequence) * H

    step = first_step
    while step < first_step + step_count:
        token = _token(direction, step, sequence, length, batch)
        now, after = (step & 1) * half, (~step & 1) * half
        tile = 0
        while tile < tiles:
            first_unit = (tl.program_id(1) * tiles + tile) * UNITS
            unit = (first_unit + tl.arange(0, UNITS))[None, :]
            cell, state = exists[:, None] & (unit < H), first_state[:, None] + unit
            if step < 0:
                h_next, c_next = _load(h0, state, cell, real), _load(c0, state, cell, real)
            else:
                # These are on their way during the product.
                live = cell & (step < length)[:, None]
                at = (direction * steps * batch + token)[:, None] * 4 * H + unit
                x_i, x_f = _load(from_x, at, live, real), _load(from_x, at + H, live, real)
                x_g, x_o = (
                    _load(from_x, at + 2 * H, live, real),
                    _load(from_x, at + 3 * H, live, real),
                )
                c_prev = _load(c, now + state, cell, real)

                # One product serves all the gates: its column (unit * SLOTS + gate) is one of them.
                gate, gate_unit = column % SLOTS, first_unit + column // SLOTS
                rows = weights + ((direction * GATES + gate) * H + gate_unit) * H
                z = tl.zeros((ROWS, UNITS * SLOTS), real)
                has_row = (gate < GATES) & (gate_unit < H)
                z = _product(h + now + first_state, exists, rows, has_row, z, H, WIDTH, PRECISION)
                if GATES == 7:
                    z, a = tl.split(tl.permute(tl.reshape(z, (ROWS, UNITS, 2, 4)), (0, 1, 3, 2)))
                z_even, z_odd = tl.split(tl.reshape(z, (ROWS, UNITS, 2, 2)))
                z_i, z_g = tl.split(z_even)
                z_f, z_o = tl.split(z_odd)
                z_i, z_f, z_g, z_o = z_i + x_i, z_f + x_f, z_g + x_g, z_o + x_o
                saved = ((direction * steps + step) * batch + sequence)[:, None] * SAVED * H + unit
                if GATES == 7:
                    a_even, a_odd = tl.split(tl.reshape(a, (ROWS, UNITS, 2, 2)))
                    a_i, a_o = tl.split(a_even)
                    a_f, _ = tl.split(a_odd)
                    at = (direction * batch + sequence)[:, None] * 3 * H + unit
                    a_i = tl.sigmoid(a_i + _load(from_aspect, at, live, real))
                    a_f = tl.sigmoid(a_f + _load(from_aspect, at + H, live, real))
                    a_o = tl.sigmoid(a_o + _load(from_aspect, at + 2 * H, live, real))
                    A = _load(aspect, sequence[:, None] * H + unit, live, real)
                    z_i, z_f, z_o = z_i + a_i * A, z_f + a_f * A, z_o + a_o * A
                    if reserve is not None:
                        tl.store(reserve + saved + 4 * H, a_i, live)
                        tl.store(reserve + saved + 5 * H, a_f, live)
                        tl.store(reserve + saved + 6 * H, a_o, live)

                i, f, g, o = tl.sigmoid(z_i), tl.sigmoid(z_f), _tanh(z_g), tl.sigmoid(z_o)
                c_next = f * c_prev + i * g
                h_next = o * _tanh(c_next)
                if zoneout is None:
                    h_prev = _load(h, now + state, cell, real)
                else:
                    kept_h, kept_c = _kept(seeds, zoneout, state, cell, step)
                    h_prev = _load(true_h, now + state, cell, real)
                    h_next = tl.where(kept_h == 0, h_next, kept_h * h_prev + (1 - kept_h) * h_next)
                    c_next = tl.where(kept_c == 0, c_next, kept_c * c_prev + (1 - kept_c) * c_next)
                at = (token * directions + direction)[:, None] * H + unit
                _store(y + at, tl.where(live, h_next, 0), cell)
                if cells is not None:
                    _store(cells + at, tl.where(live, c_next, 0), cell)
                if reserve is not None:
                    tl.store(reserve + saved, i, live)
                    tl.store(reserve + saved + H, f, live)
                    tl.store(reserve + saved + 2 * H, g, live)
                    tl.store(reserve + saved + 3 * H, o, live)
                    tl.store(reserve + saved + GATES * H, c_next, live)
                    if zoneout is not None:
                        read = _load(h, now + state, live, real)
                        tl.store(reserve + saved + (GATES + 1) * H, read, live)
                h_next, c_next = tl.where(live, h_next, h_prev), tl.where(live, c_next, c_prev)
            _hand_on(
                h,
                c,
                true_h,
                h_scale,
                h_n,
                c_n,
                after,
                state,
                cell,
                h_next,
                c_next,
                step == steps - 1,
            )
            tile += 1
        step += 1
        _end_step(counter, step - first_step)


@triton.jit
def _add_terms(
    dz, weights, terms, is_live, first_unit, has_terms, H, GATES, PRECISION, UNITS, WIDTH
):
    """Multiplies a tile's dz by its rows of the weights. `dz` and `terms` point to rows."""
    SLOTS: tl.constexpr = 8 if GATES == 7 else 4
    slot = tl.arange(0, SLOTS * UNITS)
    gate, unit = slot // UNITS, first_unit + slot % UNITS
    row, has_row = gate * H + unit, (gate < GATES) & (unit < H)
    a = tl.load(dz[:, None] + row[None, :], is_live[:, None] & has_row[None, :], 0)
    rows = weights + row[:, None].to(tl.int64) * H
    for first_column in range(0, H, WIDTH):
        column = (first_column + tl.arange(0, WIDTH))[None, :]
        b = tl.load(rows + column, has_row[:, None] & (column < H), 0)
        is_term = is_live[:, None] & (column < H)
        sums = tl.load(terms[:, None] + column, is_term & has_terms, 0)
        tl.store(terms[:, None] + column, _dot(a, b, sums, PRECISION), is_term)


@_recurrence
def backward(
    weights,
    lengths,
    aspect,
    h0,  # (D, B, H), or None
    c0,  # likewise
    reserve,
    grad_y,  # or None
    grad_cells,  # or None
    grad_h_n,  # or None
    grad_c_n,  # or None
    dc,  # (2, D, B, H), in the state's dtype: step s reads half (s + 1) % 2, and writes the other
    dh_terms,  # (2, parts, D, B, H), likewise: what reaches h through each part's gates
    dz,  # (D, T, B, GATES * H)
    h_prev,  # (D, T, B, H)
    d_aspect,  # (D, B, H), in the state's dtype; or None
    grad_h0,  # (D, B, H), or None
    grad_c0,  # likewise
    h_scale,
    seeds,
    zoneout,
    kept_dh,  # with `zoneout`, like dc: the part of dh that passes the gates by
    counter,
    steps,
    batch,
    tiles,
    step_count,
    first_step,  # and down from there
    H: tl.constexpr,
    GATES: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
):
    real: tl.constexpr = dc.dtype.element_ty
    SAVED: tl.constexpr = GATES + (1 if zoneout is None else 2)
    direction, directions = tl.program_id(2).to(tl.int64), tl.num_programs(2)
    sequence, exists, length = _sequences(lengths, steps, batch, ROWS)
    first_token, half = direction * steps * batch, directions * batch.to(tl.int64) * H
    first_state, parts = (direction * batch + sequence) * H, tl.num_programs(1)

    step = first_step
    while step > first_step - step_count:
        token = _token(direction, step, sequence, length, batch)
        now, later = (step & 1) * half, (~step & 1) * half
        tile = 0
        while tile < tiles:
            first_unit = (tl.program_id(1) * tiles + tile) * UNITS
            unit = (first_unit + tl.arange(0, UNITS))[None, :]
            cell, state = exists[:, None] & (unit < H), first_state[:, None] + unit
            continues = cell & (step + 1 < length)[:, None]
            dc_next = _load(dc, later + state, continues, real)
            dc_next += _load(grad_c_n, state, cell & ~continues, real)
            dh_beside = _load(grad_h_n, state, cell & ~continues, real)
            dh_beside += _load(kept_dh, later + state, continues, real)
            dh = _sum_of_parts(dh_terms + later * parts + state, half, continues, PARTS)
            if h_scale is not None:
                dh *= _load(h_scale, state, continues, real)
            dh += dh_beside
            if step < 0:
                if grad_h0 is not None:
                    _store(grad_h0 + state, dh, cell)
                if grad_c0 is not None:
                    _store(grad_c0 + state, dc_next, cell)
            else:
                live = cell & (step < length)[:, None]
                steps_done = step + tl.zeros((ROWS, 1), tl.int32)
                opens, follows = live & (steps_done == 0), live & (steps_done > 0)
                saved = ((direction * steps + step) * batch + sequence)[:, None] * SAVED * H + unit
                i = _load(reserve, saved, live, real)
                f = _load(reserve, saved + H, live, real)
                g = _load(reserve, saved + 2 * H, live, real)
                o = _load(reserve, saved + 3 * H, live, real)
                earlier = saved - batch.to(tl.int64) * SAVED * H
                c_prev = _load(reserve, earlier + GATES * H, follows, real)
                c_prev += _load(c0, state, opens, real)
                tanh_c = _tanh(f * c_prev + i * g)

                output = (token * directions + direction)[:, None] * H + unit
                dh = tl.where(live, dh + _load(grad_y, output, live, real), 0)
                dc_now = tl.where(live, dc_next, 0) + _load(grad_cells, output, live, real)
                kept_dc = tl.zeros_like(dc_now)
                if zoneout is not None:
                    kept_h, kept_c = _kept(seeds, zoneout, state, cell, step)
                    tl.store(kept_dh + now + state, kept_h * dh, cell)
                    dh, kept_dc, dc_now = (1 - kept_h) * dh, kept_c * dc_now, (1 - kept_c) * dc_now
                dc_now += dh * o * (1 - tanh_c * tanh_c)
                tl.store(dc + now + state, dc_now * f + kept_dc, live)

                dz_i = dc_now * g * (i * (1 - i))
                dz_f = dc_now * c_prev * (f * (1 - f))
                dz_o = dh * tanh_c * (o * (1 - o))
                to = dz + (first_token + token)[:, None] * GATES * H + unit
                _store(to, dz_i, cell)
                _store(to + H, dz_f, cell)
                _store(to + 2 * H, dc_now * i * (1 - g * g), cell)
                _store(to + 3 * H, dz_o, cell)
                if GATES == 7:
                    a_i = _load(reserve, saved + 4 * H, live, real)
                    a_f = _load(reserve, saved + 5 * H, live, real)
                    a_o = _load(reserve, saved + 6 * H, live, real)
                    A = _load(aspect, sequence[:, None] * H + unit, live, real)
                    _store(to + 4 * H, dz_i * A * (a_i * (1 - a_i)), cell)
                    _store(to + 5 * H, dz_f * A * (a_f * (1 - a_f)), cell)
                    _store(to + 6 * H, dz_o * A * (a_o * (1 - a_o)), cell)
                    total = _load(d_aspect, state, continues, real)
                    tl.store(d_aspect + state, total + dz_i * a_i + dz_f * a_f + dz_o * a_o, cell)

                if zoneout is None:
                    read = _load(reserve, earlier + 3 * H, follows, real) * _tanh(c_prev)
                    read = tl.where(follows, read, _load(h0, state, opens, real))
                else:
                    read = _load(reserve, saved + (GATES + 1) * H, live, real)
                _store(h_prev + (first_token + token)[:, None] * H + unit, read, cell)
                tl.debug_barrier()  # the tile's dz is whole, and so are the terms of the last tile
                _add_terms(
                    dz + (first_token + token) * GATES * H,
                    weights + direction * GATES * H * H,
                    dh_terms + now * parts + tl.program_id(1) * half + first_state,
                    step < length,
                    first_unit,
                    tile > 0,
                    H,
                    GATES,
                    PRECISION,
                    UNITS,
                    WIDTH,
                )
            tile += 1
        step -= 1
        _end_step(counter, first_step - step)
