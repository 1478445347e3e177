"""MemNet (Tang et al., 2016): hops of attention over the words themselves, with no LSTM."""

from torch import Tensor, nn

from ....nn.layers import AdditiveAttention
from ....nn.pooling import distances_from_aspect
from ....nn.recurrent import RecurrentModel

HOPS = 3
_SPREAD = 0.01


class MemNet(RecurrentModel):
    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        self.attention = AdditiveAttention(size, size, hidden)
        self.carry = nn.Linear(size, size)
        self.output = nn.Linear(size, num_labels)

    def reset_parameters(self) -> None:
        """Small, or the aspect, carried at full strength, drowns the context's mean at first."""
        super().reset_parameters()
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.uniform_(layer.weight, -_SPREAD, _SPREAD)

    def forward(self, **batch: Tensor) -> Tensor:
        words, mask = self._embed(batch["input_ids"])
        distances = distances_from_aspect(batch["aspect_span"], mask).abs()
        context = mask & (distances > 0)
        memory = words * (context * (1 - distances / mask.sum(1, keepdim=True))).unsqueeze(2)
        keys, query = self.attention.keys(memory, context), self._aspect_vector(batch["aspect_ids"])
        for _ in range(HOPS):
            query = self.attention(memory, context, keys, query) + self.carry(query)
        scores: Tensor = self.output(self.dropout(query))
        return scores
