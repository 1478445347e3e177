"""A PackedSequence costs its real tokens alone, and the CPU kernel reads tokens where they lie."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence

from aalstm_cuda import AALSTM
from bench.cases import Case

from .. import emulator
from ..helpers.problems import Problem, assert_same
from ..helpers.targets import Target

LONG_TAIL = (300, *[3] * 199)  # 897 tokens, where the padded batch has 60,000


def largest_allocation(run):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
        run()
    return max(event.nbytes() for event in profiler.profiler.kineto_results.events())


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("indexed", [False, True], ids=["plain", "input_index"])
@pytest.mark.slow
def test_no_tensor_of_a_training_step_is_as_large_as_the_padded_output(
    monkeypatch, backend, indexed
):
    if backend == "cuda":
        emulator.install(monkeypatch)
        emulator.configure(emulator.CARDS["H100"], stubbed=True)
    layer = AALSTM(16, 16, 2, dropout=0.5, bidirectional=True, backend=backend)
    packed = pack_sequence([torch.randn(length, 16) for length in LONG_TAIL])
    options = {"input_index": list(range(200))[::-1] if indexed else None, "return_cells": True}

    def step():
        y, _, cells = layer(packed, aspect=torch.randn(200, 16), **options)
        (y.data.sum() + cells.data.sum()).backward()

    assert largest_allocation(step) < 300 * 200 * 32 * 4 / 2


@pytest.mark.slow
def test_a_packed_cuda_calls_peak_is_near_a_dense_ones_of_as_many_tokens(monkeypatch):
    from bench import counts

    emulator.install(monkeypatch)
    for lengths in (LONG_TAIL, (400, *[16] * 24)):  # a large pass, and a small one
        case = Case("tail", (), hidden=64, precision="fp16", form="packed", lengths=lengths)
        packed, dense = counts.packed_and_dense_megabytes(case)
        assert packed <= 1.5 * dense


def test_a_long_tail_agrees_with_nn_lstm(kernel):
    if kernel.simulated and kernel.backend == "triton":
        pytest.skip("Triton's kernels are given the padded batch")
    lstm = nn.LSTM(3, 5, 2, bidirectional=True).to(kernel.device, kernel.dtype)
    layer, lengths = AALSTM.from_lstm(lstm, backend=kernel.backend), (2, 1, 13, *[2] * 7, 1)
    packed = pack_sequence([kernel.randn(length, 3) for length in lengths], enforce_sorted=False)
    x, results = packed.data.requires_grad_(), []
    for y, state in (layer(packed, aspect=None), lstm.double()(packed._replace(data=x.double()))):
        results.append((y.data, state, torch.autograd.grad(y.data.sum() + state[1].sum(), x)))
    assert_same(*results, kernel.tolerance())


@pytest.mark.parametrize("form", ["batch_first", "packed"])
def test_the_cpu_kernel_is_given_no_copy(form):
    torch.use_deterministic_algorithms(False)  # which fills what is allocated
    layer, x = AALSTM(4, 6, 2, batch_first=True, backend="cpu"), torch.randn(3, 5, 4)
    given, options = x, {"lengths": [2, 5, 1]}
    if form == "packed":
        given, options = pack_padded_sequence(x, [2, 5, 1], True, enforce_sorted=False), {}
        x = given.data
    upstream = x.requires_grad_().new_ones(*x.shape[:-1], 6)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        y, _ = layer(given, aspect=None, **options)
        torch.autograd.grad(y.data if form == "packed" else y, x, upstream)
    names = {event.name for event in profiler.events()}
    assert "aten::new_empty" in names
    assert not names & {"aten::copy_", "aten::index_copy", "aten::index_select", "aten::transpose"}


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, :4],
        lambda x: x[:1, :, :4].expand(5, 3, 4),
        lambda x: x.flatten().as_strided((5, 3, 4), (1, 1, 1)),
    ],
    ids=["a slice", "expanded", "overlapping"],
)
def test_the_cpu_kernel_follows_any_strides_between_rows(view):
    layer, x = AALSTM(4, 6, bidirectional=True).double(), torch.randn(5, 3, 9).double()
    results, upstream = [], torch.randn(3, 5, 20).double()[..., :12].transpose(0, 1)
    for layer.backend in ("cpu", "reference"):
        y, _ = layer(view(x.requires_grad_()), aspect=None, lengths=[5, 2, 0])
        results.append((y, torch.autograd.grad(y, [x, layer.weight_ih_l0], upstream)))
    assert_same(*results)


def test_many_chunks_of_a_packed_batch_on_any_number_of_threads(cpu_kernel):
    lengths = (40, *(1 + i * 11 % 36 for i in range(52)))
    problem = Problem(40, 53, 21, 37, lengths, bidirectional=True, form="packed", cells=True)
    problem.check(cpu_kernel, torch.float64)
    dataclasses.replace(problem, projection=19).check(cpu_kernel, torch.float64)
    problem.check_threads(cpu_kernel, torch.float32, 3)


@pytest.mark.parametrize("ranks", [[0, 0], [0, 2], [-1, 0]])
def test_ranks_that_are_no_permutation_are_refused(ranks):
    packed = pack_sequence([torch.zeros(1, 4), torch.zeros(3, 4)], enforce_sorted=False)
    with pytest.raises(ValueError, match="unsorted_indices is not a permutation"):
        AALSTM(4, 6)(packed._replace(unsorted_indices=torch.tensor(ranks)), aspect=None)


def test_an_empty_index_is_refused():
    with pytest.raises(ValueError, match="input_index is empty"):
        Problem(lengths=(5, 2, 1), form="packed", index=()).check(
            Target("cpu", "cpu"), torch.float64
        )
