"""Editing a result in place, as `out += x` or `relu_` does, gives the right gradients."""

import pytest
import torch
from torch.autograd.graph import save_on_cpu
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from ..helpers.problems import assert_same

pytestmark = pytest.mark.one_triton_launch

LENGTHS = [4, 2, 3]


def _offloaded(function, x):
    with save_on_cpu():
        return function(x)


# Under the second and third, torch does not check whether a saved tensor was edited.
WAYS = {
    "plainly": lambda function, x: function(x),
    "checkpointed": lambda function, x: checkpoint(function, x, use_reentrant=False),
    "offloaded": _offloaded,
}


def check(target, run, options=(), packs=False, **keywords):
    layer = target.layer(3, 4, bidirectional=True, **dict(options))
    x, aspect = target.randn(4, 3, 3, requires_grad=True), target.randn(3, 4)

    def gradients(run, edit):
        def loss(x):
            given = pack_padded_sequence(x, LENGTHS, enforce_sorted=False) if packs else x
            y, state, *cells = layer(given, None, aspect, **keywords)
            results = y.data if packs else y, *state, *cells
            return sum(edit(each).square().sum() for each in results)

        torch.manual_seed(0)
        return torch.autograd.grad(run(loss, x), [x, *layer.parameters()])

    expected = gradients(WAYS["plainly"], lambda result: result.add(1))
    assert_same(gradients(run, lambda result: result.add_(1)), expected, target.tolerance())


@pytest.mark.parametrize("way", WAYS)
def test_on_every_kernel(kernel, way):
    check(kernel, WAYS[way], lengths=LENGTHS)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "call",
    [
        {"packs": True},
        {"return_cells": True},
        {"options": {"zoneout": 0.3, "recurrent_dropout": 0.3}},
        {"options": {"proj_size": 2}, "return_cells": True},
    ],
    ids=str,
)
def test_with_every_kind_of_call(target_without_simulation, way, call):
    check(target_without_simulation, WAYS[way], **call)


@pytest.mark.slow
@pytest.mark.above_backends
@pytest.mark.parametrize("way", WAYS)
def test_when_the_layer_alone_is_compiled(fast_kernel, way, monkeypatch):
    torch.compiler.reset()
    make = type(fast_kernel).layer

    def compiled(*sizes, **options):
        return torch.compile(make(*sizes, **options), fullgraph=True, backend="aot_eager")

    monkeypatch.setattr(type(fast_kernel), "layer", compiled)
    check(fast_kernel, WAYS[way], lengths=LENGTHS)
