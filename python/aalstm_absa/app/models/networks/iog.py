"""IOG (Fan et al., 2019): LSTMs run in to the aspect, out from it, and over the whole sentence."""

import torch
from torch import Tensor, nn

from ....nn.recurrent import RecurrentModel
from .taggers import at_words


class IOG(RecurrentModel):
    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder, self.left, self.right = (
            self._encoder(size, size, both_ways=True) for _ in range(3)
        )
        self.output = nn.Linear(4 * hidden, num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        words, mask = self._embed(batch["input_ids"])
        aspect, steps = self._aspect_vector(batch["aspect_ids"]), mask.shape[1]
        position = torch.arange(steps, device=mask.device)
        first, end = batch["aspect_span"].split(1, 1)
        is_left, is_right = position < end, mask & (position >= first)  # both have the aspect

        def rolled(values: Tensor, by: Tensor) -> Tensor:
            return values.gather(1, ((position + by) % steps).unsqueeze(2).expand_as(values))

        whole, _ = self.encoder(words, mask, aspect)
        left, _ = self.left(words, is_left, aspect)
        right, _ = self.right(
            rolled(words, first), position < is_right.sum(1, keepdim=True), aspect
        )
        # On the left the forward direction runs inward, and on the right the reverse one does.
        right = rolled(right, -first).roll(self.hidden_size, 2)
        sides = (left + right) / (1 + (is_left & is_right)).unsqueeze(2)
        return at_words(
            self.output(self.dropout(torch.cat([sides, whole], 2))), batch["word_tokens"]
        )
