"""replace_lstms, restore_lstms and from_lstm, on modules that hooks and wrappers have changed."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from aalstm_cuda import AALSTM, LSTM, LSTMCell, replace_lstms, restore_lstms

from ..helpers.problems import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")

WRAPPERS = pytest.mark.parametrize(
    "wrap",
    [
        lambda module, name: prune.l1_unstructured(module, name, 0.5),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.orthogonal,
    ],
    ids=["prune", "weight_norm", "spectral_norm", "parametrised weight_norm", "orthogonal"],
)


class Model(nn.Module):
    def __init__(self, wrap=None):
        super().__init__()
        self.encoder, self.decoder = nn.LSTM(4, 6), nn.ModuleList([nn.LSTMCell(6, 6)])
        self.decoder[0].bias_hh = self.encoder.bias_hh_l0  # a tie
        self.double()
        if wrap:
            wrap(self.encoder, "weight_hh_l0")
            wrap(self.decoder[0], "weight_ih")

    def forward(self, x):
        output, (h, c) = self.encoder(x)
        return self.decoder[0](output.mean(0), (h[0], c[0]))[0]


def train(wrap, swaps):
    """Six steps with one optimiser, before some of which the model is swapped."""
    torch.manual_seed(0)
    model, x, kinds = Model(wrap), torch.randn(5, 3, 4).double(), []
    model.encoder.register_forward_hook(lambda *given: kinds.append(isinstance(given[0], LSTM)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for step in range(6):
        assert swaps.get(step, lambda same: same)(model) is model
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()
    return model.state_dict(), kinds


@WRAPPERS
def test_training_goes_on_as_if_nothing_had_been_swapped(wrap):
    found, kinds = train(wrap, {2: replace_lstms, 4: restore_lstms})
    assert kinds == [False, False, True, True, False, False]
    assert_same(found, train(wrap, {})[0], 1e-8)


def test_the_parameters_are_the_same_objects_and_the_way_back_is_whole():
    model = Model()
    before, attributes = list(model.parameters()), set(vars(model.encoder))
    replace_lstms(model)
    with pytest.warns(UserWarning, match=r"replaced nothing.*enable\(\)"):
        replace_lstms(model, backend="reference")
    assert [type(model.encoder), type(model.decoder[0])] == [LSTM, LSTMCell]
    assert all(one is other for one, other in zip(before, model.parameters(), strict=True))
    restore_lstms(model)
    assert [type(model.encoder), type(model.decoder[0])] == [nn.LSTM, nn.LSTMCell]
    assert set(vars(model.encoder)) == attributes


def test_a_parametrisation_can_be_removed_after_the_swap():
    model, x = replace_lstms(Model(parametrizations.weight_norm)), torch.randn(5, 3, 4).double()
    expected = model(x)
    nn.utils.parametrize.remove_parametrizations(model.encoder, "weight_hh_l0")
    assert type(model.encoder) is LSTM
    assert_same(model(x), expected)


def test_what_cannot_be_swapped_exactly_is_named_and_left():
    class Reversed(nn.LSTM):
        def forward(self, x):
            return super().forward(x.flip(0))

    patched, busy = nn.LSTM(4, 6), nn.LSTM(4, 6)
    patched.forward, busy.backend = lambda x: x, "mine"
    model = nn.ModuleDict({"a": Reversed(4, 6), "b": patched, "c": busy, "d": nn.LSTM(4, 6)})
    with pytest.warns(
        UserWarning, match="'a' is a Reversed.*'b' has had its forw.*'c' has an attr"
    ):
        replace_lstms(model)
    assert [type(each) for each in model.values()] == [Reversed, nn.LSTM, nn.LSTM, LSTM]


def test_a_regulariser_is_not_dropped_on_the_way_back():
    with pytest.warns(UserWarning, match="the model itself has zoneout"):
        assert type(restore_lstms(LSTM(4, 6, zoneout=0.1))) is LSTM


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"model is a dict, expected an nn\.Module"):
        replace_lstms({})
    with pytest.raises(ValueError, match="backend is 'gpu'"):
        replace_lstms(Model(), backend="gpu")


@WRAPPERS
@pytest.mark.parametrize("validated", [False, True])
def test_from_lstm_copies_the_weights_that_the_next_call_would_use(wrap, validated):
    trained, lstm = (Model(wrap).encoder.eval() for _ in range(2))
    lstm.load_state_dict(trained.state_dict())
    x, before = torch.randn(5, 3, 4).double(), copy.deepcopy(lstm.state_dict())
    if validated:
        with torch.no_grad():
            lstm(x)
    layer = AALSTM.from_lstm(lstm)
    assert_same(lstm.state_dict(), before, tolerance=0)
    assert_same(layer(x, aspect=None), trained(x))
    assert all(parameter.requires_grad for parameter in layer.parameters())


def test_from_lstm_refuses_a_weight_that_an_unknown_hook_may_compute():
    lstm = nn.LSTM(4, 6)
    raw = lstm._parameters.pop("weight_hh_l0")
    lstm.weight_hh_l0 = raw * 1
    lstm.register_forward_pre_hook(lambda module, _: setattr(module, "weight_hh_l0", raw * 2))
    with pytest.raises(ValueError, match="weight_hh_l0 is not a parameter, and may be stale"):
        AALSTM.from_lstm(lstm)
