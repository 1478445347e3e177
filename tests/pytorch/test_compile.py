"""torch.compile, torch.export, ONNX and the meta device."""

import io

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from aalstm_cuda import AALSTM
from aalstm_cuda.backends import KERNELS

from ..helpers.problems import assert_same
from ..helpers.targets import FAST_KERNELS

pytestmark = [pytest.mark.above_backends, pytest.mark.slow]


class Model(nn.Module):
    def __init__(self, target, dtype=torch.float64, **options):
        super().__init__()
        options = {"bidirectional": True, "batch_first": True, "aspect_size": 5, **options}
        self.layer, self.target, self.dtype = (
            target.layer(4, 6, 2, dtype=dtype, **options),
            target,
            dtype,
        )

    def forward(self, x, aspect, lengths):
        y, (h_n, c_n) = self.layer(x, aspect=aspect, lengths=lengths)
        return y.tanh(), h_n, c_n

    def example(self, steps, batch):
        lengths = (steps - 2 * torch.arange(batch, device=self.target.device)) % (steps + 1)
        x, aspect = (
            self.target.randn(s, dtype=self.dtype) for s in [(batch, steps, 4), (batch, 5)]
        )
        return x, aspect, lengths


_T, _B = Dim("steps"), Dim("batch")
DYNAMIC = ({0: _B, 1: _T}, {0: _B}, {0: _B})


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def with_gradients(module, x, aspect, lengths):
    x, aspect = x.clone().requires_grad_(), aspect.clone().requires_grad_()
    outputs = module(x, aspect, lengths)
    parameters = [parameter for _, parameter in sorted(module.named_parameters())]
    loss = sum(output.sin().sum() for output in outputs)
    return outputs, torch.autograd.grad(loss, [x, aspect, *parameters])


@pytest.mark.real_card  # for the kernels that Inductor compiles
def test_one_graph_serves_every_length_and_batch_size(fast_kernel):
    model, counter = Model(fast_kernel), CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for index, sizes in enumerate([(7, 3), (9, 2), (2, 19)]):
        arguments = model.example(*sizes)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            found = with_gradients(compiled, *arguments)
        assert_same(found, with_gradients(model, *arguments))
    assert any(graph.code.count("torch.ops.aalstm.layer") == 2 for graph in counter.graphs)


def test_another_release_does_not_reuse_this_ones_compiled_code(monkeypatch):
    """The caches are keyed by the graph, and outlive an upgrade that changes the reserve."""
    counter, layer = CompileCounterWithBackend("eager"), AALSTM(4, 6)
    for release in ("1.0", "1.1"):
        torch.compiler.reset()
        monkeypatch.setattr("aalstm_cuda._operators.__version__", release)
        torch.compile(layer, fullgraph=True, backend=counter)(torch.ones(2, 3, 4), aspect=None)
    assert len({graph.code for graph in counter.graphs}) == 2


@pytest.mark.parametrize("lengths", [None, [3, 1]], ids=["dense", "list"])
def test_other_calls_compile_whole(target_without_simulation, lengths):
    model = Model(target_without_simulation)
    compiled, (x, aspect, _) = (
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        model.example(3, 2),
    )
    assert_same(
        with_gradients(compiled, x, aspect, lengths), with_gradients(model, x, aspect, lengths)
    )
    with torch.no_grad():
        assert_same(compiled(x, None, lengths), model(x, None, lengths))


@pytest.mark.parametrize("is_packed", [False, True], ids=["padded", "packed"])
def test_compiled_autograd_takes_an_eager_forward(fast_kernel, is_packed):
    model = (Packed if is_packed else Model)(fast_kernel)
    arguments = model.example(3, 2)
    expected = with_gradients(model, *arguments)[1][2:]
    loss = sum(output.sin().sum() for output in model(*arguments))
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    assert_same([parameter.grad for _, parameter in sorted(model.named_parameters())], expected)


def test_numpy_lengths_and_indices_compile_whole():
    layer, x, aspect = AALSTM(4, 6), torch.randn(5, 3, 4), torch.randn(2, 6)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for lengths in ([5, 2, 0], [1, 3, 4]):
        options = {"lengths": np.array(lengths), "input_index": np.array([2, 0], np.int32)}
        assert_same(compiled(x, None, aspect, **options), layer(x, None, aspect, **options), 0)


def test_compiled_code_still_refuses_bad_lengths():
    compiled = torch.compile(AALSTM(4, 6), fullgraph=True, backend="aot_eager")
    with pytest.raises((RuntimeError, ValueError), match="lengths"):
        compiled(torch.zeros(3, 2, 4), aspect=None, lengths=torch.tensor([4, 1]))


@pytest.mark.parametrize("has_aspect", [True, False])
def test_opcheck(fast_kernel, has_aspect):
    def leaf(*shape):
        return fast_kernel.randn(shape, requires_grad=True)

    (weights,) = fast_kernel.layer(4, 6).all_weights
    inputs = [leaf(5, 3, 4), leaf(3, 6), leaf(1, 3, 6), leaf(1, 3, 6), *weights]
    if not has_aspect:
        inputs = [inputs[0], None, None, None, *weights[:4], None, None, None]
    call = (torch.tensor([5, 2, 0], device=fast_kernel.device), fast_kernel.backend)
    results = [torch.library.opcheck(torch.ops.aalstm.layer.default, (inputs, *call))]

    # The reserve has gaps that nothing writes, so its values cannot be compared.
    inputs = [tensor if tensor is None else tensor.detach() for tensor in inputs]
    forward, checks = torch.ops.aalstm.layer_forward.default, ("test_schema", "test_faketensor")
    results.append(torch.library.opcheck(forward, (inputs, *call), test_utils=checks))
    y, h_n, _, reserve = forward(inputs, *call)
    rest = (
        None,
        reserve.nan_to_num(),
        [y.cos(), h_n, None],
        [tensor is not None for tensor in inputs],
    )
    results.append(
        torch.library.opcheck(torch.ops.aalstm.layer_backward.default, (inputs, *call, *rest))
    )
    assert {outcome for result in results for outcome in result.values()} == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["auto", "cuda", "triton", "cpu", "reference"])
