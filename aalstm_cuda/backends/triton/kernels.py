"""The recurrence in Triton; csrc/cell.h has the same maths.

Program (group, part, direction) takes ROWS sequences through steps [first_step, first_step +
step_count), for `units_per_part` of their hidden units. One launch covers the whole sequence when a
program has all the units, and a single step otherwise, so no program ever waits for another. State
passes from step to step through global memory, in two buffers used by turns.

The loops over steps and units are `while` loops, which Triton does not pipeline: no load can move
ahead of the barrier that ends a step.
"""

import os

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(os.environ.get("TRITON_INTERPRET") == "1")
DOTS_FLOAT64 = tl.constexpr(tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 5))

# What varies from call to call, and so must not select a compiled variant: sizes, and the alignment
# of tensors that may be slices of the caller's.
_recurrence = triton.jit(
    do_not_specialize=["steps", "batch", "units_per_part", "step_count", "first_step"],
    do_not_specialize_on_alignment=[
        "lengths",
        "aspect",
        "h0",
        "c0",
        "grad_y",
        "grad_h_n",
        "cells",
        "grad_cells",
    ],
)


@triton.jit
def _tanh(x):
    # (1 - e) / (1 + e) loses the digits of a small x. There Lambert's continued fraction, cut after
    # five terms, is exact to float64. libdevice's tanh would not run in the interpreter.
    is_small = tl.abs(x) < 0.125
    s = tl.where(is_small, x, 0)
    s2 = s * s
    near = s * (945 + s2 * (105 + s2)) / (945 + s2 * (420 + s2 * 15))
    e = tl.exp(-2 * tl.abs(x))
    return tl.where(is_small, near, tl.where(x < 0, e - 1, 1 - e) / (1 + e))


@triton.jit
def _round_to_tf32(x):
    # Left to themselves tensor cores truncate, which would shrink every product alike.
    bits = (x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return tl.where(x == x, bits.to(tl.float32, bitcast=True), x)


@triton.jit
def _product(left, left_mask, right, right_mask, right_step, sums, TERMS, DEPTH, PRECISION):
    """sums + rows * columns: `left` and `right` point to where each of those starts."""
    for first in range(0, TERMS, DEPTH):
        k = first + tl.arange(0, DEPTH)
        a = tl.load(left[:, None] + k[None, :], left_mask[:, None] & (k < TERMS)[None, :], 0)
        b_offsets = k[:, None].to(tl.int64) * right_step
        b = tl.load(right[None, :] + b_offsets, right_mask[None, :] & (k < TERMS)[:, None], 0)
        if PRECISION == "tf32":
            a, b = _round_to_tf32(a), _round_to_tf32(b)
        if INTERPRETED:  # its tl.dot multiplies the bits of bfloat16 as if they were integers
            a, b = a.to(sums.dtype), b.to(sums.dtype)
        if not DOTS_FLOAT64 and sums.dtype == tl.float64:
            sums += tl.sum(a[:, :, None] * b[None, :, :], 1)
        else:
            sums = tl.dot(a, b, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    return sums


@triton.jit
def _load(array, offsets, mask, dtype):
    """Zeros where masked, or everywhere if the array is absent."""
    if array is None:
        values = tl.zeros(offsets.shape, dtype)
    else:
        values = tl.load(array + offsets, mask, 0).to(dtype)
    return values


@triton.jit
def _store(pointers, values, mask):
    if INTERPRETED and pointers.dtype.element_ty == tl.bfloat16:  # it truncates; a GPU rounds
        bits = values.to(tl.int32, bitcast=True)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)).to(tl.float32, bitcast=True)
        values = tl.where(values == values, rounded, values)
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask)


@triton.jit
def _sequences(lengths, steps, batch, ROWS):
    """This program's sequences, which of them exist, and their lengths."""
    sequence = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = sequence < batch
    if lengths is None:
        length = tl.where(exists, steps, 0).to(tl.int64)
    else:  # which the host cannot check without waiting, so a bad one must be harmless
        length = tl.minimum(tl.maximum(tl.load(lengths + sequence, exists, 0), 0), steps)
    return sequence, exists, length


@triton.jit
def _token(direction, step, sequence, length, batch):
    """The row of (T * B, ...) arrays. Past an end it is padding, which then gets its zeros."""
    return tl.where((direction == 1) & (step < length), length - 1 - step, step) * batch + sequence


