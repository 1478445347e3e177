"""Runs a network once, and reads off each token's saliency and aspect gates."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from aalstm_cuda import AALSTM

from ...bert.formats import Features
from ...nn.recurrent import RecurrentModel
from ..models.model import Model
from ..models.predictor import logits_of

GATES = ("input", "forget", "output")


@dataclass(frozen=True)
class Trace:
    shares: Tensor  # the prediction's probabilities
    saliency: Tensor  # (T): the norm of the answer's gradient at each token's embedding
    gates: Tensor | None  # (T, directions, 3): an AALSTM's, each the mean over its units


def trace(model: Model[Any], features: Features) -> Trace:
    network: Any = model.network.eval()
    is_recurrent = isinstance(network, RecurrentModel)
    embedded: list[Tensor] = []
    gates: list[Tensor] = []

    def tap_embeddings(_: nn.Module, __: object, output: Tensor) -> Tensor:
        # The sentence is looked up first. Any later call is for the aspect vector.
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()  # some encoders add to it in place

    def tap_layer(layer: AALSTM, _: object, keywords: dict[str, Any], output: Any) -> None:
        gates.append(aspect_gates(layer, keywords["aspect"][0], output[0][0]).mean(3).cpu())

    table = network.words if is_recurrent else network.encoder.get_input_embeddings()
    with ExitStack() as hooks, torch.enable_grad():
        hooks.enter_context(table.register_forward_hook(tap_embeddings))
        if is_recurrent and network.aspect_aware:
            layer = network.encoder.layer
            hooks.enter_context(layer.register_forward_hook(tap_layer, with_kwargs=True))
        scores = logits_of(network(**model.collate([features])))[0]
        (gradient,) = torch.autograd.grad(model.evidence(scores), embedded[0])
    saliency = gradient.norm(dim=-1).flatten()[: len(features["input_ids"])]
    return Trace(model.shares(scores.detach()), saliency.cpu(), gates[0] if gates else None)


@torch.no_grad()
def aspect_gates(layer: AALSTM, aspect: Tensor, states: Tensor) -> Tensor:
    """(T, directions, 3, H), from one sentence's states, (T, directions * H).

    The fused kernels keep the gates to themselves, but they follow from the state before.
    """
    if layer.weight_ap is not None:
        aspect = linear(aspect, layer.weight_ap)
    gates = []
    for direction, own in enumerate(states.split(layer.hidden_size, 1)):
        suffix = "_l0_reverse" if direction else "_l0"
        weight_aa, weight_ha, bias_a = (
            layer.get_parameter(name + suffix) for name in ("weight_aa", "weight_ha", "bias_a")
        )
        previous = pad(own[1:], (0, 0, 0, 1)) if direction else pad(own[:-1], (0, 0, 1, 0))
        gates.append(torch.sigmoid(linear(aspect, weight_aa, bias_a) + linear(previous, weight_ha)))
    return torch.stack(gates, 1).view(len(states), len(gates), len(GATES), -1)
