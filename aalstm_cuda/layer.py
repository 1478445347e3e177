"""AALSTM: stacking, packing, dropout and the argument conventions of nn.LSTM."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from . import _regularisers, _route
from ._call import Call, DeviceLengths, Extras, HostLengths, Lengths, Outputs, Weights
from ._lengths import (
    Integers,
    checked_index,
    checked_lengths,
    checked_packing,
    on_device,
    select_sequences,
)
from ._parameters import ASPECT_NAMES, REQUIRED, AspectModule, direction_shapes
from ._validation import (
    Operands,
    check_backend,
    check_flag,
    check_probability,
    check_rank,
    check_size,
    check_state_pair,
)

State = tuple[Tensor, Tensor]

_DEFAULTS = {
    "proj_size": 0,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0.0,
    "bidirectional": False,
}
_REGULARISERS = ("recurrent_dropout", "weight_dropout", "zoneout")


def _suffixes(layer: int, bidirectional: bool) -> list[str]:
    return [f"_l{layer}", f"_l{layer}_reverse"] if bidirectional else [f"_l{layer}"]


class AALSTM(AspectModule):
    """The Aspect-Aware LSTM: an `nn.LSTM` whose gates also see an aspect vector.

    The arguments are those of `nn.LSTM`, and:

    Args:
        aspect_size: The size of the aspect vector, by default `hidden_size`. Any other size goes
            through one learned projection, `weight_ap`, which all layers share.
        backend: "auto", "cuda", "triton", "cpu" or "reference". A named one runs or raises.
        recurrent_dropout: Dropout on the h that enters the gates, with one mask for all steps.
        weight_dropout: DropConnect on `weight_hh` and `weight_ha`.
        zoneout: The probability that a unit of h, or of c, keeps its old value at a step.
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

        output_size = (proj_size or hidden_size) * (2 if bidirectional else 1)
        shapes = {
            suffix: direction_shapes(
                output_size if layer else input_size, hidden_size, bias, proj_size
            )
            for layer in range(num_layers)
            for suffix in _suffixes(layer, bidirectional)
        }
        super().__init__(hidden_size, aspect_size, shapes, device, dtype)
        self.input_size, self.num_layers, self.proj_size = input_size, num_layers, proj_size
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        self.dropout, self.backend = dropout, backend
        self.recurrent_dropout, self.weight_dropout = recurrent_dropout, weight_dropout
        self.zoneout = zoneout

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _REGULARISERS:  # which a schedule may set at any time, perhaps from a tensor
            value = check_probability(name, value.item() if isinstance(value, Tensor) else value)
        super().__setattr__(name, value)

    @classmethod
    def from_lstm(cls, lstm: nn.LSTM, **keywords: Any) -> "AALSTM":
        """A layer with copies of `lstm`'s weights and settings, and fresh aspect weights.

        With a zero aspect, or `aspect=None`, it computes what `lstm` does. `keywords` are the
        constructor's own: `aspect_size`, `backend` and the regularisers.
        """
        if not isinstance(lstm, nn.LSTM):
            raise TypeError(f"lstm is a {type(lstm).__name__}, expected an nn.LSTM")
        first: Any = lstm.weight_ih_l0
        layer = cls(
            lstm.input_size,
            lstm.hidden_size,
            **{name: getattr(lstm, name) for name in _DEFAULTS},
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
        operands, batch_first = Operands(self._current("weight_ih_l0")), False
        check_backend(self.backend)
        ragged: Lengths | None = None
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths was given with a PackedSequence, expected None")
            check_rank("input.data", input.data, (2,))
            if input_index is not None:
                input, input_index = select_sequences(input, input_index), None
            x, batched = self._take_input(operands, "input.data", input.data), True
            ragged = checked_packing(input)
            rows: Any = (
                ragged.batch_sizes if ragged.traced_sizes is None else ragged.traced_sizes
            )[0]
        else:
            check_rank("input", input, (2, 3) if input_index is None else (3,))
            x, batched = self._take_input(operands, "input", input), input.dim() == 3
            if not batched:
                x = x.unsqueeze(1)
            steps, rows, _ = x.shape
            if batched and self.batch_first:
                batch_first, steps, rows = True, rows, steps
            if lengths is not None:
                ragged = checked_lengths(lengths, steps, rows, operands.device)
            if input_index is not None:
                input_index = checked_index(input_index, rows, operands.device)
                rows = input_index.shape[0]
                if isinstance(ragged, (HostLengths, DeviceLengths)):
                    own = on_device(ragged, steps, operands.device).index_select(0, input_index)
                    ragged = DeviceLengths(own)

        batch = (rows,) if batched else ()
        state = None if hx is None else self._take_state(operands, hx, batch)
        aspect = self._take_aspect(operands, aspect, batch)
        if aspect is not None and not batched:
            aspect = aspect.unsqueeze(0)
        y, h_n, c_n = self._run(
            operands, x, batch_first, rows, ragged, state, aspect, input_index, bool(return_cells)
        )

        outputs: list[Any] = list(y.unbind()) if return_cells else [y]
        if return_cells and self.proj_size:
            outputs[0] = outputs[0][..., : self.proj_size * (1 + self.bidirectional)]
        if isinstance(input, PackedSequence):
            outputs = [PackedSequence(each, *input[1:]) for each in outputs]
        elif not batched:
            outputs = [each.squeeze(1) for each in outputs]
            h_n, c_n = h_n.squeeze(1), c_n.squeeze(1)
        return outputs[0], (h_n, c_n), *outputs[1:]

    def _take_input(self, operands: Operands, name: str, x: Tensor) -> Tensor:
        return operands.take(name, x, (*x.shape[:-1], self.input_size), "(..., input_size)")

    def _take_state(self, operands: Operands, hx: State, batch: tuple[int, ...]) -> State:
        check_state_pair(hx)
        count = len(self._shapes_by_suffix)
        meaning = f"(layers * directions, {'batch, ' if batch else ''}size)"
        h_size = self.proj_size or self.hidden_size
        h0 = operands.take("hx[0]", hx[0], (count, *batch, h_size), meaning)
        c0 = operands.take("hx[1]", hx[1], (count, *batch, self.hidden_size), meaning)
        return (h0, c0) if batch else (h0.unsqueeze(1), c0.unsqueeze(1))

    def _run(
        self,
        operands: Operands,
        x: Tensor,
        batch_first: bool,
        rows: int,
        lengths: Lengths | None,
        state: State | None,
        aspect: Tensor | None,
        input_index: Tensor | None,
        return_cells: bool,
    ) -> Outputs:
        """All layers."""
        h_n, c_n, h0, c0 = [], [], None, None
        c_dtype = operands.dtype if state is None else state[1].dtype
        for layer in range(self.num_layers):
            suffixes, is_last = _suffixes(layer, self.bidirectional), layer == self.num_layers - 1
            if layer and self.training and self.dropout:  # steps first, as nn.LSTM draws it
                x = nn.functional.dropout(x.transpose(0, int(batch_first)), self.dropout)
                x = x.transpose(0, int(batch_first))
            if state is not None:
                own = slice(layer * len(suffixes), (layer + 1) * len(suffixes))
                h0, c0 = state if self.num_layers == 1 else (state[0][own], state[1][own])
            weights: tuple[Weights, ...] = ()
            weight_hr: tuple[Tensor, ...] = ()
            for suffix in suffixes:
                w = self._take_weights(operands, suffix, aspect is not None)
                drops = self.training and self.weight_dropout
                weights += (_regularisers.drop_weights(w, self.weight_dropout) if drops else w,)
                if self.proj_size:
                    weight_hr += (self._take_parameter(operands, "weight_hr", suffix),)
            extras = self._extras(x, rows, None if layer else input_index, return_cells and is_last)
            options = operands.dtype, c_dtype, lengths, batch_first, extras
            call = Call(x, aspect, h0, c0, weights, weight_hr, *options)
            x, h, c = _route.run(self.backend, call)
            if self.num_layers == 1:
                return x, h, c
            h_n.append(h)
            c_n.append(c)
        return x, torch.cat(h_n), torch.cat(c_n)

    def _extras(
        self, x: Tensor, rows: int, input_index: Tensor | None, return_cells: bool
    ) -> Extras | None:
        """Those of one layer, freshly drawn. None keeps a plain call on its plain path."""
        zoneout, drops = self.zoneout, self.training and self.recurrent_dropout > 0
        if not (zoneout or drops or return_cells or input_index is not None):
            return None
        cells, h_scale, seeds = (2 if self.bidirectional else 1, rows), None, None
        if drops:
            shape = (*cells, self.proj_size or self.hidden_size)
            h_scale = _regularisers.draw_scale(shape, self.recurrent_dropout, x)
        if self.training and zoneout:
            seeds, zoneout = _regularisers.draw_zoneout((*cells, self.hidden_size), zoneout, x)
        return Extras(input_index, h_scale, seeds, zoneout, return_cells)

    def extra_repr(self) -> str:
        defaults = {**_DEFAULTS, "aspect_size": self.hidden_size, "backend": "auto"}
        defaults |= dict.fromkeys(_REGULARISERS, 0.0)
        changed = [
            f"{name}={getattr(self, name)!r}"
            for name, default in defaults.items()
            if getattr(self, name) != default
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])
