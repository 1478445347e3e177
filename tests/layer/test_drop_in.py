"""LSTM and LSTMCell stand in for torch's own classes."""

import copy
import inspect
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import _per_sample_grad
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

from aalstm_cuda import AALSTM, LSTM, AALSTMCell, LSTMCell, restore_lstms

from ..helpers.problems import assert_same

PAIRS = pytest.mark.parametrize(
    ("ours", "torchs"), [(LSTM, nn.LSTM), (LSTMCell, nn.LSTMCell)], ids=["LSTM", "LSTMCell"]
)


def twins(ours, torchs, *arguments, **keywords):
    theirs = torchs(*arguments, **keywords)
    own = ours(*arguments, **keywords)
    own.load_state_dict(theirs.state_dict())
    return own, theirs


@PAIRS
def test_it_has_torchs_constructor_parameters_and_initial_values(ours, torchs):
    documented = torchs.__base__ if torchs is nn.LSTM else torchs  # nn.LSTM's takes *args
    theirs = [p for p in inspect.signature(documented).parameters.values() if p.name != "mode"]
    own = [p for p in inspect.signature(ours).parameters.values() if p.kind != p.KEYWORD_ONLY]
    assert [(p.name, p.default) for p in own] == [(p.name, p.default) for p in theirs]
    states = []
    for kind in (ours, torchs):
        torch.manual_seed(0)
        states.append(kind(4, 6).state_dict())
    assert list(states[0]) == list(states[1])
    assert_same(*states, tolerance=0)
    assert isinstance(ours(4, 6), torchs)


def test_lengths_cells_and_regularisers_are_those_of_aalstm():
    options = {"zoneout": 0.3, "recurrent_dropout": 0.2, "weight_dropout": 0.1}
    lstm, x = LSTM(4, 6, 2, bidirectional=True, **options), torch.randn(5, 3, 4)
    found, calls = [], {"lengths": [5, 2, 0], "return_cells": True}
    for layer, aspect in ((lstm, ()), (AALSTM.from_lstm(lstm, **options), (None,))):
        torch.manual_seed(0)
        found.append(layer(x, None, *aspect, **calls))
    assert_same(*found, tolerance=0)


def test_dropout_between_layers_draws_torchs_masks():
    own, theirs = twins(LSTM, nn.LSTM, 4, 6, 3, True, True, 0.5, dtype=torch.float64)
    x = torch.randn(3, 5, 4).double()
    for given in (x, pack_padded_sequence(x, [5, 2, 4], True, enforce_sorted=False)):
        found = []
        for module in (own, theirs):
            torch.manual_seed(0)
            output, state = module(given)
            gradients = torch.autograd.grad(state[0].sum(), list(module.parameters()))
            found.append((output.data, state, gradients))
        assert_same(*found)


@pytest.mark.parametrize("batch", [(3,), ()], ids=["batched", "unbatched"])
@pytest.mark.parametrize("kind", [LSTM, LSTMCell, AALSTM, AALSTMCell])
def test_the_state_can_be_detached_in_place(kind, batch):
    if kind in (LSTM, LSTMCell) and not batch:
        pytest.skip("torch's own classes return views of an unbatched state")
    is_cell, module = kind in (LSTMCell, AALSTMCell), kind(4, 6)
    aspect = [torch.randn(*batch, 6)] if kind in (AALSTM, AALSTMCell) else []
    state = None
    for _ in range(2):  # truncated backpropagation
        result = module(torch.randn(*() if is_cell else (5,), *batch, 4), state, *aspect)
        state = result if is_cell else result[1]
        state[0].sum().backward()
        for tensor in state:
            tensor.detach_()
    assert not any(tensor.requires_grad for tensor in state)


@PAIRS
@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_a_copy_still_runs_on_the_kernel(ours, torchs, clone, passes):
    own, theirs = twins(ours, torchs, 4, 6)
    x = torch.randn(3, 4)
    assert_same(clone(own)(x), theirs(x), 1e-5)
    assert passes == ["cpu"]


def test_per_sample_gradients():
    found, x = [], torch.randn(3, 5, 4).double()  # in float32, torch takes oneDNN and fails
    for module in twins(LSTM, nn.LSTM, 4, 6, batch_first=True, dtype=x.dtype):
        _per_sample_grad.call_for_per_sample_grads(module, batch_size=3)(x)[0].sum().backward()
        found.append([parameter.grad_sample for parameter in module.parameters()])
    assert_same(*found, tolerance=0)


def test_per_sample_gradients_of_what_torch_lacks_are_refused():
    call = _per_sample_grad.call_for_per_sample_grads(LSTM(4, 6), batch_size=3)
    with pytest.raises(RuntimeError, match=r"use torch\.func\.vmap"):
        call(torch.randn(5, 3, 4), lengths=[5, 4, 3])


