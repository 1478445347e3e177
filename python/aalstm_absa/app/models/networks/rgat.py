"""R-GAT (Wang et al., 2020): attention to each word by its relation to the aspect alone."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ....bert.layers import run_encoder
from ....nn.pooling import attend, masked_mean
from ..inputs.transformer import NOT_A_WORD
from ..settings import Transformer

_SCORER_WIDTH, _HEAD_WIDTH = 64, 300


class RGAT(nn.Module):
    def __init__(
        self, architecture: Transformer, encoder: Any, relations: int, num_labels: int
    ) -> None:
        super().__init__()
        size = encoder.config.hidden_size
        self.encoder, self.pooling = encoder, architecture.pooling
        self.relations = nn.Embedding(relations, size)
        self.scorers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(size, _SCORER_WIDTH), nn.ReLU(), nn.Linear(_SCORER_WIDTH, 1, bias=False)
            )
            for _ in range(architecture.relational_heads)
        )
        widths = [2 * size, _HEAD_WIDTH, _HEAD_WIDTH] if architecture.head == "mlp" else [2 * size]
        self.head = nn.Sequential(nn.Dropout(architecture.dropout))
        for before, after in pairwise(widths):
            self.head.extend(nn.Sequential(nn.Linear(before, after), nn.ReLU()))
        self.head.append(nn.Linear(widths[-1], num_labels))

    def forward(self, **batch: Tensor) -> Tensor:
        output, ids = run_encoder(self.encoder, batch), batch["relation_ids"]
        states = output.last_hidden_state
        # A score depends only on the relation, so each is scored once.
        tables = [scorer(self.relations.weight).squeeze(1) for scorer in self.scorers]
        heads = [attend(table[ids], ids != NOT_A_WORD, states) for table in tables]
        if self.pooling == "cls" and getattr(output, "pooler_output", None) is not None:
            aspect = output.pooler_output
        else:
            aspect = masked_mean(states, batch["pooling_mask"])
        scores: Tensor = self.head(torch.cat([torch.stack(heads).mean(0), aspect], 1))
        return scores
