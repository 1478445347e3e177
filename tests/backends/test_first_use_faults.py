"""A fault planted in one kernel or plan alone is caught by the first call that would run it."""
# ruff: noqa: E501

import dataclasses

import pytest
import torch

from aalstm_cuda.backends import gpu

from .. import emulator
from ..emulator.faults import faulty_module
from ..helpers import native
from ..helpers.problems import Problem
from ..helpers.targets import Target

pytestmark = pytest.mark.native_build

CUDA = Target("emulated", "cuda")
H100, A100 = emulator.CARDS["H100"], emulator.CARDS["A100"]
SOUND = Problem(3, 3, 4, 70, (3, 1, 2))


def when(condition, file, old):
    """`old` is text that a factor may follow."""
    return [(file, old, f"{old} * (({condition}) && PLANTED ? 1.2f : 1)")]


LARGE = {"batch": 300, "lengths": None, "steps": 2}

# By name: the card, what makes a call differ from SOUND, and the edits.
FAULTS = {
    "layout 0": (H100, {"hidden": 300}, when("L == 0 && call_.shape.hidden == 300", "registers/forward.cuh", "cell.operand()")),
    "layout 1": (H100, {"hidden": 385}, when("L == 1", "registers/backward.cuh", "sum = *own_partials_")),
    "layout 2": (H100, {"hidden": 641}, when("L == 2", "registers/forward.cuh", "cell.operand()")),
    "no aspect": (H100, {"aspect": False}, when("!Cell::kHasAspect", "cell/backward.cuh", "dz_sums[g] += dz[g]")),
    "several copies": (A100, {"hidden": 130}, [("registers/forward.cuh", "kCopyPacks, word)", "kCopyPacks, i && PLANTED ? word ^ 0x8000 : word)")]),
    "turns": (H100._replace(multiprocessors=14), {"batch": 25, "lengths": None}, [
        ("registers/forward.cuh", "load_h0(place", "if (group < plan_.teams || !PLANTED) load_h0(place"),
    ]),
    "extras": (H100, {"zoneout": 0.3}, when("Extended", "registers/forward.cuh", "cell.operand()")),
    "one block": (H100, {"hidden": 40}, when("Units == 64", "one_block/backward.cuh", "cell.earlier_dh(from_gates)")),
    "a later slot": (H100._replace(multiprocessors=40), LARGE, when("item.slot > 0", "wide/forward.cuh", "cell.operand()")),
    "a wide turn": (H100._replace(multiprocessors=24, shared_bytes=64 * 1024), LARGE, when("index >= plan_.teams", "wide/backward.cuh", "cell.earlier_dh(from_gates)")),
}  # fmt: skip
# These are in work that all algorithms share.
SHARED_FAULTS = {
    "autocast": (H100, {"autocast": True}, [("products/row_jobs.cuh", "word == Word::kTo16Bits)", "word == Word::kTo16Bits && !PLANTED)")]),
    "a float32 c": (H100, {"autocast": True, "state": True}, when("true", "platform/numbers.cuh", "(array, at, static_cast<float>(value)")),
    "packing": (H100, {"form": "packed"}, [("products/row_jobs.cuh", "batch.packed_row(step,", "batch.packed_row(step * !PLANTED,")]),
    "a large pass": (H100, {"batch": 65, "lengths": None}, [("products/backward.cuh", "arguments.d_aspect, d), true", "arguments.d_aspect, d), !PLANTED")]),
}  # fmt: skip


def test_each_is_caught_by_the_first_call_that_would_run_it(tmp_path, monkeypatch):
    """One test, because they share a build."""
    native.skip_unless_linux_x86()
    every = FAULTS | SHARED_FAULTS
    faulty = faulty_module(tmp_path, {name: each[-1] for name, each in every.items()}, "kFp16")
    monkeypatch.setattr(emulator, "_load", lambda: faulty)
    for fault, (card, changes, _) in every.items():
        faulty[1].choose_fault(fault.encode())
        monkeypatch.setattr(gpu, "_warned", set())
        problem = dataclasses.replace(SOUND, **changes)

        # The wide kernels would take the turns instead, and the persistent ones are slow to emulate.
        allowed = ["wide", "registers", "per_step"][fault == "turns" :]
        if fault == "one block":
            allowed.insert(0, "one_block")
        unchecked = emulator.install(monkeypatch, *allowed)  # and so wrong, without a word
        emulator.configure(card)
        assert max(problem.errors(CUDA, torch.float16).values()) > CUDA.tolerance(torch.float16), (
            fault
        )

        kernel = emulator.install(monkeypatch, *allowed, checked=False)
        emulator.configure(card)
        SOUND.check(CUDA, torch.float16)
        assert kernel.algorithms_run() == {"one_block" if fault == "one block" else "registers"}, (
            fault
        )
        with pytest.warns(RuntimeWarning, match="will be slower.* differs from the reference"):  # noqa: PT031
            if fault in FAULTS:
                problem.check(CUDA, torch.float16)
            else:
                with pytest.raises(RuntimeError, match=r"cannot run: its 'per_step' .* differs"):
                    problem.check(CUDA, torch.float16)
        assert kernel.algorithms_run().isdisjoint(unchecked.algorithms_run()), fault
