"""Mixed precision, higher derivatives, torch.func, and the other things that autograd can do."""

import copy
import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call, grad, jacfwd, jacrev, vmap
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from aalstm_cuda import AALSTM, AALSTMCell

from ..helpers.problems import TOLERANCE, assert_same, dtype_id

pytestmark = [pytest.mark.above_backends, pytest.mark.one_triton_launch]

LENGTHS = [5, 2, 4]


class Call:
    """A layer with its arguments."""

    def __init__(self, target, dtype=None):
        self.layer = target.layer(4, 6, 2, bidirectional=True, aspect_size=5, dtype=dtype)
        self.x = target.randn(5, 3, 4, dtype=dtype, requires_grad=True)
        self.aspect = target.randn(3, 5, dtype=dtype, requires_grad=True)
        self.leaves = [self.x, self.aspect, *self.layer.parameters()]

    def run(self, x=None):
        return self.layer(self.x if x is None else x, aspect=self.aspect, lengths=LENGTHS)[0]

    def gradients(self, y, **options):
        return torch.autograd.grad(y.to(self.x.dtype).sin().sum(), self.leaves, **options)


@pytest.fixture
def call(target_without_simulation):
    return Call(target_without_simulation)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=dtype_id)
@pytest.mark.also_simulated("gpu-cuda-per_step", "gpu-triton-whole")
def test_autocast_keeps_parameters_and_gradients_in_float32(target, dtype):
    call = Call(target, torch.float32)
    call.layer.backend = "reference"
    exact, call.layer.backend = call.run(), target.backend
    with torch.autocast(target.device, dtype):
        y, from_narrow_input = call.run(), call.run(call.x.to(dtype))
    found = call.gradients(y)
    assert y.dtype == dtype
    assert torch.equal(y, from_narrow_input)
    assert {gradient.dtype for gradient in found} == {torch.float32}
    assert_same((y, found), (exact, call.gradients(exact)), TOLERANCE[dtype])


