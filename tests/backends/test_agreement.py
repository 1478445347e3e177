"""The contract that every backend meets, through the public layer."""

import dataclasses
import itertools

import pytest
import torch
from hypothesis import given, settings
from torch import nn
from torch.func import functional_call

from aalstm_cuda import AALSTM
from aalstm_cuda.backends import KERNELS, cuda

from ..helpers.problems import TOLERANCE, Problem, assert_same, dtype_id, on_target, problems
from ..helpers.targets import layouts_of

all_dtypes = pytest.mark.parametrize("dtype", TOLERANCE, ids=dtype_id)
full_dtypes = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=dtype_id)

RAGGED = Problem(lengths=(2, 5, 0, 3), batch=4, bidirectional=True)


@all_dtypes
def test_random_problems_agree_with_the_reference(kernel, dtype):
    if dtype.itemsize == 2 and kernel.algorithm in (None, "per_step"):
        pytest.skip("this kernel's index arithmetic is judged more sharply in 32 and 64 bits")
    if dtype == torch.float32 and kernel.simulated and kernel.backend == "triton":
        pytest.skip("the interpreter is slow, and has had the same problems in float64")
    is_slow = kernel.simulated or kernel.backend == "triton"  # which compiles for each H
    # A folded projection may nearly double H.
    largest = 20 if kernel.simulated else int(min(70, kernel.most_hidden() / 2))

    @settings(max_examples=6 if is_slow else settings().max_examples)
    @given(problems(largest, KERNELS[kernel.backend].takes_projections))
    def check(problem):
        if dtype.itemsize == 2 or kernel.precision:
            problem.check_tiny_tensors_together(kernel, dtype)
        else:
            problem.check(kernel, dtype)

    check()


@all_dtypes
@pytest.mark.parametrize("hidden", [1, 17])
@pytest.mark.smoke
def test_awkward_sizes_agree_with_the_reference(kernel, dtype, hidden):
    lengths = tuple(index * 3 % 5 for index in range(19))
    Problem(4, 19, 7, hidden, lengths, bidirectional=True, strided=True).check(kernel, dtype)


@pytest.mark.dtype(torch.bfloat16)
def test_a_tiny_gradient_whose_terms_cancel_is_within_a_rounding_of_them(kernel):
    """weight_ha has three elements here. Against their own size, the error is 4.6%."""
    if kernel.algorithm != "persistent":
        pytest.skip("every kernel rounds the terms alike")
    problem = Problem(1, 24, 1, 1, (1,) * 24, bias=False, form="packed", seed=22)
    (layer, tensors), name = problem.make(torch.bfloat16), "grad weight_ha_l0"

    def term(sequence):
        alone = {n: tensors[n] * sequence[:, None] for n in ("dy", "dh_n", "dc_n")}
        return problem.solve(layer, tensors | alone)[name]

    terms = torch.stack([term(sequence) for sequence in torch.eye(24)])
    cancellation = terms.abs().sum(0).norm() / terms.sum(0).norm()
    assert cancellation > 40
    assert problem.errors(kernel, torch.bfloat16)[name] < cancellation * 2**-8
    problem.check_tiny_tensors_together(kernel, torch.bfloat16)


@pytest.mark.smoke
def test_every_layout_agrees_with_the_reference(register_kernel, monkeypatch):
    """In turns, and small enough for compute-sanitizer."""
    problem = Problem(6, 35, 3, 35, tuple(b % 7 for b in range(35)), bidirectional=True)
    problem.check(register_kernel, register_kernel.dtype)
    algorithm = register_kernel.algorithm
    if algorithm in ("one_block", "cluster"):  # whose layout follows from H
        for aspect in (True, False):
            for hidden in range(
                31, register_kernel.most_hidden(aspect), 32 if algorithm == "one_block" else 94
            ):
                Problem(3, 5, 3, hidden, (3, 0, 2, 3, 1), aspect=aspect).check(
                    register_kernel, register_kernel.dtype
                )
        return
    for layout in layouts_of(algorithm, register_kernel.dtype, register_kernel.device):
        pins = {"layout": layout, "copies": 3, "most_teams": 3, "most_slots": 2}
        pinned = cuda.CudaKernel(algorithm, checks=False, **pins)
        monkeypatch.setitem(KERNELS, "cuda", pinned)
        problem.check(register_kernel, register_kernel.dtype)
        assert pinned.algorithms_run() == {algorithm}


@all_dtypes
@pytest.mark.one_triton_launch
@pytest.mark.not_sanitized
def test_the_papers_shape_agrees_with_the_reference(kernel, dtype):
    if kernel.backend == "triton" and kernel.simulated and dtype != torch.float32:
        pytest.skip("the interpreter takes ten seconds for each dtype at this size")
    steps = 2 if kernel.simulated else 50  # 50 steps are more than one of the CPU's chunks
    lengths = tuple(steps - index * 7 % steps for index in range(16))
    hidden = min(300, kernel.most_hidden())
    Problem(steps, 16, 300, hidden, lengths, bidirectional=not kernel.simulated).check(
        kernel, dtype
    )


