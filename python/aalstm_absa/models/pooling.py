"""Reduces values, (B, T, size), to (B, size), over the positions that a mask, (B, T), selects."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True)


def attend(scores: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    """The mean weighted by the softmax of the scores, (B, T)."""
    weights = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(1)
    return (weights.unsqueeze(2) * values).sum(1)
