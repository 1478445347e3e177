"""Draws the regularisers' masks from torch's generator, alike for every backend and dtype."""

import torch
from torch import Tensor

from ._call import Weights, state_dtype

_STEPS = 2**16  # of a probability that is drawn from 16 bits


def drop_weights(w: Weights, probability: float) -> Weights:
    """DropConnect: with masked copies of the recurrent weights."""
    weight_hh = _dropped(w.weight_hh, probability)
    weight_ha = None if w.weight_ha is None else _dropped(w.weight_ha, probability)
    return Weights(w.weight_ih, weight_hh, w.bias_ih, w.bias_hh, w.weight_aa, weight_ha, w.bias_a)


def _dropped(weight: Tensor, probability: float) -> Tensor:
    if not weight.is_cpu or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return (weight * draw_scale(weight.shape, probability, weight)).to(weight.dtype)
    # A CPU's generator is slow. So one draw serves eight weights, with 7 bits each, and a fraction
    # for each row makes the probability exact.
    rows, columns = weight.shape
    words = torch.randint(2**63 - 1, (rows, (columns + 7) // 8), device=weight.device)
    draws = (words & 0x7F7F7F7F7F7F7F7F).view(torch.int8)[:, :columns].float()
    least = 128 * probability - torch.rand(rows, 1, dtype=torch.float32, device=weight.device)
    return (weight * _scaled(draws.ge_(least), probability, weight)).to(weight.dtype)


def draw_scale(shape: tuple[int, ...], probability: float, like: Tensor) -> Tensor:
    """The factors of inverted dropout, in the state's dtype."""
    draws = torch.rand(shape, dtype=torch.float32, device=like.device)
    return _scaled(draws.ge_(probability), probability, like)


def _scaled(mask: Tensor, probability: float, like: Tensor) -> Tensor:
    return mask.to(state_dtype(like.dtype)).mul_(1 / (1 - probability) if probability < 1 else 0)


def draw_zoneout(shape: tuple[int, ...], probability: float, like: Tensor) -> tuple[Tensor, float]:
    """A seed for each unit, from which a kernel draws its masks, and the probability as drawn."""
    seeds = torch.randint(2**31 - 1, shape, dtype=torch.int32, device=like.device)
    return seeds, round(probability * _STEPS) / _STEPS