@pytest.mark.parametrize(
    ("aspect", "state", "bias"), list(itertools.product([False, True], repeat=3))
)
def test_optional_arguments(kernel, aspect, state, bias):
    dataclasses.replace(RAGGED, aspect=aspect, state=state, bias=bias).check(kernel, kernel.dtype)


@pytest.mark.dtype(torch.float64)
@pytest.mark.parametrize(
    ("aspect_size", "proj_size"),
    [(2, 0), (3, 0), (None, 0), (2, 1)],
    ids=["aspect", "aspect_size", "plain", "proj_size"],
)
@pytest.mark.one_triton_launch
@pytest.mark.not_sanitized
def test_gradcheck(target, aspect_size, proj_size):
    if target.simulated and (aspect_size == 3 or proj_size):
        pytest.skip("both projections are applied above these kernels, and simulation is slow")
    layers = 1 if target.simulated else 2
    layer = target.layer(
        2, 2, layers, bidirectional=True, proj_size=proj_size, aspect_size=aspect_size
    )
    names = [name for name, _ in layer.named_parameters()]

    def run(x, h0, c0, aspect, *parameters):
        options = {"aspect": aspect if aspect_size else None, "lengths": [3, 1]}
        weights = dict(zip(names, parameters, strict=True))
        y, (h_n, c_n) = functional_call(layer, weights, (x, (h0, c0)), options)
        return y, h_n, c_n

    shapes = [(3, 2, 2), (2 * layers, 2, proj_size or 2), (2 * layers, 2, 2), (2, aspect_size or 2)]
    arguments = [
        *(target.randn(shape, requires_grad=True) for shape in shapes),
        *layer.parameters(),
    ]
    thorough = not target.simulated
    assert torch.autograd.gradcheck(
        run, arguments, fast_mode=not thorough, check_undefined_grad=thorough
    )


def _outputs_and_gradients(result, leaves):
    y, (h_n, c_n) = result
    loss = y.sin().sum() + h_n.cos().sum() + c_n.square().sum()
    return y, h_n, c_n, torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize(
    ("zeros", "proj_size"), [(True, 0), (False, 0), (True, 2)], ids=["zeros", "None", "proj_size"]
)
def test_without_an_aspect_it_is_nn_lstm(target, zeros, proj_size):
    lstm = nn.LSTM(4, 6, 2, bidirectional=True, proj_size=proj_size).to(
        target.device, torch.float64
    )
    layer = AALSTM.from_lstm(lstm.to(target.dtype), backend=target.backend)
    x, h0, c0 = (
        target.randn(s, requires_grad=True) for s in [(5, 3, 4), (4, 3, proj_size or 6), (4, 3, 6)]
    )
    shared = [getattr(layer, name) for name, _ in lstm.named_parameters()]
    ours = layer(x, (h0, c0), aspect=x.new_zeros(3, 6) if zeros else None)
    theirs = lstm.double()(x.double(), (h0.double(), c0.double()))
    assert_same(
        _outputs_and_gradients(ours, [x, h0, c0, *shared]),
        _outputs_and_gradients(theirs, [x, h0, c0, *lstm.parameters()]),
        target.tolerance(),
    )


def test_with_constant_aspect_gates_it_is_nn_lstm_over_x_and_the_aspect(target):
    layer = target.layer(4, 6)
    nn.init.zeros_(layer.weight_aa_l0)
    nn.init.zeros_(layer.weight_ha_l0)
    x, aspect = target.randn(5, 3, 4, requires_grad=True), target.randn(3, 6, requires_grad=True)

    lstm = nn.LSTM(10, 6, dtype=torch.float64, device=target.device)
    a_i, a_f, a_o = (gate.diag() for gate in layer.bias_a_l0.double().sigmoid().chunk(3))
    weights = {name: getattr(layer, name) for name, _ in lstm.named_parameters()}
    diagonals = torch.cat([a_i, a_f, torch.zeros_like(a_i), a_o])
    weights["weight_ih_l0"] = torch.cat([layer.weight_ih_l0, diagonals], dim=1)
    weights = {name: weight.double() for name, weight in weights.items()}
    oracle = functional_call(lstm, weights, torch.cat([x, aspect.expand(5, 3, 6)], dim=2).double())

    leaves = [x, aspect, layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_a_l0]
    assert_same(
        _outputs_and_gradients(layer(x, aspect=aspect), leaves),
        _outputs_and_gradients(oracle, leaves),
        target.tolerance(),
    )


@pytest.mark.parametrize("filler", [torch.nan, torch.inf])
def test_what_the_padding_holds_changes_nothing(target, filler):
    layer, tensors = RAGGED.make(torch.float64)
    layer = on_target(layer, target)
    clean = RAGGED.solve(layer, tensors)
    padding = torch.arange(RAGGED.steps)[:, None] >= torch.tensor(RAGGED.lengths)
    tensors["x"][padding] = tensors["dy"][padding] = filler
    assert_same(RAGGED.solve(layer, tensors), clean, tolerance=0)
    assert not clean["y"].cpu()[padding].any()
    assert not clean["grad x"].cpu()[padding].any()