@triton.jit
def _kept(seeds, zoneout, offsets, mask, step):
    """The shares of the old h and c that stay."""
    share = tl.load(zoneout)
    if seeds is None:
        kept_h = tl.zeros(offsets.shape, share.dtype) + share
        kept_c = kept_h
    else:  # draw_kept of csrc/cell.h, in 64 bits
        word = _load(seeds, offsets, mask, tl.int64)
        word = (word + (step + tl.zeros(offsets.shape, tl.int64)) * 0x9E3779B9) & 0xFFFFFFFF
        word = ((word ^ (word >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
        word = ((word ^ (word >> 15)) * 0x735A2D97) & 0xFFFFFFFF
        word = word ^ (word >> 15)
        threshold = (share * 0x10000).to(tl.int64)
        kept_h = ((word & 0xFFFF) < threshold).to(share.dtype)
        kept_c = ((word >> 16) < threshold).to(share.dtype)
    return kept_h, kept_c


@_recurrence
def forward(
    weights,  # (D, GATES * H, H): weight_hh, then weight_ha
    lengths,  # (B), or None
    aspect,  # (B, H), or None
    from_x,  # (D, T, B, 4H)
    from_aspect,  # (D, B, 3H), or None
    h,  # (2, D, B, H): step s reads half s % 2, and writes the other
    c,  # likewise, in the state's dtype
    y,  # (T, B, D * H)
    cells,  # likewise, or None
    reserve,  # (D, T, B, SAVED, H) by step, in the state's dtype; or None
    h_scale,  # (D, B, H), or None
    seeds,  # likewise
    zoneout,  # (1), or None if there is no regulariser
    true_h,  # with `zoneout`, like c; `h` then holds what the gates see of it
    steps,
    batch,
    units_per_part,
    step_count,
    first_step,
    H: tl.constexpr,
    GATES: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    real: tl.constexpr = c.dtype.element_ty
    SAVED: tl.constexpr = GATES + (
        1 if zoneout is None else 2
    )  # c, and perhaps the h that was seen
    SLOTS: tl.constexpr = 8 if GATES == 7 else 4
    direction, directions = tl.program_id(2).to(tl.int64), tl.num_programs(2)
    sequence, exists, length = _sequences(lengths, steps, batch, ROWS)
    column = tl.arange(0, UNITS * SLOTS)

    step = first_step
    while step < first_step + step_count:
        token = _token(direction, step, sequence, length, batch)
        now = ((step % 2 * directions + direction) * batch + sequence) * H
        after = (((step + 1) % 2 * directions + direction) * batch + sequence) * H
        first_unit = tl.program_id(1) * units_per_part
        while first_unit < (tl.program_id(1) + 1) * units_per_part:
            # One product serves all the gates: its column (unit * SLOTS + gate) is one of them.
            gate, gate_unit = column % SLOTS, first_unit + column // SLOTS
            rows = weights + ((direction * GATES + gate) * H + gate_unit) * H
            z = tl.zeros((ROWS, UNITS * SLOTS), real)
            has_row = (gate < GATES) & (gate_unit < H)
            z = _product(h + now, exists, rows, has_row, 1, z, H, DEPTH, PRECISION)
            if GATES == 7:
                z, a = tl.split(tl.permute(tl.reshape(z, (ROWS, UNITS, 2, 4)), (0, 1, 3, 2)))
            z_even, z_odd = tl.split(tl.reshape(z, (ROWS, UNITS, 2, 2)))
            z_i, z_g = tl.split(z_even)
            z_f, z_o = tl.split(z_odd)

            unit = (first_unit + tl.arange(0, UNITS))[None, :]
            cell = exists[:, None] & (unit < H)
            live = cell & (step < length)[:, None]
            at = (direction * steps * batch + token)[:, None] * 4 * H + unit
            z_i += _load(from_x, at, live, real)
            z_f += _load(from_x, at + H, live, real)
            z_g += _load(from_x, at + 2 * H, live, real)
            z_o += _load(from_x, at + 3 * H, live, real)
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
            c_prev = _load(c, now[:, None] + unit, cell, real)
            c_next = f * c_prev + i * g
            h_next = o * _tanh(c_next)
            if zoneout is None:
                seen = tl.where(live, h_next, _load(h, now[:, None] + unit, cell, real))
            else:
                state = (direction * batch + sequence)[:, None] * H + unit
                kept_h, kept_c = _kept(seeds, zoneout, state, cell, step)
                h_prev = _load(true_h, now[:, None] + unit, cell, real)
                h_next = tl.where(kept_h == 0, h_next, kept_h * h_prev + (1 - kept_h) * h_next)
                c_next = tl.where(kept_c == 0, c_next, kept_c * c_prev + (1 - kept_c) * c_next)
                seen = tl.where(live, h_next, h_prev)
                tl.store(true_h + after[:, None] + unit, seen, cell)
                if h_scale is not None:
                    seen *= _load(h_scale, state, cell, real)
            _store(h + after[:, None] + unit, seen, cell)
            tl.store(c + after[:, None] + unit, tl.where(live, c_next, c_prev), cell)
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
                    read = _load(h, now[:, None] + unit, live, real)
                    tl.store(reserve + saved + (GATES + 1) * H, read, live)
            first_unit += UNITS
        tl.debug_barrier()  # the next step reads what other threads of this program wrote
        step += 1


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
    dc,  # (2, D, B, H), in the state's dtype: step s reads half (s + 1) % 2, and writes the other
    dz,  # (D, T, B, GATES * H), which is also how a step reaches the one before
    h_prev,  # (D, T, B, H)
    d_aspect,  # (D, B, H), in the state's dtype, added to; or None
    grad_h0,  # (D, B, H), written by step -1, which does nothing else; or None
    h_scale,
    seeds,
    zoneout,
    kept_dh,  # with `zoneout`, like dc: the part of dh that passes the gates by
    steps,
    batch,
    units_per_part,
    step_count,
    first_step,  # and down from there
    H: tl.constexpr,
    GATES: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    real: tl.constexpr = dc.dtype.element_ty
    SAVED: tl.constexpr = GATES + (1 if zoneout is None else 2)
    direction, directions = tl.program_id(2).to(tl.int64), tl.num_programs(2)
    sequence, exists, length = _sequences(lengths, steps, batch, ROWS)
    first_token = direction * steps * batch

    step = first_step
    while step > first_step - step_count:
        token = _token(direction, step, sequence, length, batch)
        later = _token(direction, step + 1, sequence, length, batch)
        continues = step + 1 < length
        first_unit = tl.program_id(1) * units_per_part
        while first_unit < (tl.program_id(1) + 1) * units_per_part:
            units = first_unit + tl.arange(0, UNITS)
            unit = units[None, :]
            cell = exists[:, None] & (unit < H)
            state = (direction * batch + sequence)[:, None] * H + unit

            rows, columns = (
                dz + (first_token + later) * GATES * H,
                weights + direction * GATES * H * H,
            )
            dh = tl.zeros((ROWS, UNITS), real)
            dh = _product(
                rows, continues, columns + units, units < H, H, dh, GATES * H, DEPTH, PRECISION
            )
            half = directions * batch.to(tl.int64) * H
            if h_scale is not None:
                dh *= _load(h_scale, state, cell, real)
            if zoneout is not None:
                dh += _load(kept_dh, (step + 1) % 2 * half + state, cell & continues[:, None], real)
            dh = tl.where(continues[:, None], dh, _load(grad_h_n, state, cell, real))
            if step < 0:
                if grad_h0 is not None:
                    _store(grad_h0 + state, dh, cell)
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
                dc_next = _load(dc, (step + 1) % 2 * half + state, cell, real)
                dc_now = tl.where(live, dc_next, 0) + _load(grad_cells, output, live, real)
                kept_dc = tl.zeros_like(dc_now)
                if zoneout is not None:
                    kept_h, kept_c = _kept(seeds, zoneout, state, cell, step)
                    tl.store(kept_dh + step % 2 * half + state, kept_h * dh, cell)
                    dh, kept_dc, dc_now = (1 - kept_h) * dh, kept_c * dc_now, (1 - kept_c) * dc_now
                dc_now += dh * o * (1 - tanh_c * tanh_c)
                dc_prev = tl.where(live, dc_now * f + kept_dc, dc_next)
                tl.store(dc + step % 2 * half + state, dc_prev, cell)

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
                    total = (
                        _load(d_aspect, state, live, real) + dz_i * a_i + dz_f * a_f + dz_o * a_o
                    )
                    tl.store(d_aspect + state, total, live)

                if zoneout is None:
                    read = _load(reserve, earlier + 3 * H, follows, real) * _tanh(c_prev)
                    read = tl.where(follows, read, _load(h0, state, opens, real))
                else:
                    read = _load(reserve, saved + (GATES + 1) * H, live, real)
                _store(h_prev + (first_token + token)[:, None] * H + unit, read, cell)
            first_unit += UNITS
        tl.debug_barrier()  # the next step reads what other threads of this program wrote
        step -= 1
