"""AALSTM, the Aspect-Aware LSTM over whole sequences."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from . import _internals
from ._layers import Layer, State
from ._lengths import Integers
from ._parameters import ASPECT_NAMES, REQUIRED, AspectModule
from ._stack import SETTINGS, Stack, layer_suffixes, stack_shapes
from ._validation import Operands, check_backend, check_flag, check_probability, check_size


class AALSTM(Stack, AspectModule):
    """The Aspect-Aware LSTM: an `nn.LSTM` whose gates also see an aspect vector.

    The arguments are those of `nn.LSTM`, and:

    Args:
        aspect_size: The size of the aspect vector, by default `hidden_size`. Any other size goes
            through one learned projection, `weight_ap`, which all layers share.
        backend: "auto", "cuda", "triton", "cpu" or "reference". A named one runs or raises.
        recurrent_dropout: Dropout on the h that enters the gates, with one mask for all steps.
        weight_dropout: DropConnect on `weight_hh` and `weight_ha`.
        zoneout: The probability that a unit of h, or of c, keeps its old value at a step.

    Shape:
        For T steps and B sequences, the input is (T, B, input_size), or (B, T, input_size) with
        `batch_first`, and the aspect is (B, aspect_size). The results are those of `nn.LSTM`.

    Example:
        >>> layer = AALSTM(8, 32, batch_first=True)
        >>> x, aspect = torch.randn(3, 20, 8), torch.randn(3, 32)
        >>> output, (h_n, c_n) = layer(x, aspect=aspect, lengths=[20, 7, 12])
        >>> output.shape, h_n.shape
        (torch.Size([3, 20, 32]), torch.Size([1, 3, 32]))
    """

    mode = "LSTM"
    weight_ih_l0: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        aspect_size: int | None = None,
        backend: str = "auto",
        recurrent_dropout: float = 0.0,
        weight_dropout: float = 0.0,
        zoneout: float = 0.0,
    ) -> None:
        input_size = check_size("input_size", input_size)
        hidden_size = check_size("hidden_size", hidden_size)
        num_layers = check_size("num_layers", num_layers)
        proj_size = check_size("proj_size", proj_size, least=0)
        aspect_size = hidden_size if aspect_size is None else check_size("aspect_size", aspect_size)
        dropout = check_probability("dropout", dropout)
        check_flag("bias", bias)
        check_flag("batch_first", batch_first)
        check_backend(backend)
        if proj_size >= hidden_size:
            raise ValueError(f"proj_size is {proj_size}, expected less than {hidden_size=}")
        if dropout > 0 and num_layers == 1:
            warnings.warn(
                f"{dropout=} does nothing with num_layers=1: it applies between layers",
                stacklevel=2,
            )

        shapes = stack_shapes(input_size, hidden_size, num_layers, bias, bidirectional, proj_size)
        super().__init__(hidden_size, aspect_size, shapes, device, dtype)
        self.input_size, self.num_layers, self.proj_size = input_size, num_layers, proj_size
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        self.dropout, self.backend = dropout, backend
        self.recurrent_dropout, self.weight_dropout = recurrent_dropout, weight_dropout
        self.zoneout = zoneout

    @classmethod
    def from_lstm(cls, lstm: nn.LSTM, **keywords: Any) -> "AALSTM":
        """A layer with copies of `lstm`'s weights and settings, and fresh aspect weights.

        With a zero aspect, or `aspect=None`, it computes what `lstm` does. `keywords` are the
        constructor's own: `aspect_size`, `backend` and the regularisers.

        Example:
            >>> AALSTM.from_lstm(torch.nn.LSTM(8, 32), aspect_size=5)
            AALSTM(8, 32, aspect_size=5)
        """
        if not isinstance(lstm, nn.LSTM):
            raise TypeError(f"lstm is a {type(lstm).__name__}, expected an nn.LSTM")
        lstm = _internals.with_current_weights(lstm)
        first: Any = lstm.weight_ih_l0
        layer = cls(
            lstm.input_size,
            lstm.hidden_size,
            **{name: getattr(lstm, name) for name in SETTINGS},
            device=first.device,
            dtype=first.dtype,
            **keywords,
        )
        copies: dict[Tensor, Tensor] = {}  # so that tied weights stay tied
        for name, parameter in list(layer.named_parameters()):
            if not name.startswith((*ASPECT_NAMES, "weight_ap")):
                source = getattr(lstm, name)
                parameter.detach().copy_(source.detach())
                # A parametrised weight is computed, so its own flag only reflects the grad mode.
                if isinstance(source, nn.Parameter):
                    parameter.requires_grad_(source.requires_grad)
                setattr(layer, name, copies.setdefault(source, parameter))
        return layer.train(lstm.training)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """For each layer and direction: nn.LSTM's parameters in its order, then the aspect's."""
        return [
            [getattr(self, name + suffix) for name in shapes]
            for suffix, shapes in self._shapes_by_suffix.items()
        ]

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read the parameters wherever they lie."""

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State | None = None,
        aspect: Tensor | None = REQUIRED,
        *,
        lengths: Integers | None = None,
        input_index: Integers | None = None,
        return_cells: bool = False,
    ) -> tuple[Any, ...]:
        """Returns `output, (h_n, c_n)`, as `nn.LSTM` does.

        Args:
            aspect: (batch, aspect_size), in the caller's batch order. None runs a plain LSTM.
            lengths: Each sequence's length in a padded input. The result is what packing would
                give, with zeros past each end; what the padding holds is never used.
            input_index: For each row of `aspect`, `hx` and the results, the sequence of the input
                that it reads. Work on a sequence that several rows read is done once.
            return_cells: Adds a third result: the last layer's c, laid out like the output.
        """
        operands = Operands(self._current("weight_ih_l0"))
        layers = self._take_layers(operands, aspect is not None)
        return self._run_stack(
            operands, layers, input, hx, aspect, lengths, input_index, return_cells
        )

    def _take_layers(self, operands: Operands, has_aspect: bool) -> list[Layer]:
        layers = []
        for index in range(self.num_layers):
            suffixes = layer_suffixes(index, self.bidirectional)
            weights = tuple([self._take_weights(operands, each, has_aspect) for each in suffixes])
            projected = suffixes if self.proj_size else []
            weight_hr = [self._take_parameter(operands, "weight_hr", each) for each in projected]
            layers.append(Layer(weights, tuple(weight_hr)))
        return layers
