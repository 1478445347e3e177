"""Builds the emulated CUDA module, and puts it in the real one's place."""

import ctypes
import importlib.util
import sysconfig
from collections import namedtuple
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from aalstm_cuda import backends
from aalstm_cuda.backends import cuda

from ..gpu_check import ALGORITHMS
from ..helpers import native

# Bytes of shared memory: the most that a block can opt in to. From NVIDIA's table of capabilities.
Card = namedtuple("Card", "architecture multiprocessors shared_bytes")
CARDS = {
    "T4": Card(75, 40, 64 * 1024),
    "A100": Card(80, 108, 163 * 1024),
    "RTX3090": Card(86, 82, 99 * 1024),
    "L4": Card(89, 58, 99 * 1024),
    "H100": Card(90, 132, 227 * 1024),
    "B200": Card(100, 148, 227 * 1024),
    "RTX5090": Card(120, 170, 99 * 1024),
}
ORDERS = ["forward", "reversed", "shuffled"]
# How a share of the card shows itself: by refusing a launch, or only to those who ask.
SHARES = ["refusing", "green context", "affinity"]
PRECISIONS = ["fp64", "fp32", "tf32", "fp16", "bf16"]  # as enum Precision has them
LAYOUT_COUNT = 3  # of the register kernels; known before the build, to parametrise tests
STREAM = 0x57EA0

Log = namedtuple(
    "Log",
    "cooperative plain refused clusters products misaligned_products products_in_default_workspace "
    "multiply_adds exchanged_bytes cooperative_threads stream",
)
Plan = namedtuple("Plan", "algorithm layout units slices blocks threads shared_bytes turns slots")


FOLDER = native.ROOT / "build" / f"emulator-{sysconfig.get_config_var('SOABI')}"


def import_module(path, package):
    """The module, and its controls."""
    spec = importlib.util.spec_from_file_location(f"{package}._cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, ctypes.CDLL(str(path))


@cache
def _load():
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "lock"):
        native.cmake_build(Path(__file__).parent, FOLDER, "_cuda")
    (path,) = FOLDER.glob("_cuda.*.so")
    return import_module(path, "emulated")


def configure(card, order="shuffled", share=None, capturing=False, stubbed=False):
    """Chooses the device, and clears the log. A `share` is one of SHARES, and its size."""
    kind, usable = share or (SHARES[0], card.multiprocessors)
    _load()[1].configure(*card, usable, SHARES.index(kind), capturing, ORDERS.index(order), stubbed)


class BlasHandle(ctypes.Structure):
    _fields_ = (
        ("math_mode", ctypes.c_int),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
    )


def blas_handle():
    return BlasHandle.in_dll(_load()[1], "blas_handle")


def install(monkeypatch, *algorithms, checked=True, **plan):
    """Makes backend="cuda" take CPU tensors, and returns it. `checked` skips every first check."""
    native.skip_unless_linux_x86()
    configure(CARDS["H100"])
    monkeypatch.setattr(cuda, "_cuda", _load()[0])
    monkeypatch.setattr(cuda, "_import_error", None)
    module, handle = _load()[0], ctypes.addressof(blas_handle())
    functions = module.Torch(module.__file__, STREAM.__add__, handle.__int__, True)
    monkeypatch.setattr(cuda, "_torch", lambda: functions)
    kernel = cuda.CudaKernel(*algorithms, **plan, checks=not checked)
    monkeypatch.setitem(backends.KERNELS, "cuda", kernel)
    return kernel


def install_for_good(checked=False):
    """For the benchmarks. Returns a function that stubs every launch."""
    install(pytest.MonkeyPatch(), checked=checked)
    return lambda: configure(CARDS["H100"], stubbed=True)


def _read(function, kind, *arguments):
    values = (ctypes.c_int64 * len(kind._fields))()
    function(*arguments, values)
    return kind(*values)


def log():
    return _read(_load()[1].read_log, Log)


def plan(
    batch, hidden, directions, has_aspect, precision, backward, among=ALGORITHMS, ragged=False
):
    """What a pass would try first, of the algorithms `among` and the last."""
    names = _load()[0].algorithms
    allowed = sum(1 << names.index(name) for name in {*among, names[-1]})
    shape = (batch, hidden, directions, has_aspect)
    mode = (PRECISIONS.index(precision), backward, allowed, ragged)
    found = _read(_load()[1].read_plan, Plan, *shape, *mode)
    return found._replace(algorithm=names[found.algorithm])
