"""What the two Triton kernels are made of."""

import os

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(os.environ.get("TRITON_INTERPRET") == "1")
DOTS_FLOAT64 = tl.constexpr(tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 5))
# Some tens of seconds. A wait that long means that a program is not running after all.
MOST_POLLS = tl.constexpr(2**26)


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
def _dot(a, b, sums, PRECISION):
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
def _product(left, left_mask, right, right_mask, sums, TERMS, DEPTH, PRECISION):
    """sums + rows * columns: `left` and `right` point to where each of those starts."""
    for first in range(0, TERMS, DEPTH):
        k = first + tl.arange(0, DEPTH)
        has_a, has_b = (
            left_mask[:, None] & (k < TERMS)[None, :],
            right_mask[None, :] & (k < TERMS)[:, None],
        )
        a = tl.load(left[:, None] + k[None, :], has_a, 0, cache_modifier=".cg")
        sums = _dot(a, tl.load(right[None, :] + k[:, None], has_b, 0), sums, PRECISION)
    return sums


@triton.jit
def _sum_of_parts(first_terms, stride, mask, PARTS):
    """Of a term from each of this group's parts, PARTS at a time, and always in the same order."""
    sums = tl.zeros(first_terms.shape, first_terms.dtype.element_ty)
    first = 0
    while first < tl.num_programs(1):
        part = first + tl.arange(0, PARTS)[:, None, None]
        has_term = (part < tl.num_programs(1)) & mask[None, :, :]
        sums += tl.sum(
            tl.load(first_terms[None, :, :] + part * stride, has_term, 0, cache_modifier=".cg"), 0
        )
        first += PARTS
    return sums


@triton.jit
def _end_step(counter, steps_done):
    """Returns once all that the step wrote can be read: by this program, or by all of its group."""
    tl.debug_barrier()
    if counter is not None:  # (D, groups, 16), so that each has a cache line
        own = counter + (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * 16
        tl.atomic_add(own, 1, sem="release")
        everyone = tl.num_programs(1).to(tl.int64) * steps_done
        polls = 0
        while tl.atomic_add(own, 0, sem="acquire") < everyone:
            polls += 1
            if polls == MOST_POLLS:
                tl.inline_asm_elementwise("trap; mov.u32 $0, 0;", "=r", [], tl.int32, False, 1)
        tl.debug_barrier()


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
