"""The switch changes nothing but the speed. Where a class of ours can be exact, it is too."""
# ruff: noqa: E501

import copy
import io
import logging
import sys
import threading
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from aalstm_cuda import LSTMCell, backends, disable, enable
from aalstm_cuda.backends import gpu

from ..helpers import native
from ..helpers.problems import assert_same
from ..helpers.targets import set_precision
from .conftest import DEVICES, run_in, switched_on

X = torch.linspace(-1, 1, 60).view(5, 3, 4)


def gradients(module, y):
    return torch.autograd.grad(y.square().sum(), list(module.parameters()))


@pytest.mark.slow
def test_importing_registers_nothing_and_switching_imports_no_compiler():
    script = (
        "import sys, torch, aalstm_cuda; has = torch._C._dispatch_has_kernel_for_dispatch_key; "
        "assert not has('aten::lstm.input', 'AutogradCPU'); aalstm_cuda.enable(); "
        "torch.nn.LSTM(2, 2)(torch.ones(1, 2))[0].sum().backward(); "
        "assert has('aten::lstm.input', 'AutogradCPU') and 'torch._dynamo' not in sys.modules"
    )
    assert native.run([sys.executable, "-W", "error", "-c", script]).stdout == ""


def test_both_calls_can_be_repeated(passes):
    lstm = nn.LSTM(4, 6)
    for _ in range(2):
        enable(), enable(), lstm(X), disable(), disable(), lstm(X)
    assert (passes, type(lstm)) == (["cpu"] * 2, nn.LSTM)


@pytest.mark.parametrize("reentrant", [None, False, True], ids=["plain", "checkpoint", "reentrant"])
@pytest.mark.parametrize("flips", ["on", "off on", "on off", "on off on", "on off on off"])
def test_it_can_be_flipped_between_a_forward_and_its_backward_pass(flips, reentrant):
    lstm, x = nn.LSTM(4, 6, batch_first=True), X.clone().requires_grad_()
    expected, (before, *after) = gradients(lstm, lstm(x)[0]), flips.split()
    {"on": enable, "off": disable}[before]()
    y = (
        lstm(x)[0]
        if reentrant is None
        else checkpoint(lambda x: lstm(x)[0], x, use_reentrant=reentrant)
    )
    for flip in after:
        {"on": enable, "off": disable}[flip]()
    y.square().sum().backward()
    assert_same([parameter.grad for parameter in lstm.parameters()], expected, 1e-5)


def test_after_a_checkpoint_switching_off_still_ends_our_service(passes):
    lstm = nn.LSTM(4, 6)
    enable()
    checkpoint(lambda x: lstm(x)[0], X, use_reentrant=False).sum().backward()
    disable()
    checkpoint(lambda x: lstm(x)[0], X, use_reentrant=False).sum().backward()
    lstm(X)
    assert passes == ["cpu"] * 2


def test_other_threads_are_served_while_it_is_flipped(passes):
    lstm, results = nn.LSTM(4, 6), []
    enable()
    thread = threading.Thread(target=lambda: results.extend(lstm(X)[0] for _ in range(300)))
    thread.start()
    while thread.is_alive():
        if passes:
            disable(), enable()
    assert_same(results, [lstm(X)[0]] * 300, 1e-5)


# Each takes an LSTM and a cell, changes one after any replacement, and returns what it then gives.
def resized(lstm, cell):
    lstm.input_size, lstm.weight_ih_l0 = 2, nn.Parameter(lstm.weight_ih_l0[:, :2].clone())
    cell.weight_ih = nn.Parameter(cell.weight_ih[:, :2].clone())
    return lstm(X[..., :2]), cell(X[0, :, :2])


def flat_weights_set_by_hand(lstm, _):
    lstm._flat_weights = [weight * 0.5 for weight in lstm._flat_weights]
    return lstm(X)


def biases_added_and_removed(_, cell):
    cell.bias, cell.bias_hh = False, None
    return cell(X[0])


def state_kept_in_a_buffer(lstm, _):
    h, c = torch.zeros(1, 2, 6), torch.zeros(1, 2, 6)
    y, (h_n, c_n) = lstm(pack_sequence([X[:2, 0], X[:, 1]], enforce_sorted=False), (h, c))
    h.copy_(h_n.detach()), c.copy_(c_n.detach())
    return gradients(lstm, y.data)


def residual_added_to_the_input(lstm, _):
    lstm.batch_first, x = True, X.clone()
    x += lstm(x)[0][..., :4]
    return gradients(lstm, x)


def counted(forward, backward):
    def function(lstm, cell):
        with FlopCounterMode(display=False) if forward else nullcontext():
            y = checkpoint(lambda x: lstm(x)[0] + cell(x[0])[0], X, use_reentrant=False)
        with FlopCounterMode(display=False) if backward else nullcontext():
            return gradients(nn.ModuleList([lstm, cell]), y)

    function.__name__ = f"checkpoint_counted_{forward=}_{backward=}"
    return function


