"""What the LSTM models share. B is the batch, T the words, and E the embedding size."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .layers import Encoder, can_select, is_traced
from .pooling import masked_mean

PADDING = 0
WordVectors = Tensor | tuple[int, int]

_SPREAD = 0.1


def initialise(parameters: Iterable[Tensor]) -> None:
    """As Xing and Tsang do: every matrix from U(-0.1, 0.1), and every bias zero."""
    for parameter in parameters:
        if parameter.dim() > 1:
            nn.init.uniform_(parameter, -_SPREAD, _SPREAD)
        else:
            nn.init.zeros_(parameter)


def real_words(name: str, ids: Tensor) -> Tensor:
    """The mask of those ids, (B, T), that are not padding."""
    if ids.dim() != 2:
        raise ValueError(f"{name} has shape {tuple(ids.shape)}, expected (batch, words)")
    mask = ids != PADDING
    if not is_traced():  # a GPU checks this itself, so that the host does not wait
        message = f"each row of {name} must hold one or more words, and then only padding (id 0)"
        torch._assert_async(mask[:, 0].all() & (mask[:, :-1] >= mask[:, 1:]).all(), message)
    return mask


class RecurrentModel(nn.Module):
    def __init__(
        self,
        word_vectors: WordVectors,
        num_labels: int,
        hidden_size: int = 300,
        *,
        aspect_aware: bool = True,
        num_categories: int = 0,
        dropout: float = 0.5,
        freeze: bool = True,
    ) -> None:
        """Builds the model, with its matrices drawn from U(-0.1, 0.1).

        Args:
            word_vectors: (vocabulary, embedding size), a tensor or an array, which is copied. Row 0
                belongs to the padding. Give only that shape, as a tuple, to learn the vectors.
            num_labels: The number of classes.
            hidden_size: The size of the LSTM's state, in each direction.
            aspect_aware: Whether an `AALSTM` reads the sentence, or a plain LSTM.
            num_categories: If it is not 0, the aspects are categories, each with a learned vector.
            dropout: Applies to the sentence's word vectors, and before the output layer.
            freeze: Whether training leaves the given vectors as they are.
        """
        super().__init__()
        self.aspect_aware, self.hidden_size = aspect_aware, hidden_size
        self.has_given_vectors = not isinstance(word_vectors, tuple)
        self.words = _word_table(word_vectors, freeze)
        size = self.words.embedding_dim
        self.categories = nn.Embedding(num_categories, size) if num_categories else None
        self.dropout = nn.Dropout(dropout)
        self._build(size, hidden_size, num_labels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws every weight afresh, apart from word vectors that were given."""
        kept = self.words.weight if self.has_given_vectors else None
        initialise(parameter for parameter in self.parameters() if parameter is not kept)

    def _build(self, size: int, hidden: int, num_labels: int) -> None:
        """Adds the model's own layers. `size` is that of a word vector."""
        raise NotImplementedError

    def _encoder(self, input_size: int, aspect_size: int, both_ways: bool = False) -> Encoder:
        aware = self.aspect_aware
        return Encoder(input_size, self.hidden_size, aspect_size if aware else None, both_ways)

    def _embed(self, input_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The words after dropout, (B, T, E), and which of them are real, (B, T)."""
        mask = real_words("input_ids", input_ids)
        if not can_select(mask):
            return self.dropout(self.words(input_ids)), mask
        real = self.dropout(self.words(input_ids[mask]))  # dropout is slow enough to skip padding
        return real.new_zeros(*mask.shape, real.shape[1]).index_put((mask,), real), mask

    def _aspect_vector(self, aspect_ids: Tensor) -> Tensor:
        """(B, E): a category's embedding, or the mean of a term's words."""
        if self.categories is None:
            mask = real_words("aspect_ids", aspect_ids)
            return masked_mean(self.words(aspect_ids), mask)
        if aspect_ids.shape[1:] not in ((), (1,)):
            found = tuple(aspect_ids.shape)
            raise ValueError(f"aspect_ids has shape {found}, expected one category for each row")
        vector: Tensor = self.categories(aspect_ids.flatten())
        return vector


def _word_table(word_vectors: WordVectors, freeze: bool) -> nn.Embedding:
    is_shape = isinstance(word_vectors, tuple)
    shape = tuple(word_vectors if is_shape else torch.as_tensor(word_vectors).shape)
    if len(shape) != 2:
        raise ValueError(f"word_vectors has shape {shape}, expected (vocabulary, embedding size)")
    if is_shape:
        return nn.Embedding(shape[0], shape[1], PADDING)
    copy = torch.empty(shape).copy_(torch.as_tensor(word_vectors).detach())
    table: nn.Embedding = nn.Embedding.from_pretrained(copy, freeze, PADDING)
    return table


def concatenated(words: Tensor, aspect: Tensor) -> Tensor:
    """(B, T, 2E): each word, followed by its sentence's aspect."""
    return torch.cat([words, aspect.unsqueeze(1).expand_as(words)], 2)
