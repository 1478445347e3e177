"""The call of AALSTM and of LSTM: nn.LSTM's conventions, stacking, dropout and the regularisers."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from . import _regularisers, _route
from ._call import Call, DeviceLengths, Extras, HostLengths, Lengths, Outputs
from ._layers import Layer, State, run_layers
from ._lengths import (
    Integers,
    checked_index,
    checked_lengths,
    checked_packing,
    on_device,
    select_sequences,
)
from ._parameters import Shapes, direction_shapes
from ._validation import Operands, check_backend, check_probability, check_rank, check_state_pair

# nn.LSTM's optional settings, and their defaults.
SETTINGS = {
    "proj_size": 0,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0.0,
    "bidirectional": False,
}
REGULARISERS = ("recurrent_dropout", "weight_dropout", "zoneout")


def layer_suffixes(layer: int, bidirectional: bool) -> list[str]:
    return [f"_l{layer}", f"_l{layer}_reverse"] if bidirectional else [f"_l{layer}"]


def stack_shapes(
    input_size: int, hidden_size: int, layers: int, bias: bool, bidirectional: bool, proj_size: int
) -> dict[str, Shapes]:
    output_size = (proj_size or hidden_size) * (2 if bidirectional else 1)
    return {
        suffix: direction_shapes(output_size if layer else input_size, hidden_size, bias, proj_size)
        for layer in range(layers)
        for suffix in layer_suffixes(layer, bidirectional)
    }


class Stack(nn.Module):
    input_size: int
    hidden_size: int
    backend: str
    num_layers: int
    proj_size: int
    batch_first: bool
    bidirectional: bool
    dropout: float
    recurrent_dropout: float
    weight_dropout: float
    zoneout: float
    _take_aspect: Callable[[Operands, Tensor, tuple[int, ...]], Tensor]  # if it is ever given one

    def __setattr__(self, name: str, value: Any) -> None:
        if name in REGULARISERS:  # which a schedule may set at any time, perhaps from a tensor
            value = check_probability(name, value.item() if isinstance(value, Tensor) else value)
        super().__setattr__(name, value)

    def _run_stack(
        self,
        operands: Operands,
        layers: list[Layer],
        input: Tensor | PackedSequence,
        hx: State | None,
        aspect: Tensor | None,
        lengths: Integers | None,
        input_index: Integers | None,
        return_cells: bool,
    ) -> tuple[Any, ...]:
        batch_first = False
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
            sizes: Any = ragged.batch_sizes if ragged.traced_sizes is None else ragged.traced_sizes
            rows = sizes[0]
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
        if aspect is not None:
            aspect = self._take_aspect(operands, aspect, batch)
            aspect = aspect if batched else aspect.unsqueeze(0)
        y, h_n, c_n = self._run(
            operands,
            layers,
            x,
            batch_first,
            rows,
            ragged,
            state,
            aspect,
            input_index,
            bool(return_cells),
        )

        if batched and not (return_cells or isinstance(input, PackedSequence)):
            return y, (h_n, c_n)
        # Unlike unbind's results, these can be edited in place. That is safe, as nothing reads y.
        outputs: list[Any] = (
            [half.squeeze(0) for half in y.unsafe_chunk(2)] if return_cells else [y]
        )
        if return_cells and self.proj_size:
            outputs[0] = outputs[0][..., : self.proj_size * (1 + self.bidirectional)]
        if isinstance(input, PackedSequence):
            outputs = [PackedSequence(each, *input[1:]) for each in outputs]
        elif not batched:
            outputs = [each.squeeze(1) for each in outputs]
            h_n, c_n = h_n.squeeze(1).clone(), c_n.squeeze(1).clone()  # a view has no detach_()
        return outputs[0], (h_n, c_n), *outputs[1:]

    def _take_input(self, operands: Operands, name: str, x: Tensor) -> Tensor:
        return operands.take(name, x, (*x.shape[:-1], self.input_size), "(..., input_size)")

    def _take_state(self, operands: Operands, hx: State, batch: tuple[int, ...]) -> State:
        check_state_pair(hx)
        count = self.num_layers * (2 if self.bidirectional else 1)
        meaning = "(layers * directions, batch, size)" if batch else "(layers * directions, size)"
        h_size = self.proj_size or self.hidden_size
        h0 = operands.take("hx[0]", hx[0], (count, *batch, h_size), meaning)
        c0 = operands.take_c(hx[1], (count, *batch, self.hidden_size), meaning)
        return (h0, c0) if batch else (h0.unsqueeze(1), c0.unsqueeze(1))

    def _run(
        self,
        operands: Operands,
        layers: list[Layer],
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
        drops = self.training and self.weight_dropout
        dtypes = operands.dtype, operands.full_dtype

        def run(call: Call, index: int) -> Outputs:
            weights = call.weights
            if drops:
                weights = tuple(
                    [_regularisers.drop_weights(w, self.weight_dropout) for w in weights]
                )
            has_cells = return_cells and index == len(layers) - 1
            extras = self._extras(call.x, rows, None if index else input_index, has_cells)
            if drops or extras is not None:
                inputs = call.x, aspect, call.h0, call.c0, weights, call.weight_hr
                call = Call(*inputs, *dtypes, lengths, batch_first, extras)
            return _route.run(self.backend, call)

        dropout = self.dropout if self.training else 0
        return run_layers(run, layers, x, state, aspect, dtypes, lengths, batch_first, dropout)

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
        defaults = {**SETTINGS, "aspect_size": self.hidden_size, "backend": "auto"}
        defaults |= dict.fromkeys(REGULARISERS, 0.0)
        changed = [
            f"{name}={getattr(self, name)!r}"
            for name, default in defaults.items()
            if getattr(self, name, default) != default
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])
