import torch
from torch import Tensor, nn

from .layers import AdditiveAttention
from .recurrent import RecurrentModel, WordVectors, concatenated


class ATAE(RecurrentModel):
    """ATAE-LSTM (Wang et al., 2016): the aspect joins every word, and then attends to the states.

    Shape:
        - `input_ids`: (batch, words), padded on the right with 0.
        - `aspect_ids`: (batch, words of the term), padded likewise. With `num_categories` it is
          (batch) or (batch, 1), and the categories count from 0.
        - `aspect_span` is not read, and may be left out.
        - The result: logits, (batch, num_labels).

    Example:
        >>> model = ATAE(torch.randn(100, 16), num_labels=3, hidden_size=32)
        >>> model(torch.tensor([[4, 7, 9], [5, 2, 0]]), torch.tensor([[7, 9], [5, 0]])).shape
        torch.Size([2, 3])
    """

    def __init__(
        self,
        word_vectors: WordVectors,
        num_labels: int,
        hidden_size: int = 300,
        *,
        aspect_aware: bool = True,
        concatenate_aspect: bool = True,
        num_categories: int = 0,
        dropout: float = 0.5,
        freeze: bool = True,
    ) -> None:
        """`concatenate_aspect` appends the aspect to every word. The rest are as in `RAM`."""
        self.concatenate_aspect = concatenate_aspect
        super().__init__(
            word_vectors,
            num_labels,
            hidden_size,
            aspect_aware=aspect_aware,
            num_categories=num_categories,
            dropout=dropout,
            freeze=freeze,
        )

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder = self._encoder(size * (1 + self.concatenate_aspect), size)
        self.attention = AdditiveAttention(hidden, size, hidden)
        self.combine = nn.Linear(2 * hidden, hidden, bias=False)
        self.output = nn.Linear(hidden, num_labels)

    def forward(
        self, input_ids: Tensor, aspect_ids: Tensor, aspect_span: Tensor | None = None
    ) -> Tensor:
        words, mask = self._embed(input_ids)
        aspect = self._aspect_vector(aspect_ids)
        read = concatenated(words, aspect) if self.concatenate_aspect else words
        states, last = self.encoder(read, mask, aspect)
        attended = self.attention(states, mask, self.attention.keys(states, mask), aspect)
        sentence = torch.tanh(self.combine(torch.cat([attended, last], 1)))
        logits: Tensor = self.output(self.dropout(sentence))
        return logits