def spectral_norm_iterated_as_often(lstm, _):
    torch.manual_seed(0)
    parametrizations.spectral_norm(lstm, "weight_hh_l0")
    return [lstm(X) for _ in range(2)], lstm.parametrizations.weight_hh_l0[0]._u


def with_a_default_device(lstm, cell):
    with torch.device("cpu"):
        return lstm(X), cell(X[0])


def in_inference_mode(lstm, cell):
    with torch.inference_mode():
        return (
            lstm(X),
            cell(X[0]),
            copy.deepcopy(lstm).to("meta")(X.to("meta"))[0].new_ones(1, device="cpu"),
        )


def twice_differentiated(lstm, _):
    x = X.clone().requires_grad_()
    (slope,) = torch.autograd.grad(lstm.double()(x.double())[0].sum(), x, create_graph=True)
    return gradients(lstm, slope)


CHANGES = [resized, flat_weights_set_by_hand, biases_added_and_removed]
CHANGES += [spectral_norm_iterated_as_often, with_a_default_device, in_inference_mode]
ONLY_BY_THE_RULE = [state_kept_in_a_buffer, residual_added_to_the_input, twice_differentiated]
ONLY_BY_THE_RULE += [counted(False, True), counted(True, False), counted(True, True)]


@pytest.mark.filterwarnings("error:AALSTM")
@pytest.mark.parametrize(
    ("change", "way"),
    [(change, way) for change in CHANGES + ONLY_BY_THE_RULE for way in ("switch", "class")]
    + [(change, "cpu") for change in CHANGES],
)
def test_it_reads_what_torch_would_at_that_moment(change, way, passes):
    modules = nn.ModuleList([nn.LSTM(4, 6), nn.LSTMCell(4, 6)])
    expected = run_in("torch", lambda modules: change(*modules), modules)
    assert_same(run_in(way, lambda modules: change(*modules), modules), expected, 1e-5)
    assert bool(passes) != ("forward=True" in change.__name__)


@pytest.mark.parametrize("way", ["switch", "class", "cpu"])
def test_under_autocast_a_decoder_can_store_its_cells_results(way):
    def decode(modules):
        (lstm, cell), h, c, live = (
            modules,
            torch.zeros(3, 6),
            torch.zeros(3, 6),
            torch.tensor([0, 2]),
        )
        with torch.no_grad(), torch.autocast("cpu"):
            h[live], c[live] = cell(X[0, live], (h[live], c[live]))
            y, state = lstm(pack_sequence([X.flatten(0, 1)] * 3 + [X[0]]))
        return [each.dtype for each in (y.data, *state)]

    modules = nn.ModuleList([nn.LSTM(4, 6), nn.LSTMCell(4, 6)])
    assert run_in(way, decode, modules) == run_in("torch", decode, modules) == [torch.float32] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["switch", "class", "cuda"])
def test_on_a_gpu_the_layer_autocasts_to_float16_as_cudnn_does(way, passes):
    def run(lstm):
        with torch.autocast("cuda", torch.bfloat16):
            y, state = lstm(X.cuda())
        return y, *state

    lstm = nn.LSTM(4, 6)
    y, state = lstm(X)
    found = run_in(way, run, lstm.cuda())
    assert ([each.dtype for each in found], passes) == ([torch.float16] * 3, ["cuda"])
    assert_same(found, (y, *state), 2e-3)


class Doubled(nn.LSTM):
    def forward(self, x):
        return super().forward(2 * x)


def test_a_subclass_is_served_and_a_whole_model_is_pickled_as_torchs(passes):
    enable()
    Doubled(4, 6)(X)
    torch.save(model := nn.Sequential(nn.LSTM(4, 6)), file := io.BytesIO())
    with torch.serialization.safe_globals([nn.Sequential, nn.LSTM]):
        assert_same(torch.load(io.BytesIO(file.getvalue()))(X), model(X), tolerance=0)
    assert passes == ["cpu"] * 3


@pytest.mark.filterwarnings("ignore")
def test_quantisation_finds_its_classes():
    if not hasattr(getattr(torch.ao, "quantization", None), "quantize_dynamic"):
        pytest.skip("this torch no longer has quantize_dynamic")
    enable()
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.LSTM(4, 6)), {nn.LSTM})
    assert ("quantized" in type(model[0]).__module__, model(X)[0].shape) == (True, (5, 3, 6))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(4, 6, 2, bidirectional=True), nn.LSTMCell(12, 6)

    def forward(self, x):
        return self.cell(self.lstm(x.sin())[0][0])[0].cos()


def _onnx(model, **options):
    program = torch.onnx.export(
        model, (X,), file := None if options["dynamo"] else io.BytesIO(), **options
    )
    proto = (
        program.model_proto
        if file is None
        else pytest.importorskip("onnx").load_from_string(file.getvalue())
    )
    return [node.op_type for node in proto.graph.node]


