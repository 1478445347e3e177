"""input_index, the regularisers and the cell states, on every backend."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

from aalstm_cuda import AALSTM, AALSTMCell

from ..helpers.problems import (
    EXTRAS,
    REGULARISERS,
    TOLERANCE,
    Problem,
    assert_same,
    dtype_id,
    on_target,
)

pytestmark = pytest.mark.above_backends

RAGGED = Problem(4, 4, lengths=(2, 3, 0, 4), bidirectional=True)
ALL = dataclasses.replace(RAGGED, **EXTRAS)
FEATURES = {name: {name: value} for name, value in EXTRAS.items()}
FEATURES |= {"eval": {"zoneout": 0.3, "training": False}, "all": EXTRAS}
features = pytest.mark.parametrize("feature", FEATURES)
OPTIONS = dict.fromkeys(REGULARISERS, 0.3)


@features
def test_each_agrees_with_the_reference(kernel, feature):
    layers = 2 if feature == "all" else 1
    dataclasses.replace(RAGGED, **FEATURES[feature], layers=layers).check(kernel, kernel.dtype)


@pytest.mark.parametrize("dtype", list(TOLERANCE)[1:], ids=dtype_id)
@pytest.mark.parametrize("bare", [False, True], ids=["full", "bare"])
def test_all_together_in_each_dtype(kernel, dtype, bare):
    options = {"aspect": False, "state": False, "bias": False, "lengths": None} if bare else {}
    dataclasses.replace(ALL, hidden=17, steps=4, **options).check(kernel, dtype)


@features
@pytest.mark.dtype(torch.float64)
@pytest.mark.one_triton_launch
def test_gradcheck(target, feature):
    if target.simulated and feature != "all":
        pytest.skip("simulation is slow, and one kernel serves each of them")
    problem = Problem(3, 4, 2, 2, (2, 3, 0, 3), 1 if target.simulated else 2, True)
    problem = dataclasses.replace(problem, **FEATURES[feature])
    layer, tensors = problem.make(torch.float64)
    layer = on_target(layer, target)
    names = [name for name, _ in layer.named_parameters()]
    options = {"lengths": problem.lengths, "input_index": problem.index}

    def run(x, aspect, h0, c0, *parameters):
        torch.manual_seed(1)
        weights, call = dict(zip(names, parameters, strict=True)), (x, (h0, c0), aspect)
        y, state, *cells = functional_call(
            layer, weights, call, {**options, "return_cells": problem.cells}
        )
        # One output, since each costs its own backward passes.
        return torch.cat([each.flatten() for each in (y, *state, *cells)])

    leaves = [tensors[n].to(target.device).requires_grad_() for n in ("x", "aspect", "h0", "c0")]
    assert torch.autograd.gradcheck(
        run, [*leaves, *layer.parameters()], fast_mode=True, check_undefined_grad=False
    )


@pytest.mark.parametrize("feature", ["recurrent_dropout", "zoneout", "eval"])
def test_an_h_far_above_one_reaches_the_gates(kernel, feature):
    name = "zoneout" if feature == "eval" else feature
    problem = Problem(4, 9, 4, 19, training=feature != "eval", **{name: 0.9})
    layer, tensors = problem.make(kernel.dtype)
    if feature == "recurrent_dropout":  # which makes ten times an h that is near 1
        tensors["c0"] *= 4
        layer.bias_ih_l0.detach().fill_(1)
    else:
        tensors["h0"] *= 4
    expected = problem.solve(layer.to(kernel.device), tensors)
    assert expected["y"][1:].abs().max() * (10 if feature == "recurrent_dropout" else 1) > 4
    found = problem.solve(on_target(layer, kernel), tensors)
    assert_same(found, expected, kernel.tolerance())


def test_padding_and_unread_sentences_change_nothing(target):
    layer, tensors = ALL.make(torch.float64)
    layer = on_target(layer, target)
    clean = ALL.solve(layer, tensors)
    padding = torch.arange(ALL.steps)[:, None] >= torch.tensor(ALL.lengths)
    tensors["x"][padding] = tensors["x"][:, 1] = torch.nan
    tensors["dy"][padding[:, ALL.index]] = tensors["dcells"][padding[:, ALL.index]] = torch.nan
    assert_same(ALL.solve(layer, tensors), clean, tolerance=0)
    assert not clean["grad x"][:, 1].any()
    assert not clean["cells"].cpu()[padding[:, ALL.index]].any()


@pytest.mark.parametrize(
    "empty",
    [pytest.param({"index": ()}, marks=pytest.mark.no_recurrence), {"steps": 0, "lengths": None}],
    ids=str,
)
def test_no_tokens(kernel, empty):
    dataclasses.replace(ALL, **empty).check(kernel, kernel.dtype)


@pytest.mark.parametrize("form", ["padded", "batch_first", "packed"])
@pytest.mark.parametrize("proj_size", [0, 2])
def test_an_index_gives_what_the_expanded_batch_does(form, proj_size):
    options = {"batch_first": form == "batch_first", "dropout": 0.2, "proj_size": proj_size}
    layer = AALSTM(4, 6, 2, bidirectional=True, **options, **OPTIONS).double()
    x, aspect = torch.randn(5, 4, 4).double().requires_grad_(), torch.randn(6, 6).double()
    hx = torch.randn(4, 6, proj_size or 6).double(), torch.randn(4, 6, 6).double()
    lengths, index = torch.tensor([2, 4, 1, 5]), torch.tensor(EXTRAS["index"])

    def run(given, lengths, index):
        if form == "packed":
            given, lengths = pack_padded_sequence(given, lengths, enforce_sorted=False), None
        elif form == "batch_first":
            given = given.transpose(0, 1)
        torch.manual_seed(1)
        y, state, c = layer(
            given, hx, aspect, lengths=lengths, input_index=index, return_cells=True
        )
        if form == "packed":
            y, c = pad_packed_sequence(y)[0], pad_packed_sequence(c)[0]
        assert (y.shape[2], c.shape[2]) == (2 * (proj_size or 6), 12)
        loss = y.sin().sum() + c.cos().sum()
        return y, state, c, torch.autograd.grad(loss, [x, *layer.parameters()])

    assert_same(run(x, lengths, index), run(x[:, index], lengths[index], None))


def layer_and_cell(**options):
    layer, cell = AALSTM(4, 60, **options).double(), AALSTMCell(4, 60, backend="reference").double()
    cell.load_state_dict({k.removesuffix("_l0"): v for k, v in layer.state_dict().items()})
    tensors = (torch.randn(s).double() for s in [(9, 50, 4), (50, 60), (1, 50, 60), (1, 50, 60)])
    return layer, cell, *tensors


@pytest.mark.parametrize("training", [False, True])
def test_zoneout_keeps_old_values(training):
    layer, cell, x, aspect, h0, c0 = layer_and_cell(zoneout=0.3)
    y, _, cells = layer.train(training)(x, (h0, c0), aspect, return_cells=True)
    new = torch.stack([y, cells])
    old = torch.stack([torch.cat([h0, y[:-1]]), torch.cat([c0, cells[:-1]])])
    fresh = torch.stack([torch.stack(cell(x[t], tuple(old[:, t]), aspect)) for t in range(9)], 1)
    if not training:
        return assert_same(new, 0.3 * old + 0.7 * fresh)
    kept = new == old
    assert_same(new, torch.where(kept, old, fresh))
    # Five standard deviations: of the rate, and of its independence along each dimension.
    assert kept.double().mean() == pytest.approx(0.3, abs=0.01)
    for dimension in range(4):
        assert (kept & kept.roll(1, dimension)).double().mean() == pytest.approx(0.09, abs=0.009)


def test_recurrent_dropout_is_one_mask_on_the_h_of_all_seven_gates():
    layer, cell, x, aspect, h0, c0 = layer_and_cell(recurrent_dropout=0.3)
    y, (h_n, _) = layer(x, (h0.requires_grad_(), c0), aspect)
    mask = torch.autograd.grad(y.sum(), h0)[0][0] != 0
    assert mask.double().mean() == pytest.approx(0.7, abs=0.04)
    h, c = h0[0], c0[0]
    for t in range(9):
        h, c = cell(x[t], (h * mask / 0.7, c), aspect)
        assert_same(y[t], h)
    assert_same(h_n[0], h)


def test_weight_dropout_is_dropconnect_on_the_recurrent_weights():
    layer, _, x, aspect, h0, c0 = layer_and_cell(weight_dropout=0.3)
    y, _ = layer(x, (h0, c0), aspect)
    y.sum().backward()
    masks = {name: p.grad != 0 for name, p in layer.named_parameters() if (p.grad == 0).any()}
    assert set(masks) == {"weight_hh_l0", "weight_ha_l0"}
    assert all(m.double().mean() == pytest.approx(0.7, abs=0.025) for m in masks.values())
    dropped = {name: getattr(layer, name) * mask / 0.7 for name, mask in masks.items()}
    assert_same(y, functional_call(layer.eval(), dropped, (x, (h0, c0), aspect))[0])


@pytest.mark.parametrize("name", REGULARISERS)
def test_each_call_draws_anew_and_a_probability_of_one_is_finite(name):
    layer, _, x, aspect, h0, c0 = layer_and_cell(**{name: 0.3})
    assert not torch.equal(layer(x, None, aspect)[0], layer(x, None, aspect)[0])
    assert f"{name}=0.3" in repr(layer)
    setattr(layer, name, 1.0)
    y, _ = layer(x, (h0, c0), aspect)
    assert torch.equal(y, layer(x, (h0, c0), aspect)[0])
    assert name != "zoneout" or torch.equal(y, h0.expand_as(y))


def test_without_regularisers_or_training_nothing_is_drawn():
    plain, dropping = AALSTM(4, 6), AALSTM(4, 6, recurrent_dropout=0.5, weight_dropout=0.5).eval()
    dropping.load_state_dict(plain.state_dict())
    x, aspect = torch.randn(5, 3, 4), torch.randn(3, 6)
    before = torch.get_rng_state()
    assert_same(dropping(x, None, aspect), plain(x, None, aspect), tolerance=0)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("shape", [(5, 4), (5, 3, 4)], ids=["unbatched", "batched"])
def test_the_cells_are_nn_lstms_at_each_step(shape):
    lstm, x = nn.LSTM(4, 6, 2).double(), torch.randn(shape).double()
    _, _, cells = AALSTM.from_lstm(lstm)(x, None, None, return_cells=True)
    assert_same(cells, torch.stack([lstm(x[: t + 1])[1][1][-1] for t in range(5)]))


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("how", ["reentrant", "checkpoint", "compile", "export", "create_graph"])
@pytest.mark.slow
def test_all_together_under_torchs_machinery(target_without_simulation, how):
    target, problem = target_without_simulation, dataclasses.replace(ALL, layers=2)
    layer, tensors = problem.make(torch.float64)
    layer = on_target(layer, target)
    call = (tensors["x"].to(target.device), None, tensors["aspect"].to(target.device))
    options = {"lengths": problem.lengths, "input_index": problem.index}
    options = {name: torch.tensor(value, device=target.device) for name, value in options.items()}
    options["return_cells"] = True

    def solve(module, wrap=lambda function, x: function(x), create_graph=False):
        def outputs(x):
            y, state, cells = module(x, *call[1:], **options)
            return y, *state, cells

        torch.manual_seed(1)
        module.zero_grad()
        x = call[0].clone().requires_grad_()
        found = wrap(outputs, x)
        sum(each.sin().sum() for each in found).backward(create_graph=create_graph)
        return found, x.grad, [p.grad for _, p in sorted(module.named_parameters())]

    expected = solve(layer)
    if how in ("reentrant", "checkpoint"):
        found = solve(layer, lambda f, x: checkpoint(f, x, use_reentrant=how == "reentrant"))
    elif how == "compile":
        torch.compiler.reset()
        found = solve(torch.compile(layer, fullgraph=True, backend="aot_eager"))
    elif how == "export":
        found = solve(torch.export.export(layer, call, options).module())
    else:
        found = solve(layer, create_graph=True)
    assert_same(found, expected)
