from torch import Tensor, nn

from .recurrent import RecurrentModel, WordVectors, concatenated


class LastState(RecurrentModel):
    """Classifies the last state of an AALSTM, or of an LSTM (Xing and Tsang).

    With neither `aspect_aware` nor `concatenate_aspect`, the model never sees the aspect.

    Shape:
        - `input_ids`: (batch, words), padded on the right with 0.
        - `aspect_ids`: (batch, words of the term), padded likewise. With `num_categories` it is
          (batch) or (batch, 1), and the categories count from 0.
        - `aspect_span` is not read, and may be left out.
        - The result: logits, (batch, num_labels).

    Example:
        >>> import torch
        >>> model = LastState(torch.randn(100, 16), num_labels=3, hidden_size=32, num_categories=5)
        >>> model(torch.tensor([[4, 7, 9], [5, 2, 0]]), torch.tensor([0, 4])).shape
        torch.Size([2, 3])
    """

    def __init__(
        self,
        word_vectors: WordVectors,
        num_labels: int,
        hidden_size: int = 300,
        *,
        aspect_aware: bool = True,
        concatenate_aspect: bool = False,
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
            num_categories=num_categories if aspect_aware or concatenate_aspect else 0,
            dropout=dropout,
            freeze=freeze,
        )

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder = self._encoder(size * (1 + self.concatenate_aspect), size)
        self.output = nn.Linear(hidden, num_labels)

    def forward(
        self, input_ids: Tensor, aspect_ids: Tensor, aspect_span: Tensor | None = None
    ) -> Tensor:
        words, mask = self._embed(input_ids)
        if self.concatenate_aspect:
            aspect = self._aspect_vector(aspect_ids)
            _, last = self.encoder(concatenated(words, aspect), mask, aspect)
        else:
            given = self._aspect_vector(aspect_ids) if self.aspect_aware else None
            _, last = self.encoder(words, mask, given)
        logits: Tensor = self.output(self.dropout(last))
        return logits
