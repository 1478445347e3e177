"""ASGCN (Zhang et al., 2019), and ASCNN, which has convolutions in place of its dependency graph.

Two layers gather the context into the aspect's positions, which then query the encoder's states.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ....bert.encoding import Batch
from ....bert.layers import run_encoder
from ....nn.pooling import attend, distances_from_aspect
from ....nn.recurrent import RecurrentModel
from ..settings import Transformer


class Head(nn.Module):
    def __init__(self, size: int, num_labels: int, dropout: float, has_graph: bool) -> None:
        super().__init__()
        self.has_graph = has_graph
        self.layers = nn.ModuleList(
            nn.Linear(size, size) if self.has_graph else nn.Conv1d(size, size, 3, padding=1)
            for _ in range(2)
        )
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(size, num_labels))

    def forward(self, states: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        distances = distances_from_aspect(batch["aspect_span"], mask).abs()
        context = mask & (distances > 0)
        nearness = context * (1 - distances / context.sum(1, keepdim=True).clamp(min=1))
        graph, found = _graph(batch["heads"], mask) if self.has_graph else None, states
        for layer in self.layers:
            found = found * nearness.unsqueeze(2)
            found = (layer(found.mT).mT if graph is None else layer(graph @ found)).relu()
        query = (found * (distances == 0).unsqueeze(2)).sum(1, keepdim=True)
        scores: Tensor = self.output(attend((states * query).sum(2), mask, states))
        return scores


def _graph(heads: Tensor, mask: Tensor) -> Tensor:
    """(B, T, T): undirected, with loops, and each row over its sum plus one."""
    position = torch.arange(mask.shape[1], device=mask.device)
    edges = (heads.unsqueeze(2) == position) & mask.unsqueeze(2)
    edges = edges | edges.mT | (position.unsqueeze(1) == position)
    return edges / (edges.sum(2, keepdim=True) + 1)


class ASGCN(RecurrentModel):
    has_graph = True

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder = self._encoder(size, size, both_ways=True)
        self.head = Head(2 * hidden, num_labels, self.dropout.p, self.has_graph)

    def forward(self, **batch: Tensor) -> Tensor:
        words, mask = self._embed(batch["input_ids"])
        aspect = self._aspect_vector(batch["aspect_ids"])
        states, _ = self.encoder(words, mask, aspect)
        scores: Tensor = self.head(states, mask, batch)
        return scores


class ASCNN(ASGCN):
    has_graph = False


class TransformerASGCN(nn.Module):
    def __init__(self, architecture: Transformer, encoder: Any, num_labels: int) -> None:
        super().__init__()
        size, has_graph = encoder.config.hidden_size, architecture.traits.parse == "heads"
        self.encoder, self.head = encoder, Head(size, num_labels, architecture.dropout, has_graph)

    def forward(self, **batch: Tensor) -> Tensor:
        states = run_encoder(self.encoder, batch).last_hidden_state
        scores: Tensor = self.head(states, batch["attention_mask"].bool(), batch)
        return scores