def test_the_meta_device(backend):
    with torch.device("meta"):
        layer, x = AALSTM(4, 6, 2, bidirectional=True, backend=backend), torch.empty(5, 3, 4)
        y, (h_n, _) = layer(x, aspect=torch.empty(3, 6), lengths=torch.tensor([1, 2, 3]))
    y.sum().backward()
    assert (y.shape, h_n.shape, layer.weight_ha_l1.grad.shape) == ((5, 3, 12), (4, 3, 6), (18, 6))
    layer.to_empty(device="cpu").reset_parameters()
    assert all(parameter.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_and_trains_at_other_sizes(fast_kernel, strict, tmp_path):
    model = Model(fast_kernel)
    program = torch.export.export(model, model.example(7, 3), dynamic_shapes=DYNAMIC, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    arguments = model.example(11, 5)
    found = with_gradients(torch.export.load(tmp_path / "model.pt2").module(), *arguments)
    assert_same(found, with_gradients(model, *arguments))


class Indexed(Model):
    def forward(self, x, aspect, lengths):
        index = torch.arange(x.shape[0] * 2, device=x.device) // 2
        options = {"lengths": lengths, "input_index": index, "return_cells": True}
        y, (h_n, _), cells = self.layer(x, None, aspect[index], **options)
        return y, h_n, cells


class Packed(Model):
    def forward(self, x, aspect, lengths):
        packed = pack_padded_sequence(x, lengths.clamp(min=1).cpu(), True, enforce_sorted=False)
        y, state = self.layer(packed, None, aspect)
        return pad_packed_sequence(y)[0], *state


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [Model, Indexed, Packed])
def test_a_trace_is_saved_and_runs_at_other_sizes(target_without_simulation, kind, trace, tmp_path):
    options = {"zoneout": 0.3, "proj_size": 2} if kind is Indexed else {}
    model = kind(target_without_simulation, **options).eval()
    trace(model, model.example(7, 3)).save(tmp_path / "model.pt")
    loaded, arguments = torch.jit.load(tmp_path / "model.pt"), model.example(11, 5)
    assert_same(with_gradients(loaded, *arguments), with_gradients(model, *arguments))


def test_one_graph_with_a_projection_serves_every_size(fast_kernel):
    check_one_graph(Model(fast_kernel, proj_size=2))


def test_one_graph_with_a_folded_projection_serves_every_size(monkeypatch):
    monkeypatch.setattr(KERNELS["cpu"], "takes_projections", False)
    check_one_graph(Indexed(FAST_KERNELS[0], proj_size=2))


def test_one_graph_with_every_extra_serves_every_size(fast_kernel):
    check_one_graph(Indexed(fast_kernel, recurrent_dropout=0.3, weight_dropout=0.3, zoneout=0.3))


def check_one_graph(model):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, sizes in enumerate([(7, 3), (9, 2)]):
        arguments, results = model.example(*sizes), []
        for module in (compiled, model):
            torch.manual_seed(1)
            with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
                results.append(with_gradients(module, *arguments))
        assert_same(*results)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("dynamo", [False, True][: 1 + (torch.__version__ < "2.8")])
def test_an_exporter_that_cannot_take_the_layer_says_what_it_needs(dynamo):
    model = Model(FAST_KERNELS[0], torch.float32).eval()
    with pytest.raises(RuntimeError, match=r"needs dynamo=True and torch 2\.8 or later"):
        torch.onnx.export(
            model, model.example(5, 3), None if dynamo else io.BytesIO(), dynamo=dynamo
        )


@pytest.mark.skipif(torch.__version__ < "2.8", reason="ONNX needs torch 2.8")
@pytest.mark.parametrize("ragged", [pytest.param(True, marks=pytest.mark.real_card), False])
def test_onnx_is_a_loop_that_runs_at_other_sizes(fast_kernel, ragged, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = (Indexed if ragged else Model)(fast_kernel, torch.float32, zoneout=0.3 * ragged).eval()
    count = 3 if ragged else 2

    def example(*sizes):
        return (*model.example(*sizes)[:count], None)[:3]

    dynamic = (*DYNAMIC[:count], None)[:3]
    program = torch.onnx.export(model, example(7, 3), dynamic_shapes=dynamic, dynamo=True)
    program.save(tmp_path / "model.onnx")
    nodes = program.model_proto.graph.node
    assert {node.domain for node in nodes} == {""}
    bodies = [
        each.g
        for node in nodes
        for each in node.attribute
        if node.op_type == "Scan" and each.name == "body"
    ]
    products = [sum(node.op_type in ("Gemm", "MatMul") for node in body.node) for body in bodies]
    assert products == [2] * 4  # only those with h, in two layers and two directions

    session = onnxruntime.InferenceSession(
        tmp_path / "model.onnx", providers=["CPUExecutionProvider"]
    )
    for sizes in [(7, 3), (23, 5), (1, 1)]:
        arguments = example(*sizes)
        names = [each.name for each in session.get_inputs()]
        feed = {
            name: value.cpu().numpy() for name, value in zip(names, arguments[:count], strict=True)
        }
        assert_same(
            [torch.tensor(each) for each in session.run(None, feed)], model(*arguments), 1e-5
        )