def with_a_long_memory(module):
    """c then only decays, by sigmoid(6) a step."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.zero_()
            if name.startswith("bias_ih"):
                parameter.view(4, -1)[1] = 6
    return module


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=dtype_id)
@pytest.mark.also_simulated("gpu-cuda-per_step")
def test_autocast_carries_a_float32_c_from_call_to_call(target, dtype):
    layer = with_a_long_memory(AALSTM(2, 3, backend=target.backend, device=target.device))
    x, aspect = torch.zeros(1, 2, 2, device=target.device), torch.ones(2, 3, device=target.device)
    # Not one of these values, nor of their gradients, fits in 16 bits.
    c0 = torch.linspace(1.0001, 1.3001, 6, device=target.device).view(1, 2, 3).requires_grad_()
    state, decay = (torch.zeros_like(c0), c0), torch.tensor(6.0).sigmoid().item() ** 3
    with torch.autocast(target.device, dtype):
        for _ in range(3):
            _, state = layer(x, state, aspect * 0)
        others = [layer(x, hx, aspect)[1][1] for hx in (None, (state[0], state[1].to(dtype)))]
    assert [each.dtype for each in (*state, *others)] == [dtype, *[torch.float32] * 3]
    found = state[1], *torch.autograd.grad(state[1], c0, c0.detach())
    assert_same(found, (c0 * decay, c0 * decay), 1e-5)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_decoding_from_no_state_under_autocast_keeps_a_long_memory(backend):
    layer, state = AALSTM(8, 32, backend=backend).requires_grad_(False), None
    layer.bias_ih_l0[:32], layer.bias_ih_l0[32:64] = -7, 7  # each step adds little, and keeps much
    x, aspect = torch.randn(1000, 4, 8) + 1, torch.randn(4, 32) * 0.3
    with torch.autocast("cpu", torch.bfloat16):
        for word in x.split(1):
            _, state = layer(word, state, aspect)
    assert_same(state[1], layer(x, None, aspect)[1][1], 1.6e-2)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_cell_keeps_c_in_float32_under_autocast(backend):
    cell, x = with_a_long_memory(AALSTMCell(2, 3, backend=backend)), torch.zeros(1, 2)
    state = torch.zeros(1, 3), torch.ones(1, 3)
    with torch.autocast("cpu", torch.bfloat16):
        first = cell(x.bfloat16(), None, None)
        for _ in range(365):
            state = cell(x, state, None)
    assert [each.dtype for each in first] == [torch.bfloat16, torch.float32]
    assert state[1].tolist()[0] == pytest.approx([(1 + math.exp(-6)) ** -365] * 3, rel=1e-4)


@pytest.mark.dtype(torch.float32)
@pytest.mark.also_simulated("gpu-cuda-per_step")
def test_autocast_around_backward_alone_changes_nothing(kernel):
    call = Call(kernel, torch.float32)
    y = call.run()
    expected = call.gradients(y, retain_graph=True)
    with torch.autocast(kernel.device, torch.bfloat16):
        assert_same(call.gradients(y)[0], expected[0], tolerance=0)


def test_a_gradient_scaler_skips_overflows_and_then_steps(target_without_simulation):
    device, call = target_without_simulation.device, Call(target_without_simulation, torch.float32)
    weight, expected = call.layer.weight_ha_l0, copy.deepcopy(call)
    before, optimizer = weight.detach().clone(), torch.optim.SGD(call.layer.parameters(), lr=1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**24, backoff_factor=2.0**-16)
    for overflows in (True, False):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = call.run().float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(weight, before) == overflows
    expected.run().sum().backward()
    assert_same(before - weight, expected.layer.weight_ha_l0.grad, TOLERANCE[torch.float16])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(call, reentrant):
    checkpoint(call.run, call.x, use_reentrant=reentrant).sin().sum().backward()
    assert_same([leaf.grad for leaf in call.leaves], call.gradients(call.run()))


def test_inference_mode(call):
    with torch.inference_mode():
        y = call.run(call.x.clone())
    assert_same(y, call.run(), tolerance=0)


def test_saved_tensor_hooks_see_everything_that_is_kept(fast_kernel):
    call, shapes = Call(fast_kernel), []

    def pack(tensor):  # and hands it back with other strides
        shapes.append(tensor.shape)
        return torch.stack([tensor.detach()] * 2, dim=-1)

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda stacked: stacked[..., 0]):
        y = call.run()
    assert [len(shape) for shape in shapes].count(4) == 2  # each layer's reserve
    assert_same(call.gradients(y), call.gradients(call.run()))


def test_backward_in_eval_mode_and_twice(target):
    call = Call(target)
    call.layer.eval()
    y = call.run()
    assert_same(call.gradients(y, retain_graph=True), call.gradients(y), tolerance=0)


def test_frozen_parameters_are_not_asked_of_the_kernel(fast_kernel, monkeypatch):
    from aalstm_cuda.backends import KERNELS

    kind, asked = type(KERNELS[fast_kernel.backend]), []
    layer, x = fast_kernel.layer(4, 6).requires_grad_(False), fast_kernel.randn(5, 3, 4)
    layer.weight_ha_l0.requires_grad_()
    y, _ = layer(x, aspect=fast_kernel.randn(3, 6))

    def backward(*arguments, real=kind.backward):
        gradients = real(*arguments)
        asked.extend(g.shape for g in gradients if g is not None)
        return gradients

    monkeypatch.setattr(kind, "backward", backward)
    y.sum().backward()
    assert asked == [layer.weight_ha_l0.shape]


def test_editing_a_weight_before_backward_raises(fast_kernel):
    layer = fast_kernel.layer(4, 6)
    y, _ = layer(fast_kernel.randn(5, 3, 4), aspect=None)
    layer.weight_hh_l0.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_gradgradcheck(target_without_simulation):
    target = target_without_simulation
    layer = target.layer(2, 2, bidirectional=True)

    def run(x, aspect, h0, c0, weight):
        options = {"aspect": aspect, "lengths": [3, 1]}
        y, state = functional_call(layer, {"weight_ha_l0": weight}, (x, (h0, c0)), options)
        return y, *state

    shapes = [(3, 2, 2), (2, 2), (2, 2, 2), (2, 2, 2), (6, 2)]
    arguments = [target.randn(shape, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(run, arguments, fast_mode=True)


@pytest.mark.dtype(torch.float64)
def test_a_gradient_penalty_when_the_aspect_comes_from_the_input(kernel):
    layer, x = kernel.layer(6, 6), kernel.randn(5, 3, 6, requires_grad=True)

    def penalty_gradients():
        state = x[:1].tanh()  # one tensor as both h0 and c0
        y, _ = layer(x, (state, state), aspect=x.mean(0), lengths=LENGTHS)
        (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.square().sum() + y.sum(), [x, *layer.parameters()])

    found, layer.backend = penalty_gradients(), "reference"
    assert_same(found, penalty_gradients())


def test_func_grad_with_functional_call(call):
    def loss(parameters):
        options = {"aspect": call.aspect, "lengths": LENGTHS}
        return functional_call(call.layer, parameters, call.x, options)[0].sin().sum()

    found = grad(loss)(dict(call.layer.named_parameters()))
    assert_same(list(found.values()), call.gradients(call.run())[2:])


def test_vmap_gives_each_examples_gradient(call):
    def loss(parameters, x, aspect, length):
        options = {"aspect": aspect, "lengths": length[None]}
        return functional_call(call.layer, parameters, x, options)[0].sin().sum()

    parameters, lengths = (
        dict(call.layer.named_parameters()),
        torch.tensor(LENGTHS, device=call.x.device),
    )
    each = vmap(grad(loss), (None, 1, 0, 0))(parameters, call.x, call.aspect, lengths)
    for b in range(3):
        alone = loss(parameters, call.x[:, b], call.aspect[b], lengths[b])
        assert_same([g[b] for g in each.values()], torch.autograd.grad(alone, call.leaves[2:]))


def test_jacobians_by_every_route(call):
    def run(x):
        return call.run(x)[1, :, ::5]

    expected = torch.autograd.functional.jacobian(run, call.x)
    assert_same(jacrev(run)(call.x), expected)
    assert_same(jacfwd(run)(call.x), expected)
    assert_same(torch.autograd.functional.jacobian(run, call.x, vectorize=True), expected)

    tangent = torch.randn_like(call.x)
    with torch.no_grad(), forward_ad.dual_level():
        found = forward_ad.unpack_dual(run(forward_ad.make_dual(call.x, tangent))).tangent
    assert_same(found, (expected * tangent).sum((2, 3, 4)))


@pytest.mark.parametrize("layers", [1, 2])
def test_a_gradient_that_is_lazily_zero(fast_kernel, layers):
    layer, x = fast_kernel.layer(4, 6, layers), fast_kernel.randn(5, 3, 4, requires_grad=True)
    y, (h_n, c_n) = layer(x, aspect=None)
    found = torch.autograd.grad(y.sgn().sum() + h_n.sgn().sum() + c_n.sum(), x, retain_graph=True)
    assert_same(found, torch.autograd.grad(c_n.sum(), x), tolerance=0)


def test_lazily_negated_tensors(fast_kernel):
    def results(negated):
        y, _ = layer(negated(x), aspect=negated(aspect))
        return y, torch.autograd.grad(y, [x, aspect, *layer.parameters()], negated(upstream))

    layer = fast_kernel.layer(4, 6)
    x, aspect, upstream = (
        fast_kernel.randn(s, requires_grad=True) for s in [(5, 3, 4), (3, 6), (5, 3, 6)]
    )
    assert_same(results(torch._neg_view), results(torch.neg), tolerance=0)


def test_enable_grad_inside_inference_mode(call):
    with torch.inference_mode(), torch.enable_grad():
        y = call.run(call.x.detach().clone())
    assert_same(y, call.run(), tolerance=0)


def test_modes_and_subclasses_see_the_operators(fast_kernel):
    seen = []

    class Dispatch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            seen.append(str(function))
            return function(*arguments, **(options or {}))

    class Function(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            seen.append(str(function))
            return function(*arguments, **(options or {}))

    class Subclass(torch.Tensor):
        pass

    def ours():
        names = [name.split(".")[1] for name in seen if name.startswith("aalstm.")]
        seen.clear()
        return names

    layer, x = fast_kernel.layer(4, 6), fast_kernel.randn(5, 3, 4)
    outside = layer(x, aspect=None)[0]
    with Dispatch():
        layer(x, aspect=None)
        outside.sum().backward()
    assert ours() == ["layer_forward", "layer_backward"]
    with Function():
        layer(x, aspect=None)
    assert ours() == ["layer"]
    assert type(layer(x.as_subclass(Subclass), aspect=None)[0]) is Subclass


@pytest.mark.parametrize("bad", [9, -1])
@pytest.mark.parametrize("transform", ["grad", "vmap", "vmap of grad", "compiled vmap"])
def test_bad_lengths_are_refused_under_torch_func(transform, bad):
    layer, x = AALSTM(4, 6, backend="reference"), torch.randn(5, 2, 4)

    def loss(x, lengths):
        return layer(x, aspect=None, lengths=lengths)[0].sum()

    run = grad(loss) if "grad" in transform else loss
    run = vmap(run, (None, 0)) if "vmap" in transform else run
    run = (
        torch.compile(run, fullgraph=True, backend="aot_eager") if "compiled" in transform else run
    )
    good, wrong = (torch.tensor([[1, 2], [5, last]]) for last in (0, bad))
    run(x, good if "vmap" in transform else good[1])
    with pytest.raises(RuntimeError, match=r"lengths must lie between|is out of bounds"):
        run(x, wrong if "vmap" in transform else wrong[1])
