"""What earlier releases saved, which is the files of released/, still opens and trains."""

from pathlib import Path

import pytest
import torch
from torch import nn

from aalstm_cuda import AALSTM, LSTM, LSTMCell, restore_lstms

from ..helpers.problems import assert_same

FOLDER = Path(__file__).parents[1] / "released"


def load_module():
    with torch.serialization.safe_globals([AALSTM]):
        return torch.load(FOLDER / "module.pt")


def load_program():
    if torch.__version__ < "2.13":
        pytest.skip("torch 2.13 exported it")
    return torch.export.load(FOLDER / "program.pt2").module()


@pytest.mark.parametrize("load", [load_module, load_program])
def test_it_computes_what_a_new_layer_does_with_its_weights(load):
    old, new = load(), AALSTM(2, 3, bidirectional=True, backend="reference")
    new.load_state_dict(old.state_dict())
    x, options = torch.randn(7, 2, 2, requires_grad=True), {"aspect": torch.randn(2, 3)}
    results = [layer(x, **options, lengths=torch.tensor([3, 7])) for layer in (old, new)]
    assert_same(*results, tolerance=1e-5)
    assert_same(*(torch.autograd.grad(y.sum(), x) for y, _ in results), tolerance=1e-5)


def test_pickled_drop_ins_open_and_go_back_to_torchs_classes():
    with torch.serialization.safe_globals([nn.ModuleList, LSTM, LSTMCell]):
        lstm, cell = old = torch.load(FOLDER / "drop_ins.pt").eval()
    assert (lstm.weight_dropout, cell.backend) == (0.5, "cpu")
    x = torch.randn(4, 2)
    found, lstm.weight_dropout = [lstm(x), lstm(x, lengths=[4]), cell(x)], 0
    restore_lstms(old)
    assert vars(cell).keys() == vars(nn.LSTMCell(2, 3)).keys()
    assert_same(found, [lstm(x), lstm(x), cell(x)], tolerance=1e-5)
