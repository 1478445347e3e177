"""What is particular to the CPU kernel: threads, chunks, and the checks at its boundary."""

import dataclasses
import sys
import threading

import pytest
import torch

from aalstm_cuda import AALSTM

from ..helpers.problems import EXTRAS, FORMS, Problem, assert_same, on_target

# Several chunks, more rows than a tile, and steps with a single live sequence.
LONG = Problem(40, 53, 21, 37, (40, *(i * 11 % 36 for i in range(52))), bidirectional=True)
# Each of the input's own chunks is several of the batch's.
LONG_WITH_EXTRAS = dataclasses.replace(
    LONG, **{**EXTRAS, "index": tuple(i * 7 % 50 for i in range(110))}
)
# Rows of whole vectors and of parts of one, blocks that are not full, and every height of tile.
FEW_TOKENS = [
    Problem(1, 1, 64, 96),
    Problem(1, 7, 33, 75, state=False),
    Problem(4, 6, 47, 70, (4, 0, 1, 3, 2, 2), bidirectional=True, projection=33),
    Problem(3, 4, 32, 49, (3, 1, 2, 2), projection=35, **EXTRAS),
]


@pytest.mark.parametrize("threads", [2, 3, 16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.threads
def test_any_number_of_threads_gives_the_same_bits(cpu_kernel, threads, dtype):
    LONG.check_threads(cpu_kernel, dtype, threads)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("extras", [{}, {"aspect": False, "cells": True, "zoneout": 0.3}])
@pytest.mark.threads
def test_threads_that_take_whole_sequences_give_the_same_bits(cpu_kernel, form, extras):
    lengths = tuple(1 + 7 * b % 23 for b in range(53))
    problem = Problem(23, 53, 9, 21, lengths, bidirectional=True, form=form, **extras)
    problem.check(cpu_kernel, torch.float64)
    problem.check_threads(cpu_kernel, torch.float32, 3)


@pytest.mark.parametrize("threads", [2, 5, 64])
@pytest.mark.threads
def test_threads_that_share_strips_of_blocks_give_the_same_bits(cpu_kernel, threads):
    problem = Problem(3, 19, 85, 75, lengths=tuple(i % 4 for i in range(19)))
    problem.check_threads(cpu_kernel, torch.float64, threads)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.threads
@pytest.mark.smoke
def test_every_extra_over_many_chunks_and_threads(cpu_kernel, dtype):
    LONG_WITH_EXTRAS.check(cpu_kernel, dtype)
    LONG_WITH_EXTRAS.check_threads(cpu_kernel, dtype, 3)


@pytest.mark.parametrize("state", [False, True])
def test_many_chunks(cpu_kernel, state):
    dataclasses.replace(LONG, state=state).check(cpu_kernel, torch.float64)


@pytest.mark.parametrize("problem", [LONG, LONG_WITH_EXTRAS], ids=["plain", "extras"])
@pytest.mark.threads
def test_a_projection_over_many_chunks_and_threads(cpu_kernel, problem):
    problem = dataclasses.replace(problem, projection=19)
    problem.check(cpu_kernel, torch.float64)
    problem.check_threads(cpu_kernel, torch.float32, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("problem", FEW_TOKENS)
def test_few_tokens_read_the_weights_where_they_lie(cpu_kernel, dtype, problem):
    problem.check(cpu_kernel, dtype)
    problem.check_threads(cpu_kernel, dtype, 3)


def test_an_infinite_weight_counts_once_where_a_rows_last_vector_overlaps(cpu_kernel):
    problem = Problem(1, 2, 17, 17, aspect=False)
    layer, tensors = problem.make(torch.float32)
    layer.weight_ih_l0.data[3, 15] = torch.inf
    found = problem.solve(on_target(layer, cpu_kernel, torch.float32), tensors)
    assert_same(found["y"], problem.solve(layer, tensors)["y"], 1e-5)


def test_a_batch_larger_than_a_chunk(cpu_kernel):
    Problem(3, 500, 3, 9, state=False).check(cpu_kernel, torch.float64)


@pytest.mark.parametrize(("width", "hidden"), [(701, 9), (3, 163), (300, 300)])
def test_operands_that_are_cut_into_bands(cpu_kernel, width, hidden):
    Problem(2, 3, width, hidden).check(cpu_kernel, torch.float64)


@pytest.mark.not_sanitized
def test_the_callers_denormals_survive(cpu_kernel):
    torch.set_num_threads(2)
    LONG.check(cpu_kernel, torch.float32)
    assert (torch.full((200_000,), 1e-30) * 1e-10 > 0).all()  # large enough to use both threads


@pytest.mark.not_sanitized
def test_the_kernel_releases_the_gil(monkeypatch):
    """With switching all but off, another thread runs only if the native call lets it."""
    from aalstm_cuda import _cpu

    go, ran, seen, native = threading.Event(), [], [], _cpu.forward

    def forward(*arguments):
        go.set()
        results = native(*arguments)
        seen.append(bool(ran))
        return results

    layer, x = AALSTM(256, 256, backend="cpu"), torch.randn(200, 32, 256)
    monkeypatch.setattr(_cpu, "forward", forward)
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        other.start()
        layer(x, aspect=None)
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert seen == [True]


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("AALSTM_CPU_ISA", "mmx")
    with pytest.raises(ValueError, match="AALSTM_CPU_ISA is 'mmx', expected one of"):
        AALSTM(4, 6)(torch.zeros(5, 4), aspect=None)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (1, torch.zeros(2, 6), "aspect has element count 12, expected 18"),
        (2, torch.zeros(1, 3, 6).double(), "h0 has dtype torch.float64, expected torch.float32"),
        (4, torch.zeros(24, 3), "weight_ih has element count 72, expected 96"),
        (8, None, "weight_aa is None"),
        (11, torch.tensor([1, 6, 2]), r"lengths\[1\] is 6, expected 0 to 5"),
        (11, torch.tensor([1, 2, 3]).int(), "lengths has dtype torch.int32"),
    ],
)
@pytest.mark.smoke
def test_the_operator_called_directly_is_still_checked(index, value, message):
    x, aspect = torch.zeros(5, 3, 4), torch.zeros(3, 6)
    arguments = [x, aspect, None, None, *AALSTM(4, 6).all_weights[0], None]
    arguments[index] = value
    with pytest.raises(ValueError, match=message):
        torch.ops.aalstm.layer(arguments[:-1], arguments[-1], "cpu")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((3, 6), "weight_hr has element count 18, expected 12"), ((2, 1), "more rows than columns")],
)
@pytest.mark.smoke
def test_a_projection_given_directly_is_still_checked(shape, message):
    ih, hh, *_ = AALSTM(4, 6, proj_size=2).all_weights[0]
    inputs = [torch.zeros(5, 3, 4), None, None, None, ih, hh, *[None] * 5, torch.zeros(shape)]
    with pytest.raises(ValueError, match=message):
        torch.ops.aalstm.layer(inputs, None, "cpu")


@pytest.mark.parametrize(
    ("lengths", "index", "message"),
    [
        ([1, 2], [0, 3], r"input_index\[1\] is 3, expected 0 to 2"),
        ([1, 2], [0, 0], "different lengths"),
    ],
)
@pytest.mark.smoke
def test_an_index_given_directly_is_still_checked(lengths, index, message):
    inputs = [torch.zeros(5, 3, 4), torch.zeros(2, 6), None, None, *AALSTM(4, 6).all_weights[0]]
    with pytest.raises(ValueError, match=message):
        torch.ops.aalstm.layer(inputs, torch.tensor(lengths), "cpu", torch.tensor(index))


@pytest.mark.parametrize("offset", [0, 8])
@pytest.mark.smoke
def test_a_weight_whose_storage_was_freed_is_refused(offset):
    """As FSDP leaves them between its hooks."""
    layer, flat = AALSTM(4, 6), torch.zeros(200)
    layer.weight_hh_l0.data = flat[offset : offset + 144].view(24, 6)
    flat.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match=r"has no storage|not allocated"):
        layer(torch.zeros(5, 3, 4), aspect=None)
