"""The parts of the LSTM models. B is the batch, T the words, and H the hidden size."""

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.nn.functional import pad

from aalstm_cuda import AALSTM, LSTM

from .pooling import attend


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def can_select(mask: Tensor) -> bool:
    """Whether to skip work through `values[mask]`, whose size depends on the mask's values.

    That pays on a CPU. On a GPU the host would wait for the size, and an export cannot know it.
    """
    return mask.is_cpu and not is_traced()


class Encoder(nn.Module):
    """An AALSTM, or without an `aspect_size`, a plain LSTM on the same kernels."""

    def __init__(
        self, input_size: int, hidden_size: int, aspect_size: int | None, both_ways: bool = False
    ) -> None:
        super().__init__()
        sizes = input_size, hidden_size
        self.layer = (
            LSTM(*sizes, batch_first=True, bidirectional=both_ways)
            if aspect_size is None
            else AALSTM(*sizes, batch_first=True, bidirectional=both_ways, aspect_size=aspect_size)
        )

    def forward(self, words: Tensor, mask: Tensor, aspect: Tensor | None) -> tuple[Tensor, Tensor]:
        """All states, zero past each end, and each sentence's last, (B, H).

        In prediction, neighbouring rows with equal vectors, as a sentence's aspects have, share
        the work on them.
        """
        lengths, index = mask.sum(1), None
        if can_select(mask) and self._reads_only_values(words) and len(mask) > 1:
            differs = (words[1:] != words[:-1]).flatten(1).any(1) | (lengths[1:] != lengths[:-1])
            is_new = pad(differs, (1, 0), value=True)
            words, lengths, index = words[is_new], lengths[is_new], is_new.cumsum(0) - 1
        if isinstance(self.layer, AALSTM):
            states, (last, _) = self.layer(words, aspect=aspect, lengths=lengths, input_index=index)
            return states, last[0]
        states, (last, _) = self.layer(words, lengths=lengths)
        return (states, last[0]) if index is None else (states[index], last[0, index])

    def _reads_only_values(self, words: Tensor) -> bool:
        """A gradient, a tangent, `vmap` or a hook could treat equal rows differently."""
        if self.training or torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            return False
        is_hooked = self.layer._forward_hooks or self.layer._forward_pre_hooks
        return not is_hooked and unpack_dual(words).tangent is None


class AdditiveAttention(nn.Module):
    """Scores w . tanh(W key + V query). Without the joint tanh, softmax would cancel the query."""

    def __init__(self, key_size: int, query_size: int, size: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(key_size, size), nn.Linear(query_size, size, bias=False)
        self.score = nn.Linear(size, 1, bias=False)

    def keys(self, values: Tensor, mask: Tensor) -> Tensor:
        """(B, T, size), or (real words, size), since half of a batch is padding."""
        keys: Tensor = self.key(values[mask] if can_select(mask) else values)
        return keys

    def forward(self, values: Tensor, mask: Tensor, keys: Tensor, query: Tensor) -> Tensor:
        if keys.dim() == 3:
            scores = self.score(torch.tanh(keys + self.query(query).unsqueeze(1)))
            return attend(scores.squeeze(2), mask, values)
        queries = self.query(query).repeat_interleave(mask.sum(1), dim=0, output_size=len(keys))
        scores = self.score(torch.tanh(keys + queries))
        return attend(scores.new_zeros(mask.shape).masked_scatter(mask, scores), mask, values)