@pytest.mark.parametrize(("steps", "lengths"), [(3, [0, 0]), (0, None)])
def test_no_tokens_return_the_initial_state(target, steps, lengths):
    layer = target.layer(4, 6)
    h0, c0 = target.randn(1, 2, 6, requires_grad=True), target.randn(1, 2, 6, requires_grad=True)
    x, aspect = target.randn(steps, 2, 4), target.randn(2, 6)
    y, (h_n, c_n) = layer(x, (h0, c0), aspect=aspect, lengths=lengths)
    assert_same((y, h_n, c_n), (x.new_zeros(steps, 2, 6), h0, c0), tolerance=0)
    (2 * h_n + 3 * c_n).sum().backward()
    assert (h0.grad == 2).all()
    assert (c0.grad == 3).all()
    assert all(p.grad is None or not p.grad.any() for p in layer.parameters())


@pytest.mark.no_recurrence
def test_an_empty_batch(target):
    layer, x = target.layer(4, 6, bidirectional=True), target.randn(5, 0, 4, requires_grad=True)
    y, (h_n, c_n) = layer(x, aspect=target.randn(0, 6), lengths=[])
    assert (y.shape, h_n.shape, c_n.shape) == ((5, 0, 12), (2, 0, 6), (2, 0, 6))
    y.sum().backward()
    assert x.grad.shape == x.shape
    assert not any(p.grad.any() for p in layer.parameters())


@all_dtypes
def test_saturated_gates_stay_finite(target, dtype):
    layer, tensors = RAGGED.make(dtype)
    tensors["x"] *= 1e4 if dtype == torch.float16 else 1e30
    tensors["c0"] *= 100
    found = RAGGED.solve(on_target(layer, target, dtype), tensors)
    assert all(value.isfinite().all() for value in found.values())
    assert_same(found["y"], RAGGED.solve(layer, tensors)["y"], target.tolerance(dtype))


@full_dtypes
def test_tiny_values_keep_their_relative_accuracy(kernel, dtype):
    problem = Problem(bias=False, state=False)
    layer, tensors = problem.make(dtype)
    tensors["x"] *= 2.0**-30
    found = problem.solve(on_target(layer, kernel, dtype), tensors)
    assert_same(found, problem.solve(layer, tensors), kernel.tolerance(dtype))


@pytest.mark.parametrize("used", range(3), ids=["y", "h_n", "c_n"])
def test_a_loss_on_one_output_alone(kernel, used):
    def gradients(layer):
        x, aspect = (tensors[name].to(layer.weight_ih_l0) for name in ("x", "aspect"))
        y, state = layer(x, aspect=aspect, lengths=RAGGED.lengths)
        return torch.autograd.grad((y, *state)[used].sum(), list(layer.parameters()))

    layer, tensors = RAGGED.make(kernel.dtype)
    assert_same(gradients(on_target(layer, kernel)), gradients(layer), kernel.tolerance())


@pytest.mark.parametrize("projection", [0, 2])
@pytest.mark.one_triton_launch
def test_each_gradient_can_be_asked_for_alone(kernel, projection):
    if projection and not KERNELS[kernel.backend].takes_projections:
        pytest.skip("the projection is applied above this kernel")
    problem = dataclasses.replace(RAGGED, steps=2, lengths=(2, 1, 0, 2), projection=projection)
    layer, tensors = problem.make(kernel.dtype)
    expected = problem.solve(layer, tensors)
    layer = on_target(layer, kernel).requires_grad_(False)
    x, aspect, h0, c0, *upstream = (
        tensor.to(kernel.device, kernel.dtype) for tensor in tensors.values()
    )
    leaves = {"x": x, "aspect": aspect, "h0": h0, "c0": c0, **dict(layer.named_parameters())}
    for name, leaf in leaves.items():
        leaf.requires_grad_(True)
        y, state = layer(x, (h0, c0), aspect=aspect, lengths=problem.lengths)
        (found,) = torch.autograd.grad((y, *state), leaf, upstream)
        assert_same(found, expected[f"grad {name}"], kernel.tolerance())
        leaf.requires_grad_(False)


def test_inference_gives_the_same_bits_and_allocates_no_reserve(kernel, monkeypatch):
    layer, x, aspect = kernel.layer(4, 6), kernel.randn(5, 3, 4), kernel.randn(3, 6)
    trained = layer(x, aspect=aspect)
    backend, reserves = KERNELS[kernel.backend], []

    def forward(*arguments, real=backend.forward):
        results = real(*arguments)
        reserves.append(results.reserve)
        return results

    monkeypatch.setattr(backend, "forward", forward)
    with torch.no_grad():
        assert_same(layer(x, aspect=aspect), trained, tolerance=0)
    assert_same(layer.requires_grad_(False)(x, aspect=aspect), trained, tolerance=0)
    assert reserves == [None, None]
