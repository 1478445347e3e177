import gc
import importlib.util
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from aalstm_cuda import _internals, _rule, _verdict, backends

from . import simulated_card
from .helpers import interpreter, targets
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


@pytest.fixture(autouse=True)
def _known_state():
    """A fixed seed, one thread and no TF32, with anything left behind by torch.empty made NaN."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # torch.export wants convolutions and RNNs to agree
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    _verdict._verdicts.clear()  # an earlier test may have put another kernel in a backend's place
    _rule.why_torch_is_faster.cache_clear()


@pytest.fixture(autouse=True, scope="module")
def _frozen_imports():
    """accelerate and torch.compile collect garbage, which would walk every library each time."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report leaks at exit


def _target_and_dtype(item):
    arguments = getattr(getattr(item, "callspec", None), "params", {})
    target = next((each for each in arguments.values() if isinstance(each, targets.Target)), None)
    mark = item.get_closest_marker("dtype")
    return target, mark.args[0] if mark else arguments.get("dtype")


def pytest_itemcollected(item):
    target, dtype = _target_and_dtype(item)
    if target:
        facts = {
            name: getattr(target, name) for name in ("name", "backend", "algorithm", "simulated")
        }
        item.add_marker(pytest.mark.target(**facts, bits=8 * (dtype or target.dtype).itemsize))
        if target.device == "cuda":
            item.add_marker("gpu")
    if item.get_closest_marker("gpu") and tier.takes(item, target):
        item.add_marker("simulated")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_collection_modifyitems(config, items):
    """A target with one precision takes no test that is for another dtype. Nor are repeats run."""

    def is_mismatched(item):
        target, dtype = _target_and_dtype(item)
        if target is targets.INTERPRETED[1] and item.get_closest_marker("one_triton_launch"):
            return True
        return bool(target and target.precision and dtype and target.dtype != dtype)

    config.hook.pytest_deselected(items=[item for item in items if is_mismatched(item)])
    items[:] = [item for item in items if not is_mismatched(item)]
    # The long ones first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not item.get_closest_marker("native_build"))


_STOPPED = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    item.stash[_STOPPED] = call.excinfo is not None  # by a skip or a failure
    report = yield
    if report.skipped and isinstance(report.longrepr, tuple):  # one place: a line for each reason
        report.longrepr = ("tests", None, report.longrepr[-1].removeprefix("Skipped: "))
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


@pytest.fixture
def passes(monkeypatch):
    """The backend of each forward pass that a kernel ran."""
    ran = []

    def watch(name):
        real = backends.KERNELS[name].forward
        monkeypatch.setattr(
            backends.KERNELS[name], "forward", lambda *given: ran.append(name) or real(*given)
        )

    watch("cpu")
    watch("cuda")
    return ran
