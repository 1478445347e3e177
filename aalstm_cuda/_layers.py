"""Stacks layers, with dropout between them. It knows nothing of modules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._call import Call, Lengths, Outputs, Weights

State = tuple[Tensor, Tensor]


class Layer(NamedTuple):
    """As in a `Call`."""

    weights: tuple[Weights, ...]
    weight_hr: tuple[Tensor, ...]


def layers_of(
    flat: Sequence[Any], has_biases: bool, directions: int, projects: bool
) -> list[Layer]:
    """From the weights in nn.LSTM's order."""
    gates = 4 if has_biases else 2
    size, absent = gates + projects, (None,) * (len(Weights._fields) - gates)
    layers = []
    for first in range(0, len(flat), size * directions):
        starts = range(first, first + size * directions, size)
        weights = tuple([Weights(*flat[i : i + gates], *absent) for i in starts])
        layers.append(Layer(weights, tuple([flat[i + gates] for i in starts]) if projects else ()))
    return layers


def run_layers(
    run: Callable[[Call, int], Outputs],
    layers: Sequence[Layer],
    x: Tensor,
    state: State | None,
    aspect: Tensor | None,
    dtypes: tuple[torch.dtype, torch.dtype],
    lengths: Lengths | None,
    batch_first: bool,
    dropout: float,
) -> Outputs:
    """`run` is given each layer's call and number. `dtypes` are a call's two."""
    h_n, c_n, h0, c0 = [], [], None, None
    for index, (weights, weight_hr) in enumerate(layers):
        if index and dropout:  # steps first, as nn.LSTM draws it
            x = torch.nn.functional.dropout(x.transpose(0, int(batch_first)), dropout)
            x = x.transpose(0, int(batch_first))
        if state is not None:
            own = slice(index * len(weights), (index + 1) * len(weights))
            h0, c0 = state if len(layers) == 1 else (state[0][own], state[1][own])
        x, h, c = run(
            Call(x, aspect, h0, c0, weights, weight_hr, *dtypes, lengths, batch_first), index
        )
        if len(layers) == 1:
            return x, h, c
        h_n.append(h)
        c_n.append(c)
    return x, torch.cat(h_n), torch.cat(c_n)