def _compiled(model):
    torch.compiler.reset()
    graphs = []
    torch.compile(model, backend=lambda graph, _: graphs.append(graph.code) or graph)(X)
    return graphs


def _flops(model):
    with FlopCounterMode(display=False) as counter:
        model.double()(X.double()).sum().backward()
    return counter.get_total_flops()


def _kinds(graph):
    return [node.kind() for node in graph.nodes()]


def _targets(program):
    return [str(node.target) for node in program.graph.nodes]


TOOLS = {
    "trace": lambda model: _kinds(torch.jit.trace(model, X).inlined_graph),
    "export": lambda model: _targets(torch.export.export(model, (X,), strict=False)),
    "strict export": lambda model: _targets(torch.export.export(model, (X,), strict=True)),
    "decomposed": lambda model: _targets(torch.export.export(model, (X,)).run_decompositions()),
    "ONNX": lambda model: _onnx(model.eval(), dynamo=True),
    "older ONNX": lambda model: _onnx(model.eval(), dynamo=False),
    "compile": _compiled,
    "compile for inference": torch.inference_mode()(_compiled),
    "export for inference": torch.inference_mode()(
        lambda model: _targets(torch.export.export(model, (X,)).run_decompositions())
    ),
    "flops": _flops,
    "torch.func": lambda model: torch.func.jacfwd(model.double())(X.double()).tolist(),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_makes_the_same_thing_of_a_model(tool):
    def outcome(way):
        try:
            return run_in(way, TOOLS[tool], model)
        except Exception as error:
            return type(error)

    model = Model()
    found, expected = outcome("switch"), outcome("torch")
    assert found == expected
    if isinstance(expected, type):
        pytest.skip(f"this torch cannot do that by itself: {expected.__name__}")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tool", ["script", "trace", "export", "compile"])
def test_what_a_tool_made_is_served(tool, passes):
    if tool in ("script", "trace") and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch no longer has TorchScript")
    torch.compiler.reset()
    model = Model()
    expected = gradients(model, model(X))
    made = {
        "script": lambda: torch.jit.script(model),
        "trace": lambda: torch.jit.trace(model, X),
        "export": lambda: torch.export.export(model, (X,)).module(),
        "compile": lambda: torch.compile(model, backend="aot_eager"),
    }[tool]()
    enable()
    assert_same(gradients(made, made(X)), expected, 1e-5)
    assert passes[:2] == ["cpu"] * 2


@pytest.mark.parametrize("way", ["switch", "class"])
def test_the_log_says_once_what_served_each_kind_of_call(way, caplog):
    def run(modules):
        lstm, cell = modules
        lstm(X)  # before anyone is listening
        with caplog.at_level(logging.INFO, "aalstm_cuda"):
            for steps in (5, 3):
                lstm(X[:steps]), cell(X[0].half())
                with FlopCounterMode(display=False):
                    lstm(X)

    run_in(way, run, nn.ModuleList([nn.LSTM(4, 6), nn.LSTMCell(4, 6).half()]))
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", "nn.LSTM(4, 6) on cpu in torch.float32 runs on our kernels, which should be the faster"),
        ("INFO", "nn.LSTMCell(4, 6) on cpu in torch.float16 runs torch's own code, because we would convert the weights for only a few tokens"),
        ("INFO", "nn.LSTM runs torch's own code, because a compiler, tracer, mode or transform has to see torch's own operations"),
    ]  # fmt: skip


@DEVICES
def test_without_its_kernel_torch_runs_and_a_warning_says_so(device, monkeypatch, passes):
    monkeypatch.setattr(gpu, "_warned", set())
    monkeypatch.setattr(backends.KERNELS[device], "why_unusable", lambda *_: "it was not built")
    lstm, x = nn.LSTM(4, 6).to(device), X.to(device)
    with (
        switched_on(),
        pytest.warns(RuntimeWarning, match="leaves LSTMs and GRUs to torch.*was not built"),
    ):
        found = lstm(x)
    assert_same(found, lstm(x), tolerance=0)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_kernel_that_fails_its_check_gives_way_to_torch(monkeypatch):
    set_precision("tf32")
    monkeypatch.setitem(backends.KERNELS, "cuda", type(backends.KERNELS["cuda"])())
    monkeypatch.setattr(gpu.selfcheck, "fault", lambda *_: "is wrong")
    lstm, x = nn.LSTM(4, 6).cuda(), X.cuda()
    with switched_on():
        found = [lstm(x), lstm(x)]
    assert_same(found, [lstm(x)] * 2, tolerance=0)


def test_a_sparse_input_is_torchs_to_judge(passes):
    enable()
    cell = LSTMCell(4, 6, bias=False)
    assert_same(cell(X[0].to_sparse()), cell(X[0]), 1e-5)
    assert passes == ["cpu"]
