"""The opinion taggers, which give scores for O, B and I at every word: (B, words, 3)."""

from typing import Any

import torch
from torch import Tensor, nn

from ....bert.layers import make_head, run_encoder
from ....nn.pooling import distances_from_aspect, masked_mean
from ....nn.recurrent import RecurrentModel
from ..inputs.alignment import NO_TOKEN
from ..settings import Transformer

_FARTHEST, _DISTANCE_SIZE = 20, 50  # words farther from the aspect share an embedding


def at_words(scores: Tensor, word_tokens: Tensor) -> Tensor:
    """From the tokens' scores. A word without a token has zeros, which are read as O."""
    index = word_tokens.unsqueeze(2).expand(-1, -1, scores.shape[2])
    return scores.gather(1, index.clamp(min=0)).masked_fill(index == NO_TOKEN, 0)


class RecurrentTagger(RecurrentModel):
    """Reads both ways. The aspect vector cannot say which mention is meant, so distances do."""

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.distances = nn.Embedding(2 * _FARTHEST + 1, _DISTANCE_SIZE)
        self.encoder = self._encoder(size + _DISTANCE_SIZE, size, both_ways=True)
        self.output = nn.Linear(2 * hidden, num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        words, mask = self._embed(batch["input_ids"])
        distances = distances_from_aspect(batch["aspect_span"], mask).clamp(-_FARTHEST, _FARTHEST)
        words = torch.cat([words, self.distances(distances + _FARTHEST)], 2)
        states, _ = self.encoder(words, mask, self._aspect_vector(batch["aspect_ids"]))
        return at_words(self.output(self.dropout(states)), batch["word_tokens"])


class TransformerTagger(nn.Module):
    """With a pooling, that one vector is concatenated to every token's state."""

    def __init__(self, architecture: Transformer, encoder: Any, num_labels: int) -> None:
        super().__init__()
        size = encoder.config.hidden_size
        inputs = 2 * size if architecture.pooling else size
        self.encoder, self.head = encoder, make_head(architecture, inputs, size, num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        states = run_encoder(self.encoder, batch).last_hidden_state
        if "pooling_mask" in batch:
            aspect = masked_mean(states, batch["pooling_mask"])
            states = torch.cat([states, aspect.unsqueeze(1).expand_as(states)], 2)
        return at_words(self.head(states), batch["word_tokens"])
