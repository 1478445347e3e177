"""The one-block kernels, and the plans that choose them, in the emulator."""

import dataclasses

import pytest
import torch

from aalstm_cuda import backends

from .. import emulator
from ..emulator import CARDS
from ..helpers.problems import EXTRAS, Problem
from .test_emulated import CUDA, H100, check, ragged

pytestmark = pytest.mark.slow

# The largest H of each kernel. bfloat16's differ from float16's only in the type of an mma.
SIZES = [
    (precision, aspect, units)
    for precision, most in (("fp16", 96), ("tf32", 64))
    for aspect in (True, False)
    for units in range(32, most + (1 if aspect else 33), 32)
]
sizes = pytest.mark.parametrize(("precision", "aspect", "units"), [*SIZES, ("bf16", True, 96)])


@sizes
def test_every_size_filled_to_its_last_unit(monkeypatch, precision, aspect, units):
    """Blocks end at different steps, and the last has none at all."""
    emulator.install(monkeypatch, "one_block")
    lengths = (4, 0, 2, 4, 1, 3, 0, 1, 0)
    check(Problem(4, 9, 3, units, lengths, bidirectional=True, aspect=aspect), H100, precision)
    assert emulator.log().cooperative == emulator.log().exchanged_bytes == 0


@sizes
def test_every_size_with_every_extra_and_idle_warps(monkeypatch, precision, aspect, units):
    emulator.install(monkeypatch, "one_block")
    problem = ragged(3, 4, 3, units - 31 + 8, bidirectional=True, aspect=aspect, **EXTRAS)
    check(problem, H100, precision, ["shuffled"])


def test_float16_on_sm_75(monkeypatch):
    emulator.install(monkeypatch, "one_block")
    for options in ({}, {"zoneout": 0.3}, {"aspect": False}):
        check(ragged(4, 5, 5, 70, **options), CARDS["T4"], "fp16", ["shuffled"])


@pytest.mark.parametrize("kind", emulator.SHARES)
def test_one_multiprocessor_runs_any_batch(monkeypatch, kind):
    emulator.install(monkeypatch)
    emulator.configure(H100, share=(kind, 1))
    problem = ragged(2, 70, 2, 5)
    dataclasses.replace(problem, bidirectional=True).check(CUDA, torch.float16)
    assert backends.KERNELS["cuda"].algorithms_run() == {"one_block"}


@pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
@pytest.mark.parametrize(
    ("precision", "aspect", "most"),
    [("fp16", True, 96), ("bf16", False, 128), ("tf32", True, 64), ("tf32", False, 96)],
)
def test_it_comes_before_every_cooperative_kernel_wherever_it_fits(card, precision, aspect, most):
    emulator.native.skip_unless_linux_x86()
    emulator.configure(card)
    others = set(emulator.ALGORITHMS) - {"cluster"}  # which is quicker at H=128
    for batch in (1, 16, 5000):
        chosen = [
            emulator.plan(batch, hidden, 2, aspect, precision, False, others).algorithm
            == "one_block"
            for hidden in (1, most, most + 1)
        ]
        assert chosen == [True, True, False]
