"""LCF-BERT (Zeng et al., 2019): the words near the aspect, beside the sentence-aspect pair."""

from typing import Any

import torch
from torch import Tensor, nn

from ....bert.layers import run_encoder
from ....nn.pooling import distances_from_aspect
from ..settings import Transformer

_LOCAL = 3  # tokens on each side of the aspect that keep their whole weight


class LCF(nn.Module):
    def __init__(self, architecture: Transformer, encoder: Any, num_labels: int) -> None:
        super().__init__()
        size, heads = encoder.config.hidden_size, encoder.config.num_attention_heads
        self.encoder, dropout = encoder, architecture.dropout
        self.join = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * size, size))
        self.attention = nn.MultiheadAttention(size, heads, dropout, batch_first=True)
        self.output = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, num_labels))

    def forward(self, **batch: Tensor) -> Tensor:
        mask = batch["sentence_mask"]  # which hides the aspect that the format adds
        whole = run_encoder(self.encoder, batch).last_hidden_state
        local = run_encoder(self.encoder, batch | {"attention_mask": mask}).last_hidden_state
        beyond = (distances_from_aspect(batch["aspect_span"], mask).abs() - _LOCAL).clamp(min=0)
        weights = mask * (1 - beyond / mask.sum(1, keepdim=True))
        states = self.join(torch.cat([local * weights.unsqueeze(2), whole], 2))
        first, _ = self.attention(
            states[:, :1], states, states, batch["attention_mask"] == 0, False
        )
        scores: Tensor = self.output(first[:, 0].tanh())
        return scores
