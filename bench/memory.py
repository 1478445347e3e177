"""Peak memory of one step, beyond its inputs and parameters."""

import ctypes
import dataclasses
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from .batches import make_batches
from .cases import Case
from .contenders import make_run


def peak_bytes(name: str, case: Case, device: torch.device) -> int | None:
    """None where it cannot be measured: a CPU outside Linux."""
    if device.type == "cuda":
        run = make_run(name, case, make_batches(case, device), device)
        run()  # cuBLAS and cuDNN allocate their workspaces once
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    if not Path("/proc/self/clear_refs").exists():
        return None
    # Resident memory of a fresh process: it also counts what oneDNN allocates for itself.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_resident_growth, name, case, torch.get_num_threads()).result()


def _resident_growth(name: str, case: Case, threads: int) -> int:
    torch.set_num_threads(threads)
    device = torch.device("cpu")
    small = dataclasses.replace(case, steps=2, hidden=16, lengths=case.lengths and (2, 1))
    make_run(name, small, make_batches(small, device), device)()  # pages in the libraries' code
    run = make_run(name, case, make_batches(case, device), device)
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    run()
    return _status_bytes("VmHWM") - before


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024
