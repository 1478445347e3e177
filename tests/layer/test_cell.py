"""AALSTMCell on the kernels, and as plain PyTorch for whatever is watching."""

import pickle

import pytest
import torch

from aalstm_cuda import AALSTMCell
from aalstm_cuda.backends import KERNELS

from ..helpers.problems import assert_same


@pytest.mark.parametrize("batch", [(3,), ()], ids=["batched", "unbatched"])
@pytest.mark.also_simulated("gpu-cuda-per_step")
def test_a_loop_on_a_kernel_agrees_with_the_reference(
    kernel, batch, monkeypatch, set_matmul_precision
):
    set_matmul_precision("tf32" if kernel.precision == "tf32" else "ieee")  # a cell's switch

    def loop(cell, x, aspect):
        state = None
        for token in x:
            state = cell(token, state, aspect)
        loss = state[0].mul_(2).sin().sum() + state[1].cos().sum()  # the results may be edited
        return state, torch.autograd.grad(loss, [x, aspect, *cell.parameters()])

    backend, calls = KERNELS[kernel.backend], []
    real = backend.forward
    monkeypatch.setattr(backend, "forward", lambda *given: calls.append(1) or real(*given))
    cell = AALSTMCell(17, 18, device=kernel.device, dtype=kernel.dtype, backend=kernel.backend)
    tensors = [kernel.randn(s, requires_grad=True) for s in [(2, *batch, 17), (*batch, 18)]]
    found = loop(cell, *tensors)
    cell.backend = "reference"
    assert_same(
        found, loop(cell.double(), *(each.double() for each in tensors)), kernel.tolerance()
    )
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_traced_cell_holds_only_torchs_operators(trace):
    cell, arguments = AALSTMCell(4, 6), _arguments()
    traced = trace(cell, arguments)
    assert "aalstm::" not in str(traced.inlined_graph)
    assert_same(traced(*arguments), cell(*arguments), 1e-5)


@pytest.mark.slow
def test_an_exported_cell_holds_only_torchs_operators():
    cell, arguments = AALSTMCell(4, 6), _arguments()
    program = torch.export.export(cell, arguments)
    assert "torch.ops.aalstm" not in program.graph_module.code
    for module in (program.module(), torch.compile(cell, fullgraph=True, backend="aot_eager")):
        assert_same(module(*arguments), cell(*arguments), 1e-5)


def _arguments():
    return torch.randn(3, 4), (*torch.randn(2, 3, 6),), torch.randn(3, 6)


def test_an_empty_batch():
    h, c = AALSTMCell(4, 6)(torch.zeros(0, 4), None, torch.zeros(0, 6))
    assert h.shape == c.shape == (0, 6)


def test_a_cell_that_was_pickled_without_a_backend():
    cell, x = AALSTMCell(4, 6), torch.randn(3, 4)
    expected = cell(x, None, None)
    del cell.backend
    assert_same(pickle.loads(pickle.dumps(cell))(x, None, None), expected, tolerance=0)
