import torch
from torch import Tensor, nn

from .layers import Encoder
from .pooling import attend, masked_mean
from .recurrent import RecurrentModel, real_words


class BilinearAttention(nn.Module):
    """Scores tanh(state . W query + b)."""

    def __init__(self, state_size: int, query_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_size, state_size, bias=False)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, states: Tensor, mask: Tensor, query: Tensor) -> Tensor:
        products = (states * self.query(query).unsqueeze(1)).sum(2)
        return attend(torch.tanh(products + self.bias), mask, states)


class IAN(RecurrentModel):
    """IAN (Ma et al., 2017): the sentence and the term are encoded apart, and attend to each other.

    A category has no words to encode, so its learned vector attends to the sentence.

    Shape:
        - `input_ids`: (batch, words), padded on the right with 0.
        - `aspect_ids`: (batch, words of the term), padded likewise. With `num_categories` it is
          (batch) or (batch, 1), and the categories count from 0.
        - `aspect_span` is not read, and may be left out.
        - The result: logits, (batch, num_labels).

    Example:
        >>> model = IAN(torch.randn(100, 16), num_labels=3, hidden_size=32)
        >>> model(torch.tensor([[4, 7, 9], [5, 2, 0]]), torch.tensor([[7, 9], [5, 0]])).shape
        torch.Size([2, 3])
    """

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        has_terms = self.categories is None
        aspect_size = hidden if has_terms else size
        self.encoder = self._encoder(size, aspect_size)
        self.attention = BilinearAttention(hidden, aspect_size)
        if has_terms:
            self.term_encoder = Encoder(size, hidden, aspect_size=None)
            self.term_attention = BilinearAttention(hidden, hidden)
        self.output = nn.Linear(2 * hidden if has_terms else hidden, num_labels)

    def forward(
        self, input_ids: Tensor, aspect_ids: Tensor, aspect_span: Tensor | None = None
    ) -> Tensor:
        words, mask = self._embed(input_ids)
        if self.categories is None:
            term_mask = real_words("aspect_ids", aspect_ids)
            term, _ = self.term_encoder(self.words(aspect_ids), term_mask, None)
            aspect = masked_mean(term, term_mask)
        else:
            aspect = self._aspect_vector(aspect_ids)
        states, _ = self.encoder(words, mask, aspect)
        parts = [self.attention(states, mask, aspect)]
        if self.categories is None:
            parts.append(self.term_attention(term, term_mask, masked_mean(states, mask)))
        logits: Tensor = self.output(self.dropout(torch.cat(parts, 1)))
        return logits
