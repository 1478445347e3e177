"""nn.GRU on each kernel, against torch's own in float64. test_differential.py has its interface."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from aalstm_cuda import backends
from aalstm_cuda._call import Call, Weights
from aalstm_cuda._function import run_fused
from aalstm_cuda._layers import layers_of
from aalstm_cuda._lengths import packing_of
from aalstm_cuda.backends import reference, selfcheck
from aalstm_cuda.backends.cuda import CudaKernel

from .. import emulator
from ..conftest import target_fixture
from ..helpers import targets
from ..helpers.problems import assert_same
from .conftest import run_in, switched_on

# Each algorithm in one precision, and in TF32 the one whose exchange differs there.
native_kernel = target_fixture(
    [
        *targets.CPU_KERNELS,
        *(
            target
            for target in targets.KERNELS
            if target.backend == "cuda"
            and (target.precision in (None, "fp16") or target.name.endswith("registers-tf32"))
        ),
    ]
)


def results(module, run, x, h0):
    x, h0 = (t.detach().to(module.weight_ih_l0).requires_grad_() for t in (x, h0))
    y, h_n = run(module, x, h0)
    loss = (y.double() + 1).square().sum() + h_n.double().sin().sum()
    return [y, h_n, *torch.autograd.grad(loss, [x, h0, *module.parameters()])]


def compare(target, dtype, steps, batch, hidden, lengths=None, scale=1, **options):
    exact = nn.GRU(5, hidden, **options).to(dtype).double()
    directions = 1 + exact.bidirectional
    x = torch.randn(steps, batch, 5).to(dtype)
    h0 = (scale * torch.randn(directions, batch, hidden)).to(dtype)

    def packed(x):
        return pack_padded_sequence(x, lengths) if lengths else x

    def by_torch(module, x, h0):
        y, h_n = module(packed(x), h0)
        return y.data if lengths else y, h_n

    def by_kernel(module, x, h0):
        ((weights, _),) = layers_of([*module.parameters()], module.bias, directions, False)
        x, sizes = packed(x)[:2] if lengths else (x, None)
        packing = lengths and packing_of(sizes, len(x), batch)
        call = Call(x, None, h0, h0, weights, (), dtype, dtype, packing)
        return run_fused(target.backend, call, call.inputs())[:2]

    ours = copy.deepcopy(exact).to(target.device, dtype)
    found, expected = results(ours, by_kernel, x, h0), results(exact, by_torch, x, h0)
    assert_same(found, expected, target.tolerance(dtype))


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 6, "batch": 18, "hidden": 35, "bidirectional": True},
        {
            "steps": 6,
            "batch": 19,
            "hidden": 20,
            "lengths": sorted([1, 6, 3, 2] * 5)[:0:-1],
            "bidirectional": True,
        },
        {"steps": 1, "batch": 2, "hidden": 33, "bias": False},
        {"steps": 4, "batch": 3, "hidden": 90, "scale": 4},  # so that |h| stays above 2
    ],
    ids=["dense", "packed", "one step", "a large state"],
)
def test_each_kernel(native_kernel, options):
    compare(native_kernel, native_kernel.dtype, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("steps", "batch", "hidden"), [(60, 17, 48), (30, 15, 300), (500, 1, 7)])
def test_several_chunks_on_a_cpu(cpu_kernel, dtype, steps, batch, hidden):
    compare(cpu_kernel, dtype, steps, batch, hidden, bidirectional=True)


@pytest.mark.slow
@pytest.mark.parametrize("is_small", [True, False], ids=["small", "large"])
@pytest.mark.parametrize("algorithm", emulator.ALGORITHMS)
def test_every_layout_passes_its_check_under_autocast(monkeypatch, algorithm, is_small):
    emulator.install(monkeypatch)
    parts = selfcheck.PLAIN - {"aspect"} | {"gru", "autocast", "float32 c"}
    for layout in targets.layouts_of(algorithm, torch.float16):
        kernel = CudaKernel(algorithm, checks=False, layout=layout, is_small=is_small)
        case = selfcheck.Case(20, parts=parts)
        assert selfcheck.fault(kernel, torch.device("cpu"), torch.float16, case) is None


@pytest.mark.slow
def test_a_gru_gets_a_check_of_its_own(monkeypatch):
    cases = []
    monkeypatch.setattr(selfcheck, "fault", lambda *given: cases.append(given[-1]))
    emulator.install(monkeypatch, checked=False)
    x, h0 = torch.zeros(2, 3, 5), torch.zeros(1, 3, 6)
    for module in (nn.LSTM(5, 6), nn.GRU(5, 6)):
        weights = (Weights(*module.parameters(), None, None, None),)
        backends.KERNELS["cuda"].forward(
            Call(x, None, h0, h0, weights, (), x.dtype, x.dtype), False
        )
    assert ["gru" in case.parts for case in cases] == [False, True]


def test_the_reference_is_torchs():
    module, x, h0 = nn.GRU(3, 4, bidirectional=True), torch.randn(5, 2, 3), torch.randn(2, 2, 4)
    ((weights, _),) = layers_of([*module.parameters()], True, 2, False)
    y, h_n, _ = reference.layer(Call(x, None, h0, h0, weights, (), x.dtype, x.dtype))
    torch.testing.assert_close((y, h_n), module(x, h0))


@pytest.mark.parametrize("kind", [nn.GRU, nn.GRUCell])
def test_first_and_second_derivatives(kind, passes):
    is_cell = kind is nn.GRUCell
    module = (kind(2, 3) if is_cell else kind(2, 3, 2, bidirectional=True)).double()
    names = [name for name, _ in module.named_parameters()]
    shapes = [(2, 2), (2, 3)] if is_cell else [(3, 2, 2), (4, 2, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def run(x, h0, *weights):
        return torch.func.functional_call(module, dict(zip(names, weights, strict=True)), (x, h0))

    with switched_on():
        assert torch.autograd.gradcheck(run, (*inputs, *module.parameters()))
        assert torch.autograd.gradgradcheck(run, (*inputs, *module.parameters()), fast_mode=True)
    assert passes


class _Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        return operator(*arguments, **options or {})


def _backward_in_a_mode(module, x):
    loss = module(pack_padded_sequence(x, [5, 2]))[0].data.sum()
    with _Watching():
        return torch.autograd.grad(loss, x)


USES = {
    "torch.func": lambda m, x: torch.func.grad(lambda x: m(x)[0].sum())(x),
    "a checkpoint": lambda m, x: torch.autograd.grad(
        checkpoint(m, x, use_reentrant=False)[0].sum(), x
    ),
    "a batched backward": lambda m, x: torch.autograd.functional.jacobian(m, x, vectorize=True),
    "a backward in a mode": _backward_in_a_mode,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_rest_of_torch(use):
    module, x = nn.GRU(3, 4, 2).double(), torch.randn(5, 2, 3).double().requires_grad_()
    assert_same(run_in("switch", lambda m: use(m, x), module), use(module, x))


@pytest.mark.filterwarnings("ignore")
def test_a_traced_program(trace):
    module, x = nn.GRU(3, 4, 2).double(), torch.randn(5, 2, 3).double()
    assert_same(run_in("switch", lambda m: trace(m, x)(x), module), module(x))
