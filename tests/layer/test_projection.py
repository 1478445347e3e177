"""proj_size, which the CPU kernel fuses and the GPU backends fold into the recurrent weights."""

import dataclasses

import pytest
import torch

from aalstm_cuda import backends
from aalstm_cuda.backends import KERNELS, gpu

from .. import emulator
from ..helpers.problems import EXTRAS, TOLERANCE, Problem, assert_same, dtype_id, on_target
from ..helpers.targets import Target

pytestmark = pytest.mark.above_backends

RAGGED = Problem(lengths=(2, 5, 0, 3), batch=4, bidirectional=True, projection=2)
FULL = dataclasses.replace(RAGGED, lengths=(2, 5, 1, 3))
CALLS = {
    "no state": dataclasses.replace(RAGGED, state=False, bidirectional=False),
    "no aspect or bias": dataclasses.replace(RAGGED, aspect=False, bias=False, lengths=None),
    "batch_first": dataclasses.replace(RAGGED, form="batch_first", autocast=True),
    "packed": dataclasses.replace(FULL, form="packed", layers=2),
    "extras in eval": dataclasses.replace(RAGGED, **EXTRAS, training=False),
    "weight_dropout": dataclasses.replace(RAGGED, weight_dropout=0.3),
}


@pytest.mark.parametrize("dtype", TOLERANCE, ids=dtype_id)
def test_it_agrees_with_the_reference(kernel, dtype):
    dataclasses.replace(RAGGED, hidden=19, projection=7, strided=True).check(kernel, dtype)


@pytest.mark.parametrize("name", CALLS)
def test_each_kind_of_call(kernel, name):
    CALLS[name].check(kernel, kernel.dtype)


def test_nan_in_the_padding_changes_nothing(target):
    layer, tensors = RAGGED.make(torch.float64)
    layer = on_target(layer, target)
    clean = RAGGED.solve(layer, tensors)
    padding = torch.arange(RAGGED.steps)[:, None] >= torch.tensor(RAGGED.lengths)
    tensors["x"][padding] = tensors["dy"][padding] = torch.nan
    assert_same(RAGGED.solve(layer, tensors), clean, tolerance=0)
    assert not clean["y"].cpu()[padding].any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["x", "h0"])
@pytest.mark.parametrize("value", [torch.inf, -torch.inf, 8192, -8192])
@pytest.mark.one_triton_launch
def test_a_huge_input_only_saturates_the_gates(kernel, name, value):
    problem = dataclasses.replace(FULL, bias=name == "x", aspect=name == "x", bidirectional=False)
    layer, tensors = problem.make(kernel.dtype)
    tensors[name][0, 1, 1] = value
    found, expected = (problem.solve(each, tensors) for each in (on_target(layer, kernel), layer))
    for result in ("y", "h_n", "c_n"):
        assert_same(found[result], expected[result], kernel.tolerance())


def test_a_second_derivative(fast_kernel):
    layer = fast_kernel.layer(2, 3, proj_size=2)
    x, aspect = fast_kernel.randn(3, 2, 2, requires_grad=True), fast_kernel.randn(2, 3)

    def run(x, weight):
        return torch.func.functional_call(layer, {"weight_hr_l0": weight}, (x, None, aspect))[0]

    assert torch.autograd.gradgradcheck(run, (x, layer.weight_hr_l0))


@pytest.mark.parametrize("mask", ["recurrent_dropout", "zoneout"])
@pytest.mark.slow
def test_a_mask_cannot_be_folded(monkeypatch, mask):
    emulator.install(monkeypatch)
    monkeypatch.setitem(backends._PREFERENCE, "cpu", ("cuda",))
    monkeypatch.setattr(gpu, "_warned", set())
    problem = dataclasses.replace(RAGGED, **{mask: 0.3})
    with pytest.raises(RuntimeError, match="backend='cuda' cannot run proj_size with recurrent_"):
        problem.check(Target("named", "cuda"), torch.float64)
    with pytest.warns(RuntimeWarning, match="no kernel for proj_size with recurrent_") as caught:
        problem.check(Target("auto", "auto"), torch.float64)
    assert len(caught) == 1


@pytest.mark.no_recurrence
def test_a_kernel_that_has_none_refuses_weight_hr(kernel):
    layer = kernel.layer(4, 6, proj_size=2)
    ih, hh = layer.weight_ih_l0, layer.weight_hh_l0
    flat = [kernel.randn(5, 3, 4), None, None, None, ih, hh, *[None] * 5, layer.weight_hr_l0]
    if KERNELS[kernel.backend].takes_projections:
        assert torch.ops.aalstm.layer(flat, None, kernel.backend)[0].shape == (5, 3, 2)
        return
    with pytest.raises(ValueError, match="take no weight_hr"):
        torch.ops.aalstm.layer(flat, None, kernel.backend)
