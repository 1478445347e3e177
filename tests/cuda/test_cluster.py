"""The cluster kernels under the emulator: every layout, and cards that have no room for them."""

import dataclasses

import pytest
import torch

from aalstm_cuda import backends

from .. import emulator
from ..emulator import CARDS
from ..helpers.problems import EXTRAS, Problem
from .test_emulated import AWKWARD, CUDA, H100, check, ragged

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    emulator.install(monkeypatch, "cluster")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    "options", [{}, {"aspect": False}, EXTRAS], ids=["aspect", "plain", "extras"]
)
def test_groups_that_end_at_different_steps_or_have_none(options, precision):
    problem = dataclasses.replace(
        AWKWARD, batch=27, lengths=(*AWKWARD.lengths, *[0] * 9), **options
    )
    if problem.index:
        problem = dataclasses.replace(problem, index=tuple(b * 5 % 25 for b in range(29)))
    check(problem, H100, precision)
    assert (emulator.log().clusters, emulator.log().cooperative) == (2, 0)


@pytest.mark.parametrize("extras", [{}, {"zoneout": 0.3, "cells": True}], ids=["plain", "extended"])
@pytest.mark.parametrize(
    ("hidden", "aspect"),
    [*((n, False) for n in (128, 129, 256, 383, 385, 512)), *((n, True) for n in (256, 257, 320))],
)
def test_every_layout_full_and_with_slices_to_spare(hidden, aspect, extras):
    check(ragged(5, 3, 3, hidden, aspect=aspect, **extras), H100, "fp16", ["shuffled"])


@pytest.mark.parametrize(
    ("card", "hidden", "aspect"),
    [("H100", 513, False), ("H100", 321, True), ("RTX5090", 257, False)],
)
def test_a_size_that_no_cluster_holds(card, hidden, aspect):
    with pytest.raises(
        RuntimeError, match=f"cannot run a batch of 2 with a hidden size of {hidden}"
    ):
        check(Problem(2, 2, 3, hidden, aspect=aspect), CARDS[card], "fp16")


@pytest.mark.parametrize(
    ("card", "share"),
    [("A100", None), *(("H100", (kind, 4)) for kind in emulator.SHARES)],
    ids=["A100", *emulator.SHARES],
)
def test_it_is_passed_over_where_a_cluster_may_not_fit(monkeypatch, card, share):
    emulator.install(monkeypatch, "cluster", "per_step")
    problem = Problem(2, 2, 3, 160)
    problem.check(CUDA, torch.float16)
    assert backends.KERNELS["cuda"].algorithms_run() == {"cluster"}
    emulator.configure(CARDS[card], share=share)
    problem.check(CUDA, torch.float16)
    assert backends.KERNELS["cuda"].algorithms_run() == {"per_step"}
