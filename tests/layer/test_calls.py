"""AALSTM and AALSTMCell take and return what nn.LSTM and nn.LSTMCell do."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from aalstm_cuda import AALSTM, AALSTMCell

from ..helpers.problems import assert_same

OPTIONS = [
    {},
    {"batch_first": True},
    {"bias": False},
    {"num_layers": 3, "bidirectional": True, "batch_first": True},
    {"num_layers": 2, "bidirectional": True, "proj_size": 2},
]


@pytest.fixture(autouse=True)
def _float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("form", ["padded", "unbatched", "sorted", "unsorted"])
def test_every_form_of_input_matches_nn_lstm(options, form):
    lstm = nn.LSTM(4, 6, **options)
    x, aspect = torch.randn(5, 5, 4), torch.zeros(5, 6)
    if form == "unbatched":
        x, aspect = x[0], aspect[0]
    elif form != "padded":
        lengths = [5, 4, 4, 2, 1] if form == "sorted" else [2, 4, 1, 5, 4]
        x = pack_padded_sequence(x, lengths, enforce_sorted=form == "sorted")
    layer, hx = AALSTM.from_lstm(lstm), tuple(map(torch.randn_like, lstm(x)[1]))
    for state in (None, hx):
        found, expected = layer(x, state, aspect=aspect), lstm(x, state)
        assert type(found[0]) is type(expected[0])
        assert_same(found, expected)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_one_seed_gives_nn_lstms_parameters_and_attributes(options):
    torch.manual_seed(1)
    lstm = nn.LSTM(4, 6, **options)
    torch.manual_seed(1)
    layer = AALSTM(4, 6, **options)
    for name, parameter in lstm.named_parameters():
        assert torch.equal(getattr(layer, name), parameter)
    for ours, theirs in zip(layer.all_weights, lstm.all_weights, strict=True):
        assert_same(ours[: len(theirs)], theirs, tolerance=0)
    for name in nn.LSTM.__constants__:
        assert getattr(layer, name) == getattr(lstm, name)
    assert repr(layer) == f"AA{lstm!r}"
    assert all(0 < p.abs().max() <= 6**-0.5 for p in layer.parameters())
    assert layer.flatten_parameters() is None


def test_the_aspects_parameters():
    layer = AALSTM(4, 6, 2, bidirectional=True, aspect_size=5)
    shapes = {name: tuple(tensor.shape) for name, tensor in layer.state_dict().items()}
    for name in nn.LSTM(4, 6, 2, bidirectional=True).state_dict():
        del shapes[name]
    expected = {"weight_ap": (6, 5)}
    for suffix in ("_l0", "_l0_reverse", "_l1", "_l1_reverse"):
        expected |= {f"weight_aa{suffix}": (18, 6), f"weight_ha{suffix}": (18, 6)}
        expected[f"bias_a{suffix}"] = (18,)
    assert shapes == expected
    assert "weight_ap" not in AALSTM(4, 6, aspect_size=6).state_dict()


def test_another_aspect_size_is_one_linear_projection():
    layer, plain = AALSTM(4, 6, 2, aspect_size=5), AALSTM(4, 6, 2)
    plain.load_state_dict(layer.state_dict(), strict=False)
    x, aspect = torch.randn(5, 3, 4), torch.randn(3, 5)
    assert_same(layer(x, aspect=aspect), plain(x, aspect=aspect @ layer.weight_ap.T))


def test_lengths_packing_and_single_sequences_agree():
    layer, lengths = AALSTM(4, 6, 2, bidirectional=True), [2, 5, 1, 4]
    x, aspect = torch.randn(5, 4, 4, requires_grad=True), torch.randn(4, 6, requires_grad=True)
    h0, c0 = torch.randn(2, 4, 4, 6)
    y, (h_n, c_n) = layer(x, (h0, c0), aspect=aspect, lengths=lengths)
    for b, length in enumerate(lengths):
        alone = layer(x[:length, b], (h0[:, b], c0[:, b]), aspect=aspect[b])
        assert_same((y[:length, b], (h_n[:, b], c_n[:, b])), alone)

    packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
    packed_y, packed_state = layer(packed, (h0, c0), aspect=aspect)
    unpacked = pad_packed_sequence(packed_y)[0]
    assert_same((unpacked, packed_state), (y, (h_n, c_n)))
    assert_same(*(torch.autograd.grad(out.sin().sum(), [x, aspect]) for out in (unpacked, y)))


@pytest.mark.parametrize(
    "convert",
    [tuple, np.array, torch.tensor, torch.IntTensor, torch.ByteTensor, lambda v: list(np.array(v))],
)
def test_lengths_in_any_integer_form(convert):
    layer, x, aspect = AALSTM(4, 6), torch.randn(5, 3, 4), torch.randn(3, 6)
    expected = layer(x, aspect=aspect, lengths=[2, 5, 0])
    assert_same(layer(x, aspect=aspect, lengths=convert([2, 5, 0])), expected, tolerance=0)


def test_refilling_lengths_before_backward_changes_no_gradient():
    layer, x, lengths = AALSTM(4, 6), torch.randn(5, 2, 4, requires_grad=True), np.array([2, 5])
    y, _ = layer(x, aspect=None, lengths=torch.from_numpy(lengths))
    expected = torch.autograd.grad(y.sum(), x, retain_graph=True)
    lengths[:] = 5
    assert_same(torch.autograd.grad(y.sum(), x), expected, tolerance=0)


def test_an_unbatched_input_and_dropout_on_each_backend(fast_kernel):
    layer = fast_kernel.layer(4, 6, 2, dropout=0.5)
    x, aspect = fast_kernel.randn(5, 4), fast_kernel.randn(6)
    results = []
    for layer.backend in (fast_kernel.backend, "reference"):
        torch.manual_seed(2)
        results.append(layer(x, aspect=aspect))
    assert_same(*results)
    assert not torch.allclose(results[0][0], layer.eval()(x, aspect=aspect)[0])


def test_dropout_acts_between_layers_and_only_in_training():
    lstm, x = nn.LSTM(4, 6, 3, dropout=0.5), torch.randn(5, 3, 4)
    layer = AALSTM.from_lstm(lstm)
    results = []
    for run in (lambda: lstm(x), lambda: layer(x, aspect=None)):
        torch.manual_seed(2)
        results.append(run())
    assert_same(*results)
    assert_same(layer.eval()(x, aspect=None), lstm.eval()(x))
    assert not torch.allclose(results[0][0], lstm(x)[0])


def test_from_lstm_copies_and_keeps_mode_and_frozen_weights():
    lstm = nn.LSTM(4, 6, dtype=torch.bfloat16).eval()
    lstm.weight_hh_l0.requires_grad_(False)
    layer = AALSTM.from_lstm(lstm, aspect_size=3)
    assert not layer.training
    assert [name for name, p in layer.named_parameters() if not p.requires_grad] == ["weight_hh_l0"]
    assert {p.dtype for p in layer.parameters()} == {torch.bfloat16}
    assert layer.weight_ih_l0.data_ptr() != lstm.weight_ih_l0.data_ptr()


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"aspect_size": 2}], ids=str)
@pytest.mark.parametrize("batch", [(3,), ()])
def test_the_cell_in_a_loop_is_the_layer(options, batch):
    layer, cell = AALSTM(4, 6, **options), AALSTMCell(4, 6, **options)
    cell.load_state_dict({k.removesuffix("_l0"): v for k, v in layer.state_dict().items()})
    x, aspect, state = torch.randn(5, *batch, 4), torch.randn(*batch, layer.aspect_size), None
    for x_t in x:
        state = cell(x_t, state, aspect=aspect)
    assert_same(state, [final[0] for final in layer(x, aspect=aspect)[1]])


def test_the_cell_without_an_aspect_is_nn_lstmcell():
    plain, cell, x = nn.LSTMCell(4, 6), AALSTMCell(4, 6), torch.randn(3, 4)
    cell.load_state_dict(plain.state_dict(), strict=False)
    assert_same(cell(x, plain(x), aspect=None), plain(x, plain(x)))


def test_the_cell_is_equations_1_to_9_as_the_paper_writes_them():
    cell = AALSTMCell(4, 6)
    x, (h, c, aspect) = torch.randn(4), torch.randn(3, 6)
    w_ai, w_af, w_ao = torch.cat([cell.weight_aa, cell.weight_ha], dim=1).chunk(3)
    w_i, w_f, w_c, w_o = torch.cat([cell.weight_ih, cell.weight_hh], dim=1).chunk(4)
    (b_ai, b_af, b_ao), (b_i, b_f, b_c, b_o) = (
        cell.bias_a.chunk(3),
        (cell.bias_ih + cell.bias_hh).chunk(4),
    )
    ah, xh = torch.cat([aspect, h]), torch.cat([x, h])
    i = (w_i @ xh + (w_ai @ ah + b_ai).sigmoid() * aspect + b_i).sigmoid()
    f = (w_f @ xh + (w_af @ ah + b_af).sigmoid() * aspect + b_f).sigmoid()
    o = (w_o @ xh + (w_ao @ ah + b_ao).sigmoid() * aspect + b_o).sigmoid()
    c_next = f * c + i * (w_c @ xh + b_c).tanh()
    assert_same(cell(x, (h, c), aspect=aspect), (o * c_next.tanh(), c_next))


def test_from_lstm_keeps_tied_weights_tied():
    lstm = nn.LSTM(4, 6, bidirectional=True)
    lstm.weight_hh_l0_reverse = lstm.weight_hh_l0
    layer = AALSTM.from_lstm(lstm, zoneout=0.1)
    assert layer.weight_hh_l0_reverse is layer.weight_hh_l0 is not lstm.weight_hh_l0
    assert layer.weight_ih_l0_reverse is not layer.weight_ih_l0
    assert layer.zoneout == 0.1


def test_a_wrapper_that_swaps_a_weight_and_passes_only_positions():
    """As AWD-LSTM's WeightDrop does."""
    layer, x, aspect = AALSTM(4, 6), torch.randn(5, 3, 4), torch.randn(3, 6)
    expected = layer(x, aspect=aspect)
    raw = nn.Parameter(layer._parameters.pop("weight_hh_l0").detach() / 2)
    layer.weight_hh_l0 = 2 * raw
    found = layer.forward(x, None, aspect)
    assert_same(found, expected, tolerance=0)
    assert torch.autograd.grad(found[0].sum(), raw)[0].any()
