"""Changing, parametrising, copying and saving the weights."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from ..helpers.problems import assert_same

pytestmark = pytest.mark.above_backends


@pytest.fixture
def layer(fast_kernel):
    return fast_kernel.layer(4, 6, bidirectional=True, aspect_size=5)


def run(layer, backend=None):
    """The output and all gradients for a fixed input."""
    generator, like = torch.Generator().manual_seed(1), next(layer.parameters())
    x, aspect = (torch.randn(s, generator=generator).to(like) for s in [(5, 3, 4), (3, 5)])
    own, layer.backend = layer.backend, backend or layer.backend
    y, _ = layer(x, aspect=aspect)
    layer.backend = own
    return y, torch.autograd.grad(y.sin().sum(), list(layer.parameters()))


def _through_data(layer):
    for parameter in layer.parameters():
        parameter.data.mul_(1.5)


def _fused_optimiser(layer):
    for parameter, gradient in zip(layer.parameters(), run(layer)[1], strict=True):
        parameter.grad = gradient
    torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True).step()


def _transposed_storage(layer):
    layer.weight_hh_l0.data = torch.randn_like(layer.weight_hh_l0.T.contiguous()).T


@pytest.mark.parametrize("change", [_through_data, _fused_optimiser, _transposed_storage])
def test_a_changed_weight_is_seen_at_once(layer, change):
    before = run(layer)
    change(layer)
    assert not torch.allclose(run(layer)[0], before[0])
    assert_same(run(layer), run(layer, "reference"))


@pytest.mark.parametrize("name", ["weight_ih_l0", "weight_ha_l0_reverse", "weight_ap"])
@pytest.mark.parametrize(
    "parametrise",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        lambda layer, name: prune.l1_unstructured(layer, name, 0.5),
    ],
    ids=["weight_norm", "spectral_norm", "orthogonal", "prune"],
)
def test_parametrisations(layer, parametrise, name):
    plain = copy.deepcopy(layer)
    parametrise(layer, name)
    layer.eval()
    getattr(plain, name).detach().copy_(getattr(layer, name).detach())
    assert_same(run(layer)[0], run(plain)[0])
    assert_same(run(layer), run(layer, "reference"))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_are_independent(layer, clone):
    expected, twin = run(layer), clone(layer)
    _through_data(layer)
    assert_same(run(twin), expected, tolerance=0)


def test_safetensors(layer, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    expected = run(layer)
    safetensors.save_file(layer.state_dict(), tmp_path / "layer.safetensors")
    layer.reset_parameters()
    layer.load_state_dict(safetensors.load_file(tmp_path / "layer.safetensors"))
    assert_same(run(layer), expected, tolerance=0)


def test_an_nn_lstm_state_dict_loads(layer):
    x = torch.randn(5, 3, 4).to(layer.weight_ap)
    lstm = nn.LSTM(4, 6, bidirectional=True).to(x)
    missing, unexpected = layer.load_state_dict(lstm.state_dict(), strict=False)
    assert not unexpected
    assert {name.split("_l0")[0] for name in missing} == {
        "weight_aa",
        "weight_ha",
        "bias_a",
        "weight_ap",
    }
    assert_same(layer(x, aspect=x.new_zeros(3, 5)), lstm(x))
