"""Bad arguments get an error that names the argument, what came and what was expected."""
# ruff: noqa: E501

import re

import pytest
import torch
from torch import nn, zeros
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from aalstm_cuda import AALSTM, AALSTMCell

PACKED = pack_padded_sequence(zeros(5, 3, 4), [5, 2, 1])
STATE = zeros(1, 3, 6)


def raises(message):
    return pytest.raises((TypeError, ValueError), match=re.escape(message))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": [[0.0]]}, "input is a list, expected a Tensor"),
        ({"input": zeros(4)}, "input has shape (4,), expected 2 or 3 dimensions"),
        ({"input": zeros(5, 3, 7)}, "input has shape (5, 3, 7), expected (..., input_size) = (5, 3, 4)"),
        ({"input": zeros(5, 3, 4).double()}, "input has dtype torch.float64, expected the layer's torch.float32"),
        ({"input": zeros(5, 3, 4).long()}, "input has dtype torch.int64"),
        ({"input": zeros(5, 3, 4, device="meta")}, "input is on meta, expected the layer's cpu"),
        ({"input": zeros(5, 3, 4).to_sparse()}, "input is a torch.sparse_coo tensor, expected a dense"),
        ({"input": zeros(5, 4)}, "aspect has shape (3, 6), expected (aspect_size,) = (6,)"),
        ({"aspect": zeros(1, 6)}, "aspect has shape (1, 6), expected (batch, aspect_size) = (3, 6)"),
        ({"aspect": zeros(3, 6).half()}, "aspect has dtype torch.float16"),
        ({"aspect": "food"}, "aspect is a str, expected a Tensor"),
        ({"hx": STATE}, "hx is a Tensor, expected the pair (h_0, c_0)"),
        ({"hx": (STATE,)}, "hx is 1 items, expected the pair"),
        ({"hx": (STATE, None)}, "hx[1] is a NoneType"),
        ({"hx": (STATE[0], STATE)}, "hx[0] has shape (3, 6), expected (layers * directions, batch, size) = (1, 3, 6)"),
        ({"lengths": [1, 2]}, "lengths has 2 entries, expected one per sequence: 3"),
        ({"lengths": [1, 6, 2]}, "lengths[1] is 6, expected at most the 5 steps"),
        ({"lengths": torch.tensor([1, 2, -1])}, "lengths[2] is -1, expected at least 0"),
        ({"lengths": [1, 2.0, 2]}, "lengths[1] is 2.0, expected an integer"),
        ({"lengths": [1, True, 2]}, "lengths[1] is True, expected an integer"),
        ({"lengths": 3}, "lengths is a int, expected a list or a tensor"),
        ({"lengths": zeros(3)}, "lengths has dtype torch.float32, expected an integer dtype"),
        ({"lengths": zeros(3, 1).long()}, "lengths has shape (3, 1), expected (batch,) = (3,)"),
        ({"aspect": zeros(3, 9)}, "for an aspect of that size, build the layer with aspect_size=9"),
        ({"input_index": [0, 3, 1]}, "input_index[1] is 3, expected at most 2, for the input's last sequence"),
        ({"input_index": torch.tensor([0, -1, 1])}, "input_index[1] is -1, expected at least 0"),
        ({"input_index": torch.ones(3).bool()}, "input_index has dtype torch.bool, expected an integer"),
        ({"input_index": zeros(3, 1).long()}, "input_index has shape (3, 1), expected 1 dimensions"),
        ({"input_index": [0, 1]}, "aspect has shape (3, 6), expected (batch, aspect_size) = (2, 6)"),
        ({"input_index": [0], "input": zeros(5, 4)}, "input has shape (5, 4), expected 3 dimensions"),
        ({"input": PACKED, "lengths": [5, 2, 1]}, "lengths was given with a PackedSequence"),
        ({"input": PackedSequence(zeros(4, 4), torch.tensor([1, 3]))}, "input.batch_sizes is [1, 3]"),
    ],
)  # fmt: skip
def test_a_bad_call(change, message):
    with raises(message):
        AALSTM(4, 6)(**{"input": zeros(5, 3, 4), "aspect": zeros(3, 6), **change})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_size": 0}, "hidden_size is 0, expected at least 1"),
        ({"input_size": 4.0}, "input_size is 4.0, expected an integer"),
        ({"num_layers": 0}, "num_layers is 0"),
        ({"aspect_size": -1}, "aspect_size is -1"),
        ({"dropout": 1.5}, "dropout is 1.5, expected a probability"),
        ({"zoneout": -0.1}, "zoneout is -0.1, expected a probability"),
        ({"recurrent_dropout": 2}, "recurrent_dropout is 2, expected a probability"),
        ({"weight_dropout": True}, "weight_dropout is True, expected a probability"),
        ({"bias": 0.3}, "bias is 0.3, expected a bool"),
        ({"batch_first": 0.0}, "batch_first is 0.0, expected a bool"),
        ({"proj_size": 6}, "proj_size is 6, expected less than hidden_size=6"),
        ({"backend": "gpu"}, "backend is 'gpu', expected one of 'auto', 'cuda'"),
    ],
)
def test_a_bad_constructor_argument(change, message):
    with raises(message):
        AALSTM(**{"input_size": 4, "hidden_size": 6, **change})


def test_the_aspect_is_required():
    with raises("'aspect'"):
        AALSTM(4, 6)(zeros(5, 3, 4))


def test_a_replaced_parameter_is_checked():
    layer = AALSTM(4, 6)
    layer.weight_ha_l0 = nn.Parameter(zeros(6, 18))
    with raises("weight_ha_l0 has shape (6, 18), expected (18, 6)"):
        layer(zeros(5, 3, 4), aspect=zeros(3, 6))


@pytest.mark.parametrize("name", ["recurrent_dropout", "weight_dropout", "zoneout"])
def test_a_regulariser_is_checked_whenever_it_is_set(name):
    layer = AALSTM(4, 6)
    setattr(layer, name, torch.tensor(0.25))
    for value in (1.5, -0.1, float("nan"), "0.5"):
        with raises(f"{name} is {value!r}, expected a probability"):
            setattr(layer, name, value)
    assert getattr(layer, name) == 0.25


def test_the_cell_and_from_lstm_check_too():
    with raises("hx[1] has shape (2, 6), expected (3, 6)"):
        AALSTMCell(4, 6)(zeros(3, 4), (zeros(3, 6), zeros(2, 6)), aspect=None)
    with raises("lstm is a GRU, expected an nn.LSTM"):
        AALSTM.from_lstm(nn.GRU(4, 6))


def test_dropout_on_one_layer_warns():
    with pytest.warns(UserWarning, match="does nothing with num_layers=1"):
        AALSTM(4, 6, dropout=0.5)
