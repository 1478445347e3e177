"""Networks that find a sentence's aspects.

For terms they score O, B and I at each word, and for categories, not mentioned and mentioned.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ....bert.layers import make_head, run_encoder
from ....nn.pooling import masked_mean
from ....nn.recurrent import RecurrentModel
from ..settings import Transformer
from .taggers import at_words


class RecurrentTermFinder(RecurrentModel):
    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder = self._encoder(size, size, both_ways=True)
        self.output = nn.Linear(2 * hidden, num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        states, _ = self.encoder(*self._embed(batch["input_ids"]), None)
        return at_words(self.output(self.dropout(states)), batch["word_tokens"])


class RecurrentCategoryFinder(RecurrentModel):
    """An AALSTM reads the sentence once for each category, and does the work on its words once."""

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.categories = nn.Embedding(num_labels, size)
        self.encoder = self._encoder(size, size)
        self.output = nn.Linear(hidden, 2)

    def forward(self, **batch: Tensor) -> Tensor:
        assert self.categories is not None
        words, mask = self._embed(batch["input_ids"])
        aspects = self.categories.weight  # (C, E)
        index = torch.arange(len(words), device=words.device).repeat_interleave(len(aspects))
        states, _ = self.encoder.layer(
            words, aspect=aspects.repeat(len(words), 1), lengths=mask.sum(1), input_index=index
        )
        # One word is enough to mention a category, so each unit gives its maximum.
        pooled = states.masked_fill(~mask[index].unsqueeze(2), -1).amax(1)  # (B * C, H)
        scores: Tensor = self.output(self.dropout(pooled))
        return scores.view(len(words), len(aspects), 2)


class TransformerCategoryFinder(nn.Module):
    def __init__(self, architecture: Transformer, encoder: Any, num_labels: int) -> None:
        super().__init__()
        size = encoder.config.hidden_size
        self.encoder, self.head = encoder, make_head(architecture, size, size, 2 * num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        states = run_encoder(self.encoder, batch).last_hidden_state
        scores: Tensor = self.head(masked_mean(states, batch["pooling_mask"]))
        return scores.view(len(states), -1, 2)
