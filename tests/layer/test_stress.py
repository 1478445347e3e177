"""Threads, forks, long runs, large sizes and bad numbers."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from aalstm_cuda import AALSTM

from ..helpers import native
from ..helpers.problems import Problem, assert_same, on_target

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.mark.real_card  # it would take minutes to emulate
def test_threads_share_one_layer(fast_kernel):
    torch.set_num_threads(2)
    layer = fast_kernel.layer(32, 48, bidirectional=True)
    calls = [
        (fast_kernel.randn(3 + i, 1 + i % 7, 32), fast_kernel.randn(1 + i % 7, 48))
        for i in range(40)
    ]

    def step(call):
        y, _ = layer(call[0], aspect=call[1])
        return y, torch.autograd.grad(y.sin().sum(), list(layer.parameters()))

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(step, calls))
    assert_same(found, [step(call) for call in calls], tolerance=0)


@linux_only
def test_loader_workers_can_use_the_layer_after_a_fork():
    torch.set_num_threads(2)
    layer, x = AALSTM(64, 64, backend="cpu").requires_grad_(False), torch.randn(4, 9, 8, 64)

    def encode(one):
        return layer(one, aspect=one[0])[0]

    expected = [encode(one) for one in x]  # starts the parent's thread pool
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert_same(list(DataLoader(x, None, collate_fn=encode, **options)), expected, tolerance=0)


@linux_only
@pytest.mark.real_card  # it would take minutes to emulate
def test_memory_is_flat_over_ten_thousand_steps(fast_kernel):
    torch.use_deterministic_algorithms(False)
    layer, x = fast_kernel.layer(8, 8), fast_kernel.randn(6, 2, 8)

    def memory_after(steps):
        for step in range(steps):
            layer(x[: 1 + step % 6], aspect=x[0], lengths=[1, step % 2])[0].sum().backward()
        resident = 4096 * int(Path("/proc/self/statm").read_text().split()[1])
        return resident + torch.cuda.memory_allocated()

    gc.disable()  # a reference cycle would count as a leak
    try:
        warm = memory_after(500)
        assert memory_after(10_000) - warm < 10_000 * 100  # less than any tensor a step
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "problem",
    [Problem(10_000, 2, 3, 8, (10_000, 7_001)), Problem(2, 3, 8, 2048), Problem(3, 4096, 8, 24)],
    ids=["T=10000", "H=2048", "B=4096"],
)
@pytest.mark.real_card  # it would take minutes to emulate
@pytest.mark.slow
def test_large_sizes(fast_kernel, problem):
    torch.use_deterministic_algorithms(False)
    problem.check(fast_kernel, torch.float32)


@pytest.mark.parametrize("where", ["x", "aspect", "c0", "dy"])
def test_a_nan_stays_in_its_own_sequence(target, where):
    problem = Problem(3, 3, lengths=(2, 3, 3), bidirectional=True)
    layer, tensors = problem.make(torch.float64)
    layer = on_target(layer, target).requires_grad_(False)
    clean = problem.solve(layer, tensors)
    tensors[where].select(-2, 1)[..., 0] = torch.nan
    found = problem.solve(layer, tensors)
    assert found["grad x"][:, 1].isnan().any()
    for name in found:
        assert torch.equal(found[name][..., ::2, :], clean[name][..., ::2, :]), name


def test_chunks_with_their_state_equal_the_whole(target):
    layer = target.layer(4, 6, 2)
    x, aspect = target.randn(7, 3, 4, requires_grad=True), target.randn(3, 6, requires_grad=True)
    state, pieces = None, []
    for chunk in x.split([3, 1, 3]):
        y, state = layer(chunk, state, aspect=aspect)
        pieces.append(y)

    def with_gradients(y, state):
        return y, state, torch.autograd.grad(y.sin().sum(), [x, aspect, *layer.parameters()])

    whole = with_gradients(*layer(x, aspect=aspect))
    tolerance = target.tolerance() if target.precision else 1e-13
    assert_same(with_gradients(torch.cat(pieces), state), whole, tolerance)


@pytest.mark.real_card  # it would take minutes to emulate
def test_results_repeat_bit_for_bit(fast_kernel):
    torch.set_num_threads(2)
    problem = Problem(30, 20, 40, 70, tuple(range(11, 31)), layers=2, bidirectional=True)
    layer, tensors = problem.make(torch.float32)
    layer = on_target(layer, fast_kernel, torch.float32)
    first = problem.solve(layer, tensors)
    for other_size in range(1, 6):
        Problem(hidden=20 * other_size).check(fast_kernel, torch.float64)  # dirties the scratch
        assert_same(problem.solve(layer, tensors), first, tolerance=0)


@linux_only
@pytest.mark.slow
def test_running_out_of_memory_is_an_exception():
    script = """
import resource, torch, aalstm_cuda
torch.set_num_threads(1)
layer, x = aalstm_cuda.AALSTM(8, 2048, backend="cpu"), torch.zeros(1, 1, 8)
used = 4096 * int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25, -1))
# A call of only a few tokens would pack no weights, and so need little scratch.
for steps in (100, 100_000):  # no room for the kernel's scratch; then none for torch's tensors
    try:
        layer(x.expand(steps, 1, 8), aspect=None)
    except (MemoryError, RuntimeError) as error:
        print(type(error).__name__)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(layer(x, aspect=None)[0].isfinite().all().item())
"""
    assert native.run([sys.executable, "-c", script]).stdout.split() == [
        "MemoryError",
        "RuntimeError",
        "True",
    ]
