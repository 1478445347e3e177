"""Measures one case, and returns its record for the JSON file."""

import dataclasses
import statistics
from typing import Any

import torch

from aalstm_cuda import _internals
from aalstm_cuda.backends import KERNELS

from . import machine, memory, timing
from .batches import make_batches
from .cases import Case
from .contenders import make_run

Record = dict[str, Any]


def measure(case: Case, device: torch.device, threads: int, budget: float) -> Record:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    if device.type == "cuda":
        rnn = "tf32" if case.precision in ("tf32", "default") else "ieee"
        _internals.set_fp32_precision("rnn", rnn)
        _internals.set_fp32_precision("matmul", "tf32" if case.precision == "tf32" else "ieee")

    batches, runs, errors, failures = make_batches(case, device), {}, {}, {}
    is_kept = False
    for name in case.contenders:
        try:
            contender = make_run(name, case, batches, device)
            contender()
            runs[name] = timing.captured(contender, device) if case.graph else contender
            if contender.is_ours:
                errors[name] = contender.check(runs[name])
            runs[name]()
            if name == "drop-in" and device.type == "cuda":
                is_kept = _runs_on_our_kernels(contender)
        except RuntimeError as error:  # one peer that cannot run should not cost the other figures
            runs.pop(name, None)
            failures[name] = str(error).strip().splitlines()[0]

    machine.peak_flops(device, case.precision, threads)
    samples = timing.interleave(runs, device, budget) if runs else {}
    ours = samples.get(case.contenders[0])
    results: Record = {}
    for name, times in samples.items():
        results[name] = {"ms": _quartiles([1e3 * time / len(batches) for time in times])}
        if name in errors:
            results[name]["relative_error"] = errors[name]
        if ours:  # a ratio within each round, which drift between rounds cannot touch
            ratios = [theirs / own for theirs, own in zip(times, ours, strict=True)]
            results[name]["our_speed"] = _quartiles(ratios)
        if case.memory and name in case.contenders[:2]:
            results[name]["peak_bytes"] = memory.peak_bytes(name, case, device)

    peak = machine.peak_flops(device, case.precision, threads)
    lengths = case.batch_lengths()
    return {
        "case": dataclasses.asdict(case),
        "threads": threads,
        "rounds": len(ours or ()),
        "padding": 1 - sum(map(sum, lengths)) / sum(max(batch) * len(batch) for batch in lengths),
        "peak_gflops": peak / 1e9,
        "share_of_peak": ours and case.flops() * len(batches) / statistics.median(ours) / peak,
        "results": results,
        "is_kept": is_kept,  # by the drop-in class, on a GPU, and not left to cuDNN
        "failures": failures,
    }


def _runs_on_our_kernels(run: timing.Run) -> bool:
    kernel: Any = KERNELS["cuda"]
    kernel.algorithms_run()  # forgets those of earlier calls
    run()
    return bool(kernel.algorithms_run())


def _quartiles(values: list[float]) -> dict[str, float]:
    return dict(zip(("q1", "median", "q3"), statistics.quantiles(values, n=4), strict=True))
