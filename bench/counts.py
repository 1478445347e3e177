"""What a training step asks of an H100 at H=300, counted in the tests' emulator."""

import importlib
import itertools
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch.profiler import ProfilerActivity, profile

from aalstm_cuda import _lengths

from .batches import make_batches
from .cases import SUITES, Case
from .contenders import Contender, make_run

_CPU = torch.device("cpu")
_PAPER = Case("paper", (), precision="default")
_LARGE = replace(_PAPER, batch=256, precision="fp16", form="list")

emulator: Any = importlib.import_module("tests.emulator")


def _prepared(case: Case, batches: slice, stubbed: bool) -> Contender:
    run = make_run("cuda", case, make_batches(case, _CPU)[batches], _CPU)
    emulator.configure(emulator.CARDS["H100"], stubbed=stubbed)
    return run


def launches(case: Case) -> int:
    """Ours, and cuBLAS calls, for the longest batch."""
    _prepared(case, slice(-1, None), stubbed=True)()
    log = emulator.log()
    return int(log.cooperative + log.plain + log.products)


def peak_megabytes(case: Case) -> float:
    """Of torch's allocations over all the batches, as bench.memory measures them on a GPU."""
    run = _prepared(case, slice(None), stubbed=True)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    recorded: Any = profiler.profiler
    events = [each for each in recorded.kineto_results.events() if each.name() == "[memory]"]
    sizes = [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]
    return float(max(itertools.accumulate(sizes)) / 1e6)


def packed_and_dense_megabytes(case: Case) -> tuple[float, float]:
    """The dense batch has as many sequences, and to the nearest step as many tokens."""
    batch, steps = len(case.lengths), round(sum(case.lengths) / len(case.lengths))
    dense = replace(case, lengths=(), batch=batch, steps=steps, form="padded")
    return peak_megabytes(case), peak_megabytes(dense)


def backward_log(case: Case) -> Any:
    """Of one batch of median length, which is really run."""
    run = _prepared(case, slice(6, 7) if case.steps is None else slice(1), stubbed=False)
    (batch,) = run.batches
    y = run.forward(batch)
    emulator.configure(emulator.CARDS["H100"])
    y.backward(batch.grad_y)
    return emulator.log()


# A tensor of lengths then counts as one on the device.
@mock.patch.object(_lengths, "_is_readable", mock.Mock(return_value=False))
def main() -> None:
    emulator.install_for_good(checked=True)
    for precision, form in itertools.product(
        ("default", "autocast"), ("padded", "list", "batch_first", "packed")
    ):
        count = launches(replace(_PAPER, precision=precision, form=form))
        print(f"B=16, {precision}, {form}: {count} launches")
    for case in (_PAPER, replace(_PAPER, precision="fp16"), replace(_LARGE, form="padded"), _LARGE):
        print(f"B={case.batch}, {case.precision}, {case.form}: {peak_megabytes(case):.1f} MB")

    for case in SUITES["packed"][3:]:
        packed, dense = packed_and_dense_megabytes(replace(case, precision="fp16", has_aspect=True))
        print(f"{case.name}, fp16: {packed:.1f} MB packed, {dense:.1f} MB as a dense batch")

    step, ragged = backward_log(replace(_LARGE, steps=1)), backward_log(_LARGE)
    lengths = _LARGE.batch_lengths()[6]
    tokens, width = sum(lengths), _LARGE.hidden
    print(f"B=256, fp16: backward's exchange writes {step.exchanged_bytes / 1e6:.2f} MB a step")
    print(f"Against what the real tokens of a shuffled batch need, {tokens} of them:")
    print(f"  padded: {len(lengths) * max(lengths) / tokens:.2f}x")
    print(f"  steps run: {ragged.exchanged_bytes / step.exchanged_bytes * 256 / tokens:.2f}x")
    needed = width**2 * (15 * tokens + 6 * len(lengths))
    print(f"  backward's products: {ragged.multiply_adds / needed:.2f}x")


if __name__ == "__main__":
    main()