@PAIRS
def test_a_flop_counter_counts_what_it_does_for_torchs(ours, torchs):
    counts = []
    for module in twins(ours, torchs, 4, 6, dtype=torch.float64):
        with FlopCounterMode(display=False) as counter:
            module(torch.randn(3, 4).double())
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@PAIRS
def test_dynamo_makes_the_graphs_that_it_makes_of_torchs(ours, torchs, passes):
    found, x = [], torch.randn(3, 4)
    for module in twins(ours, torchs, 4, 6):
        torch.compiler.reset()
        graphs = []

        def record(graph, _, graphs=graphs):
            graphs.append(graph)
            return graph

        output = torch.compile(lambda x, m=module: m(x.sin())[0].cos(), backend=record)(x)
        found.append((len(graphs), output))
    assert found[0][0] == found[1][0]
    assert passes == (["cpu"] if ours is LSTM else [])  # a cell's arithmetic is in the graph
    assert_same(found[0][1], found[1][1], 1e-5)


@PAIRS
def test_a_strict_export(ours, torchs):
    own, theirs = twins(ours, torchs, 4, 6)
    x = torch.randn(3, 4)
    exported = torch.export.export(own, (x,), strict=True)
    assert ("aalstm" in exported.graph_module.code) == (ours is LSTM and torch.__version__ < "2.10")
    assert_same(exported.module()(x), theirs(x), 1e-5)


@pytest.mark.filterwarnings("ignore")
def test_the_older_onnx_exporter_takes_the_layer_by_itself():
    files = [io.BytesIO(), io.BytesIO()]
    for module, file in zip(twins(LSTM, nn.LSTM, 4, 6), files, strict=True):
        torch.onnx.export(module, (torch.ones(5, 1, 4),), file, dynamo=False)
    graphs = [pytest.importorskip("onnx").load_from_string(f.getvalue()).graph for f in files]
    assert [n.op_type for n in graphs[0].node] == [n.op_type for n in graphs[1].node]


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="unexpected keyword argument 'length'"):
        LSTM(4, 6)(torch.ones(5, 3, 4), length=[5, 4, 3])


@PAIRS
@pytest.mark.skipif(torch.__version__ < "2.10", reason="this torch exports an LSTM only strictly")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_exported_and_traced_programs_do_not_need_this_package(ours, torchs, trace):
    own, theirs = twins(ours, torchs, 4, 6)
    x = torch.randn(3, 4)
    exported, traced = torch.export.export(own, (x,), strict=False), trace(own, (x,))
    assert "aalstm" not in exported.graph_module.code
    assert "aalstm::" not in str(traced.inlined_graph)
    assert_same((exported.module()(x), traced(x)), (theirs(x), theirs(x)), 1e-5)


@PAIRS
def test_torch_func_and_double_backward(ours, torchs):
    found, x = [], torch.randn(3, 4).double()
    for module in twins(ours, torchs, 4, 6, dtype=torch.float64):
        leaf = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(module(leaf)[0].sum(), leaf, create_graph=True)
        penalty = torch.autograd.grad(slope.square().sum(), list(module.parameters()))
        found.append((penalty, torch.func.jacrev(lambda x, m=module: m(x)[0])(x)))
    assert_same(*found)


@PAIRS
def test_a_dtype_that_no_kernel_takes_is_left_to_torch(ours, torchs):
    own, theirs = twins(ours, torchs, 4, 6, dtype=torch.complex64)
    x = torch.randn(3, 4, dtype=torch.complex64)
    assert torch.equal(own(x)[0], theirs(x)[0])


@PAIRS
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_script_and_fx_say_what_to_do_and_then_work(ours, torchs):
    model, x = nn.Sequential(ours(4, 6)), torch.randn(3, 4)
    expected = model(x)
    tools = [torch.fx.symbolic_trace, *([torch.jit.script] if hasattr(torch.jit, "trace") else [])]
    for tool in tools:
        with pytest.raises(RuntimeError, match="restore_lstms"):
            tool(model)
    restore_lstms(model)
    for tool in tools:
        assert_same(tool(model)(x), expected, 1e-5)


def test_a_checkpoint_loads_strictly_in_both_directions():
    file = io.BytesIO()
    own, theirs = twins(LSTM, nn.LSTM, 4, 6, 2, bidirectional=True, proj_size=3)
    own.reset_parameters()
    torch.save(own.state_dict(), file)
    file.seek(0)
    theirs.load_state_dict(torch.load(file, weights_only=True))
    packed = pack_padded_sequence(torch.randn(5, 3, 4), [5, 3, 2])
    output, state = own(packed)
    assert isinstance(output, PackedSequence)
    assert_same((output.data, state), (theirs(packed)[0].data, theirs(packed)[1]), 1e-5)
