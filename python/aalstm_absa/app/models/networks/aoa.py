"""Attention-over-attention (Huang et al., 2018): the aspect's words vote on the sentence's."""

from torch import Tensor, nn

from ....nn.layers import Encoder
from ....nn.pooling import masked_mean, masked_softmax
from ....nn.recurrent import PADDING, RecurrentModel


class AOA(RecurrentModel):
    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder = self._encoder(size, size, both_ways=True)
        self.term_encoder = Encoder(size, hidden, aspect_size=None, both_ways=True)
        self.output = nn.Linear(2 * hidden, num_labels)

    def forward(self, **batch: Tensor) -> Tensor:
        words, mask = self._embed(batch["input_ids"])
        ids = batch["aspect_ids"]
        states, _ = self.encoder(words, mask, self._aspect_vector(ids))
        term_mask = ids != PADDING
        term, _ = self.term_encoder(self.words(ids), term_mask, None)
        products = states @ term.transpose(1, 2)  # (B, T, the aspect's words)
        over_sentence = masked_softmax(products, mask.unsqueeze(2), 1)
        over_term = masked_mean(masked_softmax(products, term_mask.unsqueeze(1), 2), mask)
        weights = over_sentence @ over_term.unsqueeze(2)  # (B, T, 1)
        scores: Tensor = self.output(self.dropout((weights * states).sum(1)))
        return scores
