"""AEN-BERT (Song et al., 2019): the sentence and the aspect are encoded apart, then attend."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ....bert.layers import run_encoder
from ....nn.pooling import masked_mean, masked_softmax
from ..settings import Transformer

HEADS = 8
_SIZE = 300


class ConcatAttention(nn.Module):
    """Each head scores a pair as tanh(w · [key; query]), and averages its keys."""

    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        width = math.ceil(size / HEADS)
        self.key, self.query = nn.Linear(size, HEADS * width), nn.Linear(size, HEADS * width)
        # The halves of w, so that no pair is ever concatenated.
        self.key_score, self.query_score = (nn.Linear(width, 1, bias=False) for _ in range(2))
        self.join = nn.Sequential(nn.Linear(HEADS * width, _SIZE), nn.Dropout(dropout))

    def forward(self, queries: Tensor, keys: Tensor, key_mask: Tensor) -> Tensor:
        queries, keys = (  # (B, HEADS, T, width)
            states.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for states in (self.query(queries), self.key(keys))
        )
        scores = (self.query_score(queries) + self.key_score(keys).mT).tanh()
        weights = masked_softmax(scores, key_mask.bool()[:, None, None], 3)
        found: Tensor = self.join((weights @ keys).transpose(1, 2).flatten(2))
        return found


class AEN(nn.Module):
    def __init__(self, architecture: Transformer, encoder: Any, num_labels: int) -> None:
        super().__init__()
        size, dropout = encoder.config.hidden_size, architecture.dropout
        self.encoder, self.dropout = encoder, nn.Dropout(dropout)
        self.attention = nn.ModuleList(
            ConcatAttention(inputs, dropout) for inputs in (size, size, _SIZE)
        )
        self.pointwise = nn.ModuleList(
            nn.Sequential(nn.Linear(_SIZE, _SIZE), nn.ELU(), nn.Linear(_SIZE, _SIZE))
            for _ in range(2)
        )
        self.output = nn.Linear(3 * _SIZE, num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        alone = {"input_ids": batch["aspect_ids"], "attention_mask": batch["aspect_mask"]}
        sentence, aspect = (
            self.dropout(run_encoder(self.encoder, each).last_hidden_state)
            for each in (batch, alone)
        )
        mask, aspect_mask = batch["attention_mask"], batch["aspect_mask"]
        inward, across, joint = self.attention
        context = self.pointwise[0](inward(sentence, sentence, mask))
        target = self.pointwise[1](across(aspect, sentence, mask))
        parts = (context, mask), (target, aspect_mask), (joint(target, context, mask), aspect_mask)
        scores: Tensor = self.output(torch.cat([masked_mean(*part) for part in parts], 1))
        return scores
