"""Each private name of torch that the layer uses still means what it did."""

import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from aalstm_cuda import AALSTM, _internals

from ..helpers import native

X = torch.ones(3, requires_grad=True)


def inside_vmap(question):
    answers = []
    torch.vmap(lambda x: answers.append(question(x)) or x)(X)
    return answers[0]


def test_is_under_torch_func():
    assert inside_vmap(lambda _: _internals.is_under_torch_func())
    assert not _internals.is_under_torch_func()


def test_without_torch_func():
    assert inside_vmap(_internals.without_torch_func) is _internals.without_torch_func(X) is X


@pytest.mark.parametrize(
    ("question", "context"),
    [
        (_internals.is_transformed, forward_ad.dual_level),
        (_internals.count_dispatch_modes, lambda: FlopCounterMode(display=False)),
        (
            lambda: not _internals.cudnn_is_enabled(),
            lambda: torch.backends.cudnn.flags(enabled=False),
        ),
    ],
    ids=["forward AD", "a dispatch mode", "no cuDNN"],
)
def test_a_context_is_noticed(question, context):
    with context():
        assert question()
    assert not question()


def upstream_gradient(question, loss, *arguments, **options):
    answers, y = [], 2 * X
    y.register_hook(lambda gradient: answers.append(question(gradient)))
    torch.autograd.grad(loss(y), X, *arguments, **options)
    return answers[0]


def test_is_backward_transformed():
    def question(gradient):
        return _internals.is_backward_transformed([None, gradient], False)

    assert upstream_gradient(question, torch.sin, torch.eye(3), is_grads_batched=True)
    assert upstream_gradient(question, torch.sum, create_graph=True)
    assert not upstream_gradient(question, torch.sum)


def test_without_lazy_zeros():
    def is_dropped(gradient):
        return _internals.without_lazy_zeros([gradient])[0] is None

    assert upstream_gradient(is_dropped, lambda y: y.sgn().sum())
    assert not upstream_gradient(is_dropped, lambda y: 0 * y.sum())


def test_below_autograd():
    inputs = [torch.zeros(2, 1, 4), None, None, None, *AALSTM(4, 6).all_weights[0][:4], *[None] * 3]
    assert torch.ops.aalstm.layer(inputs, None, "cpu")[0].requires_grad
    with _internals.below_autograd():
        assert not torch.ops.aalstm.layer(inputs, None, "cpu")[0].requires_grad


def test_without_compiled_autograd():
    graphs = []
    with torch._dynamo.compiled_autograd._enable(lambda graph: graphs.append(graph) or graph):
        with _internals.without_compiled_autograd():
            torch.autograd.grad(X.sin().sum(), X)
        assert not graphs
        torch.autograd.grad(X.sin().sum(), X)
    assert len(graphs) == 1


def test_assert_without_waiting():
    _internals.assert_without_waiting(torch.tensor(True), "unseen")
    with pytest.raises(RuntimeError, match="our message"):
        _internals.assert_without_waiting(torch.tensor(False), "our message")


@pytest.mark.gpu
def test_the_current_device_stream_and_blas_handle():
    raw_stream, blas_handle = _internals.raw_stream_and_blas_handle_getters()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert raw_stream(_internals.current_cuda_device()) == stream.cuda_stream
        assert blas_handle() == torch.cuda.current_blas_handle()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_is_jit_tracing(trace):
    answers = []
    trace(lambda x: answers.append(_internals.is_jit_tracing()) or x, X, check_trace=False)
    assert (answers, _internals.is_jit_tracing()) == ([True], False)


@pytest.mark.parametrize(("rnn", "matmul"), [("tf32", "ieee"), ("ieee", "tf32")])
def test_fp32_precision(rnn, matmul, set_matmul_precision):
    _internals.set_fp32_precision("rnn", rnn)
    set_matmul_precision(matmul)
    assert [_internals.fp32_precision("cuda", name) for name in ("rnn", "matmul")] == [rnn, matmul]


def test_scan():
    total, sums = _internals.scan()(lambda s, x: (s + x, s + x), torch.zeros(1), torch.ones(3, 1))
    assert (total.tolist(), sums.tolist()) == ([3], [[1], [2], [3]])


def test_mark_constant():
    calls = []

    def answer():
        calls.append(None)
        return 2

    _internals.mark_constant(answer)
    compiled = torch.compile(lambda x: x * answer(), fullgraph=True, backend="eager")
    assert [compiled(X).tolist() for _ in range(2)] == [[2, 2, 2]] * 2
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("version", "has_one"), [("2.9.1", True), ("2.14.1+cu130", True), ("2.15.0a0+git", False)]
)
def test_blas_handle_has_workspace(monkeypatch, version, has_one):
    monkeypatch.setattr(torch, "__version__", version)
    assert _internals.blas_handle_has_workspace() == has_one


@pytest.mark.slow
def test_a_torch_without_the_exchange_api_gives_the_same_verdicts():
    """As before 2.10, where the kernels ask a tensor's attributes instead."""
    hide = "import torch, pytest, sys; torch.Tensor.__dlpack_c_exchange_api__ = None"
    selection = "smoke and (target(backend='cpu') or not target)"
    files = ["tests/backends/test_agreement.py", "tests/cpu/test_kernel.py"]
    native.run([sys.executable, "-c", f"{hide}; sys.exit(pytest.main())", "-m", selection, *files])
