"""What only a GPU can show: streams, graph capture, tensor-core rounding and real concurrency."""

import contextlib
import copy
import dataclasses
import functools
import sys

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

from aalstm_cuda import _internals, backends

from ..helpers import native
from ..helpers.problems import TOLERANCE, Problem, assert_same, dtype_id, on_target
from ..helpers.targets import Target

pytestmark = pytest.mark.real_card

LENGTHS = tuple(40 - 2 * b for b in range(16))
PAPER = Problem(40, 16, 300, 300, LENGTHS, bidirectional=True)


def paper(target):
    return dataclasses.replace(PAPER, hidden=min(PAPER.hidden, target.most_hidden()))


@contextlib.contextmanager
def skipping_what_does_not_fit():
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("the pinned algorithm cannot run"):
            raise
        pytest.skip(str(error))


def make_step(target, lengths=LENGTHS, packed=False):
    """A layer's forward and backward over an input that the test can overwrite."""
    dtype = target.dtype if target.precision else torch.float32
    layer = target.layer(64, 64, dtype=dtype, bidirectional=True)
    x, aspect = target.randn(40, 16, 64, dtype=dtype), target.randn(16, 64, dtype=dtype)

    def step():
        if packed:
            y = layer(pack_padded_sequence(x, lengths), aspect=aspect)[0].data
        else:
            y = layer(x, aspect=aspect, lengths=lengths)[0]
        return y.detach(), torch.autograd.grad(y.square().sum(), list(layer.parameters()))

    return x, step


@pytest.mark.dtype(torch.float32)
def test_tf32(gpu_kernel):
    _internals.set_fp32_precision("rnn", "tf32")
    paper(gpu_kernel).check(gpu_kernel, torch.float32, TOLERANCE[torch.float16])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=dtype_id)
@pytest.mark.parametrize(
    ("batch", "hidden"), [(16, 768), (100, 300), (300, 128), (20, 500), (5, 1100), (2000, 60)]
)
def test_larger_plans(gpu_kernel, batch, hidden, dtype):
    lengths = tuple(b * 5 % 8 for b in range(batch))
    with skipping_what_does_not_fit():
        Problem(7, batch, 32, hidden, lengths, bidirectional=True).check(gpu_kernel, dtype)


@functools.cache
def green_stream(multiprocessors):
    """With its context, which must outlive the memory that torch caches for the stream."""
    try:
        from torch.cuda.green_contexts import GreenContext

        context = GreenContext.create(num_sms=multiprocessors, device_id=0)
        return context.Stream(), context
    except (ImportError, AttributeError, RuntimeError) as error:
        pytest.skip(f"no green context with a stream: {error}")


@pytest.mark.dtype(torch.float16)
@pytest.mark.parametrize("multiprocessors", [16, 32])
def test_a_green_context_gets_a_plan_that_fits_it(gpu_kernel, multiprocessors):
    # A stream, since backward runs on another thread, whose current context is the whole card's.
    with torch.cuda.stream(green_stream(multiprocessors)[0]), skipping_what_does_not_fit():
        hidden = min(100, gpu_kernel.most_hidden())
        Problem(7, 256, 32, hidden, bidirectional=True).check(gpu_kernel, torch.float16)


@pytest.mark.parametrize("busy_first", [True, False], ids=["after", "before"])
def test_beside_long_kernels_on_other_streams(gpu_kernel, busy_first):
    """As under NCCL, they hold multiprocessors that our grid needs. It must not trap or hang."""
    problem = dataclasses.replace(paper(gpu_kernel), batch=64, lengths=LENGTHS * 4)
    dtype = gpu_kernel.dtype if gpu_kernel.precision else torch.float32
    layer, tensors = problem.make(dtype)
    layer = on_target(layer, gpu_kernel, dtype)
    tensors = {name: tensor.to("cuda", dtype) for name, tensor in tensors.items()}
    with skipping_what_does_not_fit():
        alone = problem.solve(layer, tensors)
    streams = [torch.cuda.Stream() for _ in range(8)]
    torch.cuda.synchronize()
    found = [] if busy_first else [problem.solve(layer, tensors)]
    for stream in streams:
        with torch.cuda.stream(stream):
            # One warp's registers are enough to keep a block of 255 a thread off a multiprocessor.
            torch.cuda._sleep(400_000_000)
    found += [problem.solve(layer, tensors) for _ in range(3)]
    torch.cuda.synchronize()
    assert_same(found, [alone] * len(found), tolerance=0)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=dtype_id)
