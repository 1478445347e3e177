import torch
from torch import Tensor, nn

from .layers import AdditiveAttention, is_traced
from .pooling import distances_from_aspect
from .recurrent import RecurrentModel

HOPS = 3


class RAM(RecurrentModel):
    """RAM (Chen et al., 2017): a GRU attends three times to the states of a bidirectional LSTM.

    The states are weighted by their distance from the aspect, so the model needs its position.

    Shape:
        - `input_ids`: (batch, words), padded on the right with 0.
        - `aspect_ids`: (batch, words of the term), padded likewise.
        - `aspect_span`: (batch, 2). Row `i`'s term is `input_ids[i, start:end]`.
        - The result: logits, (batch, num_labels).

    Example:
        >>> model = RAM(torch.randn(100, 16), num_labels=3, hidden_size=32)
        >>> input_ids = torch.tensor([[4, 7, 9], [5, 2, 0]])
        >>> aspect_ids, aspect_span = torch.tensor([[7, 9], [5, 0]]), torch.tensor([[1, 3], [0, 1]])
        >>> model(input_ids, aspect_ids, aspect_span).shape
        torch.Size([2, 3])
    """

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.encoder = self._encoder(size, size, both_ways=True)
        self.attention = AdditiveAttention(2 * hidden + 1, hidden + size, hidden)
        self.update = nn.GRUCell(2 * hidden + 1, hidden)
        self.output = nn.Linear(hidden, num_labels)

    def forward(self, input_ids: Tensor, aspect_ids: Tensor, aspect_span: Tensor) -> Tensor:
        words, mask = self._embed(input_ids)
        lengths = mask.sum(1, keepdim=True)
        _check_span(aspect_span, lengths)
        aspect = self._aspect_vector(aspect_ids)
        states, _ = self.encoder(words, mask, aspect)
        offsets = (distances_from_aspect(aspect_span, mask) / lengths).unsqueeze(2)
        offsets = offsets.to(words.dtype)
        memory = torch.cat([(1 - offsets.abs()) * states, offsets], 2)  # (B, T, 2H + 1)
        keys = self.attention.keys(memory, mask)
        episode = memory.new_zeros(memory.shape[0], self.hidden_size)
        for _ in range(HOPS):
            query = torch.cat([episode, aspect], 1)
            episode = self.update(self.attention(memory, mask, keys, query), episode)
        logits: Tensor = self.output(self.dropout(episode))
        return logits


def _check_span(span: Tensor, lengths: Tensor) -> None:
    if is_traced():
        return
    if not isinstance(span, Tensor) or span.shape != (len(lengths), 2):
        found = f"has shape {tuple(span.shape)}" if isinstance(span, Tensor) else "is no tensor"
        raise ValueError(f"aspect_span {found}, expected (batch, 2) = ({len(lengths)}, 2)")
    start, end = span.split(1, 1)
    message = "aspect_span must hold 0 <= start <= end <= the sentence's length, counted in words"
    torch._assert_async(((start >= 0) & (start <= end) & (end <= lengths)).all(), message)
