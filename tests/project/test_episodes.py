"""The example that resets the state inside a sequence."""

import pytest
import torch
from torch import nn

from aalstm_cuda import replace_lstms
from examples.episodes import run_episodes, run_loop

from ..helpers.problems import assert_same


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_split_episodes_give_the_loops_outputs_and_gradients(share):
    lstm, starts = nn.LSTM(4, 6, 2).double(), torch.rand(9, 5) < share
    x, h, c = (torch.randn(s).double().requires_grad_() for s in [(9, 5, 4), *[(2, 5, 6)] * 2])

    def results(run):
        output, state = run(lstm, x, starts, (h, c))
        loss = output.sin().sum() + state[0].sum() + state[1].cos().sum()
        return output, state, torch.autograd.grad(loss, [x, h, c, *lstm.parameters()])

    expected = results(run_loop)
    replace_lstms(lstm)
    assert_same(results(run_episodes), expected)