def test_many_runs_give_the_same_bits(gpu_kernel, dtype):
    problem = paper(gpu_kernel)
    layer, tensors = problem.make(dtype)
    layer = on_target(layer, gpu_kernel, dtype)
    tensors = {name: tensor.to("cuda", dtype) for name, tensor in tensors.items()}
    first = problem.solve(layer, tensors)
    noise, other_stream = torch.randn(2048, 2048, device="cuda").half(), torch.cuda.Stream()
    for _ in range(50):
        with torch.cuda.stream(other_stream):  # so that blocks start, and words arrive, unevenly
            noise @ noise
        again = problem.solve(layer, tensors)
        assert all(torch.equal(again[name], first[name]) for name in first)


@pytest.mark.gpu
def test_the_matmul_switch_cannot_turn_ieee_into_tf32(set_matmul_precision):
    set_matmul_precision("tf32")
    backends.KERNELS["cuda"].algorithms_run()
    PAPER.check(Target("cuda", "cuda", "cuda"), torch.float32)
    assert backends.KERNELS["cuda"].algorithms_run() == {"persistent"}


def test_work_goes_to_the_current_stream(gpu_kernel):
    x, step = make_step(gpu_kernel)
    expected, values = step(), x.clone()
    x.fill_(torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream now reads the NaNs
        x.copy_(values)
        found = step()
    torch.cuda.synchronize()
    assert_same(found, expected, tolerance=1e-6)


@pytest.mark.parametrize("form", ["list", "cpu", "cuda", "packed"])
def test_the_host_never_waits_and_a_graph_replays(gpu_kernel, form):
    lengths = torch.tensor(LENGTHS, device=form) if form in ("cpu", "cuda") else LENGTHS
    x, step = make_step(gpu_kernel, lengths, packed=form == "packed")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same(captured, step(), tolerance=1e-6)


def test_a_first_use_inside_a_capture_is_refused_until_it_is_warmed_up(gpu_kernel, monkeypatch):
    _, step = make_step(gpu_kernel)
    expected, graph = step(), torch.cuda.CUDAGraph()  # cuBLAS, too, has to start outside a capture
    fresh = copy.copy(backends.KERNELS[gpu_kernel.backend])
    fresh._faults, fresh._checked_plans = {}, {}
    monkeypatch.setitem(backends.KERNELS, gpu_kernel.backend, fresh)
    refused = pytest.raises(RuntimeError, match="before capturing")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refused:
        step()
    step()
    with torch.cuda.graph(graph):
        captured = step()
    graph.replay()
    assert_same(captured, expected, tolerance=1e-6)


@pytest.mark.also_simulated
def test_a_tensor_on_another_gpu_runs_there(gpu_kernel):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    problem = Problem()
    layer, tensors = problem.make(gpu_kernel.dtype)
    found = problem.solve(on_target(layer, gpu_kernel).to("cuda:1"), tensors)
    assert_same(found, problem.solve(layer, tensors), gpu_kernel.tolerance())
    assert torch.cuda.current_device() == 0


@pytest.mark.dtype(torch.float16)
def test_offsets_past_two_billion_elements(gpu_kernel):
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB of GPU memory")
    layer = gpu_kernel.layer(16, 64, dtype=torch.float16)
    x = gpu_kernel.randn(160, 32768, 16, dtype=torch.float16, requires_grad=True)
    aspect = gpu_kernel.randn(32768, 64, dtype=torch.float16)

    def last_sequences(count):
        y, _ = layer(x[:, -count:], aspect=aspect[-count:])
        return y[:, -4:].clone(), torch.autograd.grad(y[:, -4:].sum(), x)[0][:, -4:].clone()

    with skipping_what_does_not_fit():
        assert_same(last_sequences(32768), last_sequences(4), TOLERANCE[torch.float16])


@pytest.mark.gpu
def test_bad_lengths_on_the_gpu_trip_an_assertion():
    """In a process of its own, because a device assertion ends the CUDA context."""
    script = (
        "import torch, aalstm_cuda; layer = aalstm_cuda.AALSTM(4, 6, backend='cuda').cuda();"
        "layer(torch.zeros(3, 1, 4).cuda(), aspect=None, lengths=torch.tensor([4]).cuda());"
        "torch.cuda.synchronize()"
    )
    output = native.run([sys.executable, "-c", script], check=False).stdout
    assert "device-side assert" in output
    assert "lengths must lie between 0 and" in output
    assert "batch.cuh" in output  # our own assertion, and not one of torch's
