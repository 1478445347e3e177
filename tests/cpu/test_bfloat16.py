"""The CPU kernel that multiplies bfloat16 in pairs. Odd sizes leave half a pair over."""

import dataclasses

import pytest
import torch
from hypothesis import given

from aalstm_cuda import _cpu

from ..helpers.problems import TOLERANCE, Problem, assert_same, on_target, problems
from ..helpers.targets import CPU_BFLOAT16
from .test_kernel import FEW_TOKENS, LONG, LONG_WITH_EXTRAS

ODD = Problem(3, 5, 7, 9, lengths=(3, 0, 2, 1, 3), bidirectional=True)


@pytest.fixture(autouse=True)
def _dot_products(monkeypatch):
    CPU_BFLOAT16.prepare(monkeypatch)


def solve(problem, layer, tensors):
    return problem.solve(on_target(layer, CPU_BFLOAT16, torch.bfloat16), tensors)


def test_bfloat16_reaches_the_kernel_unconverted(monkeypatch):
    seen = []

    def spy(native):
        return lambda call, *rest: seen.append(call.x.dtype) or native(call, *rest)

    for name in ("forward", "backward"):
        monkeypatch.setattr(_cpu, name, spy(getattr(_cpu, name)))
    ODD.check(CPU_BFLOAT16, torch.bfloat16)
    ODD.check(CPU_BFLOAT16, torch.float16)
    assert seen == [torch.bfloat16] * 2 + [torch.float32] * 2


@given(problems(largest=70))
def test_random_problems_agree_with_the_reference(problem):
    problem.check(CPU_BFLOAT16, torch.bfloat16)


@pytest.mark.parametrize(
    "problem",
    [
        LONG,
        LONG_WITH_EXTRAS,
        dataclasses.replace(LONG, state=False),
        Problem(2, 3, 1301, 33),
        Problem(2, 3, 5, 641),
        Problem(2, 3, 4, 6, lengths=(0, 0, 0)),
        dataclasses.replace(LONG_WITH_EXTRAS, projection=19),
        *FEW_TOKENS,
    ],
    ids=[
        "chunks",
        "extras",
        "chunks without a state",
        "input in bands",
        "units in bands",
        "no tokens",
        "projection",
        *(f"few tokens {index}" for index in range(len(FEW_TOKENS))),
    ],
)
def test_large_and_empty_problems_agree_with_the_reference(problem):
    problem.check(CPU_BFLOAT16, torch.bfloat16)


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_any_number_of_threads_gives_the_same_bits(threads):
    LONG.check_threads(CPU_BFLOAT16, torch.bfloat16, threads)


def test_results_are_rounded_as_torch_rounds(monkeypatch):
    """With one term in each sum, the float32 kernel computes the very same numbers."""
    problem = Problem(1, 50, 1, 40, aspect=False, state=False)
    layer, tensors = problem.make(torch.bfloat16)
    paired = solve(problem, layer, tensors)
    monkeypatch.setenv("AALSTM_CPU_ISA", "avx512")
    widened = solve(problem, layer, tensors)
    for name in ("y", "h_n", "c_n"):
        assert_same(paired[name], widened[name], tolerance=0)


def test_an_infinite_input_does_not_leak_through_half_a_pair():
    """It makes the unit that pads H to an even size NaN, as 0 x infinity."""
    layer, tensors = ODD.make(torch.bfloat16)
    tensors["x"][0, 0, 0] = torch.inf
    found, expected = solve(ODD, layer, tensors), ODD.solve(layer, tensors)
    for name in ("y", "grad x", "grad h0", "grad aspect", "grad weight_hh_l0"):
        assert found[name].isfinite().all()
        assert_same(found[name], expected[name], TOLERANCE[torch.bfloat16])


def test_nan_stays_in_its_own_sequence():
    layer, tensors = ODD.make(torch.bfloat16)
    clean = solve(ODD, layer, tensors)["y"]
    tensors["aspect"][0] = torch.nan
    y = solve(ODD, layer, tensors)["y"]
    assert y[:, 0].isnan().all()
    assert_same(y[:, 1:], clean[:, 1:], tolerance=0)
