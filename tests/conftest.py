import gc
import importlib.util
import os
import re
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from aalstm_cuda import _internals, backends

from . import interpreter, simulated_card, targets
from .simulated_card import tier

if simulated_card.is_in_use:
    from .simulated_card.operators import on_host

    interpreter.prepare()
    interpreter.work_in_place(on_host)
elif importlib.util.find_spec("triton") and not torch.cuda.is_available():
    interpreter.prepare()

settings.register_profile(
    "seeded",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("few", settings.get_profile("seeded"), max_examples=15)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# Triton's interpreter is slow, and its two launch shapes run one kernel. Both are held to the
# reference's outputs and gradients; what these tests add to that is shown with the other shape.
_SAME_IN_BOTH_SHAPES = re.compile("gradcheck|papers_shape|asked_for_alone|test_autograd.py")


@pytest.fixture(autouse=True)
def _known_state():
    """A fixed seed, one thread and no TF32, with anything left behind by torch.empty made NaN."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # torch.export wants convolutions and RNNs to agree
    torch._C._set_deterministic_algorithms(True, warn_only=True)


@pytest.fixture(autouse=True, scope="module")
def _frozen_imports():
    """accelerate and torch.compile collect garbage, which would walk every library each time."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report leaks at exit


def pytest_itemcollected(item):
    arguments = getattr(getattr(item, "callspec", None), "params", {}).values()
    if any(isinstance(each, targets.Target) and each.device == "cuda" for each in arguments):
        item.add_marker("gpu")
    if item.get_closest_marker("gpu") and tier.takes(item.nodeid):
        item.add_marker("simulated")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_collection_modifyitems(config, items):
    """A target with one precision takes no test that is for another dtype. Nor are repeats run."""

    def is_mismatched(item):
        arguments = getattr(getattr(item, "callspec", None), "params", {})
        if "[interpreted-per_step" in item.nodeid and _SAME_IN_BOTH_SHAPES.search(item.nodeid):
            return True
        mark = item.get_closest_marker("dtype")
        dtype = mark.args[0] if mark else arguments.get("dtype")
        return dtype is not None and any(
            isinstance(each, targets.Target) and each.precision and each.dtype != dtype
            for each in arguments.values()
        )

    config.hook.pytest_deselected(items=[item for item in items if is_mismatched(item)])
    items[:] = [item for item in items if not is_mismatched(item)]
    # The long ones first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not item.get_closest_marker("native_build"))


_STOPPED = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    item.stash[_STOPPED] = call.excinfo is not None  # by a skip or a failure
    report = yield
    if report.skipped and report.longrepr[-1].endswith("needs a GPU"):
        report.longrepr = (__file__, None, "needs a GPU")  # one place, and so one line for them all
    return report


def target_fixture(choices):
    @pytest.fixture(params=choices, ids=lambda target: target.name)
    def fixture(request, monkeypatch):
        request.param.prepare(monkeypatch)
        kernel = backends.KERNELS.get(request.param.backend)
        if algorithm := request.param.algorithm:
            kernel.algorithms_run()  # forgets those of earlier tests
        yield request.param
        if algorithm:
            expected = set() if request.node.get_closest_marker("no_recurrence") else {algorithm}
            assert kernel.algorithms_run() == expected or request.node.stash.get(_STOPPED, False)

    return fixture


target = target_fixture([targets.REFERENCE, *targets.KERNELS])
kernel = target_fixture(targets.KERNELS)
fast_kernel = target_fixture(targets.FAST_KERNELS)
target_without_simulation = target_fixture([targets.REFERENCE, *targets.FAST_KERNELS])
gpu_kernel = target_fixture(targets.GPU_KERNELS)
register_kernel = target_fixture([t for t in targets.KERNELS if t.precision])
cpu_kernel = target_fixture(targets.CPU_KERNELS)


@pytest.fixture
def set_matmul_precision():
    usual = _internals.fp32_precision("cuda", "matmul")
    yield lambda precision: _internals.set_fp32_precision("matmul", precision)
    _internals.set_fp32_precision("matmul", usual)


@pytest.fixture
def trace():
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch no longer has torch.jit.trace")
    return torch.jit.trace


@pytest.fixture
def data_folder():
    if not os.environ.get("AALSTM_DATA"):
        pytest.skip("AALSTM_DATA does not name a folder with SemEval-2014 and GloVe")
    return Path(os.environ["AALSTM_DATA"])
