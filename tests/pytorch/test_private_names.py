"""Each private name of torch that the layer uses still means what it did."""

import sys
import types

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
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


def test_what_surrounds_a_checkpoint():
    with torch.autograd.graph.save_on_cpu():
        assert _internals.has_saved_tensor_hooks()
    assert upstream_gradient(lambda _: _internals.is_in_backward(), torch.sum)
    assert (_internals.has_saved_tensor_hooks(), _internals.is_in_backward()) == (False, False)


def test_has_only_a_default_device():
    with torch.device("cpu"):
        assert _internals.has_only_a_default_device()
        with torch.overrides.BaseTorchFunctionMode():
            assert not _internals.has_only_a_default_device()


def test_autocast_settings():
    with torch.autocast("cpu"):
        usual = _internals.autocast_settings("cpu")
        with torch.backends.mkldnn.flags(enabled=False):
            assert _internals.autocast_settings("cpu") not in (usual, None)
        assert _internals.autocast_settings("cuda") is None


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_onednn_takes(dtype, trains, is_enabled):
    lstm, x = torch.nn.LSTM(2, 3, dtype=dtype), torch.ones(1, 1, 2, dtype=dtype)
    with torch.backends.mkldnn.flags(enabled=is_enabled), torch.set_grad_enabled(trains):
        with torch.profiler.profile() as profile:
            lstm(x)
        names = [event.name for event in profile.events()]
        assert _internals.onednn_takes(dtype) == ("aten::mkldnn_rnn_layer" in names)


def test_the_composite_kernel_is_not_the_compilers_loop():
    lstm, x, h = torch.nn.LSTM(2, 3, 2, dropout=1), torch.ones(4, 1, 2), torch.zeros(2, 1, 3)
    arguments = x, [h, h], _internals.flat_weights(lstm), True, 2, 1.0, True, False, False
    found = _internals.composite_kernel("lstm.input")(*arguments)[0]
    assert (torch.equal(found, lstm(x)[0]), found.grad_fn.name()) == (
        True,
        lstm(x)[0].grad_fn.name(),
    )


def test_with_operators():
    forward = _internals.with_operators(torch.nn.LSTMCell.forward, lstm_cell=lambda x, *_: x)
    cell, x = torch.nn.LSTMCell(2, 3), torch.ones(1, 2)
    assert (forward(cell, x) is x, len(cell(x))) == (True, 2)


def test_without_dynamo():
    graphs, inner = [], _internals.without_dynamo(lambda x: (lambda: x.cos())())
    lstm = torch.nn.LSTM(3, 3)  # whose frames Dynamo passes over, and goes on beneath
    lstm.forward = types.MethodType(lambda self, x: inner(x) if self.bias else None, lstm)
    torch.compile(lambda x: lstm(x.sin()), backend=lambda g, _: graphs.append(g.code) or g)(X)
    assert not any("cos" in code for code in graphs)
    inner = lambda x: x.cos()  # noqa: E731
    torch.compile(lambda x: lstm(x.sin()), backend=lambda g, _: graphs.append(g.code) or g)(X)
    assert any("cos" in code for code in graphs)


def test_device_kernel():
    cell, x, h = torch.nn.GRUCell(3, 4), torch.randn(2, 3), torch.randn(2, 4)
    with torch.inference_mode():
        arguments = x.clone(), h.clone(), *cell.parameters()
        found = _internals.device_kernel("gru_cell")(torch._C._dispatch_keys(x), *arguments)
        assert torch.equal(found, cell(x, h))


def test_forget_dispatches():
    operator = torch.ops.aten.gru_cell.default
    operator._get_dispatch(torch._C.DispatchKey.AutogradCPU)
    assert operator._dispatch_cache
    _internals.forget_dispatches("gru_cell")
    assert not operator._dispatch_cache


def test_is_expanded_weight():
    layer, answers = torch.nn.Linear(3, 2), []
    layer.register_forward_pre_hook(
        lambda m, _: answers.append(_internals.is_expanded_weight(m.weight))
    )
    call_for_per_sample_grads(layer)(torch.ones(2, 3)), layer(X)
    assert answers == [True, False]


def test_with_current_weights():
    lstm = prune.identity(torch.nn.LSTM(3, 4), "weight_hh_l0")
    lstm.weight_hh_l0_orig.data.fill_(2)
    assert (_internals.with_current_weights(lstm).weight_hh_l0 == 2).all()
    assert not (lstm.weight_hh_l0 == 2).any()
