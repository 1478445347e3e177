"""Weighs and pools values, (B, T, size), over the positions that a mask, (B, T), selects."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True)


def distances_from_aspect(aspect_span: Tensor, mask: Tensor) -> Tensor:
    """(B, T): negative before the aspect, and zero inside it."""
    position = torch.arange(mask.shape[1], device=mask.device)
    start, end = torch.split(aspect_span, 1, 1)
    return (position - start).clamp(max=0) + (position - end + 1).clamp(min=0)


def masked_softmax(scores: Tensor, mask: Tensor, dim: int) -> Tensor:
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim)


def attend(scores: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    """The mean weighted by the softmax of the scores, (B, T)."""
    return (masked_softmax(scores, mask, 1).unsqueeze(2) * values).sum(1)
