"""LSTM and LSTMCell: torch's own classes, running on this package's kernels."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from . import _internals, _migrations
from ._aten import Server, or_torch
from ._autocast import is_uneven, torchs_dtypes
from ._call import Weights
from ._layers import Layer, State, layers_of
from ._lengths import Integers
from ._parameters import ASPECT_NAMES, direction_shapes
from ._stack import Stack, stack_shapes
from ._validation import Operands, check_backend, check_rank, check_state_pair
from .cell import run_step

_server = Server()


def _either_lstm(x: Tensor, second: Any, *rest: Any) -> Any:
    return (_server.packed_lstm if isinstance(second, Tensor) else _server.lstm)(x, second, *rest)


# torch's own methods, which call our server first, as they do under the switch.
_forward = _internals.with_operators(nn.LSTM.forward, lstm=or_torch(_either_lstm, torch.lstm))
_cell_forward = _internals.with_operators(
    nn.LSTMCell.forward, lstm_cell=or_torch(_server.lstm_cell, torch.lstm_cell)
)


class _DropIn(nn.Module):
    backend: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.drop_in_state(state))

    def __prepare_scriptable__(self) -> NoReturn:
        self._refuse("torch.jit.script")

    def _refuse(self, tool: str) -> NoReturn:
        raise RuntimeError(
            f"{tool} cannot take aalstm_cuda.{type(self).__name__}. Call "
            "aalstm_cuda.restore_lstms(model) first, which makes it torch's own again"
        )


class LSTM(Stack, _DropIn, nn.LSTM):
    """An `nn.LSTM` on the fused kernels, with the same arguments, parameters and state dict.

    The keywords `backend`, `recurrent_dropout`, `weight_dropout` and `zoneout` are as in `AALSTM`.

    Shape:
        For T steps and B sequences, the input is (T, B, input_size) and the output
        (T, B, directions * hidden_size), or (B, T, ...) with `batch_first`. h and c are
        (num_layers * directions, B, hidden_size).

    Example:
        >>> lstm = LSTM(8, 32, num_layers=2, batch_first=True)
        >>> output, (h_n, c_n) = lstm(torch.randn(3, 20, 8), lengths=[20, 7, 12])
        >>> output.shape, h_n.shape
        (torch.Size([3, 20, 32]), torch.Size([2, 3, 32]))
    """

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
        backend: str = "auto",
        recurrent_dropout: float = 0.0,
        weight_dropout: float = 0.0,
        zoneout: float = 0.0,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(input_size, hidden_size, *settings, device=device, dtype=dtype)
        check_backend(backend)
        self.backend, self.zoneout = backend, zoneout
        self.recurrent_dropout, self.weight_dropout = recurrent_dropout, weight_dropout

    # The keywords have no defaults here, which ONNX's older exporter would pass by position.
    def forward(
        self, input: Tensor | PackedSequence, hx: State | None = None, **keywords: Any
    ) -> tuple[Any, ...]:
        """Returns `output, (h_n, c_n)`. The keywords `lengths` and `return_cells` are AALSTM's."""
        if isinstance(input, torch.fx.Proxy):
            self._refuse("torch.fx.symbolic_trace")
        lengths, return_cells = _named(**keywords)
        is_regularised = self.zoneout or (
            self.training and (self.recurrent_dropout or self.weight_dropout)
        )
        is_compiling = torch.compiler.is_compiling()
        is_plain = (
            lengths is None and self.backend == "auto" and not (return_cells or is_regularised)
        )
        if is_plain and (not is_compiling or _internals.can_run_torchs_forward()):
            return (nn.LSTM.forward if is_compiling else _forward)(self, input, hx)
        run = _run_ours if is_compiling else _run_ours_without_dynamo
        return run(self, input, hx, lengths, return_cells)

    def _take_layers(self, operands: Operands, flat: list[Any]) -> list[Layer]:
        settings = self.num_layers, self.bias, self.bidirectional, self.proj_size
        named = [
            (name + suffix, shape)
            for suffix, shapes in stack_shapes(self.input_size, self.hidden_size, *settings).items()
            for name, shape in shapes.items()
            if name not in ASPECT_NAMES
        ]
        pairs = zip(named, flat, strict=True)
        flat = [operands.take(name, weight, shape) for (name, shape), weight in pairs]
        return layers_of(flat, self.bias, 2 if self.bidirectional else 1, self.proj_size > 0)


def _named(*, lengths: Integers | None = None, return_cells: bool = False) -> tuple[Any, bool]:
    return lengths, return_cells


def _run_ours(
    lstm: LSTM, input: Any, hx: State | None, lengths: Integers | None, return_cells: bool
) -> tuple[Any, ...]:
    """A call that torch's operator cannot express, or that names its backend."""
    flat = _internals.flat_weights(lstm)
    operands = Operands(flat[0])
    x, uneven = input, False
    if isinstance(input, PackedSequence):
        x, sizes = input.data, input.batch_sizes
        uneven = operands.autocasts and is_uneven(len(x), len(sizes), int(sizes[:1].sum()))
    as_h, as_c = _as_torch_would(operands, x, hx, False, uneven, lstm.proj_size > 0)
    y, (h_n, c_n), *cells = lstm._run_stack(
        operands, lstm._take_layers(operands, flat), input, hx, None, lengths, None, return_cells
    )
    return as_h(y), (as_h(h_n), as_c(c_n)), *[as_h(each) for each in cells]


_run_ours_without_dynamo = _internals.without_dynamo(_run_ours)


def _as_torch_would(
    operands: Operands, x: Any, hx: Any, is_cell: bool, uneven: bool, projects: bool
) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Under autocast, gives `operands` torch's dtype, and returns what gives h and c theirs."""
    if not operands.autocasts:
        return _unchanged, _unchanged
    check_rank("input", x, (1, 2, 3))
    if hx is not None:
        check_state_pair(hx)
    c0 = hx[1] if hx is not None and isinstance(hx[1], Tensor) else x
    kind = operands.device.type
    operands.dtype, h, c = torchs_dtypes(kind, x.dtype, c0.dtype, is_cell, uneven, projects)
    return lambda result: result.to(h), lambda result: result.to(c)


def _unchanged(result: Any) -> Any:
    return result


class LSTMCell(_DropIn, nn.LSTMCell):
    """An `nn.LSTMCell` on the fused kernels, with the same arguments, parameters and state dict.

    Shape:
        The input is (B, input_size), and h and c are (B, hidden_size).

    Example:
        >>> h, c = LSTMCell(8, 32)(torch.randn(3, 8))
        >>> h.shape
        torch.Size([3, 32])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        check_backend(backend)
        self.backend = backend

    def forward(self, input: Tensor, hx: State | None = None) -> State:
        """Takes (B, input_size), or one unbatched row, and returns the next (h, c)."""
        if isinstance(input, torch.fx.Proxy):
            self._refuse("torch.fx.symbolic_trace")
        if self.backend == "auto":
            is_compiling = torch.compiler.is_compiling()
            return (nn.LSTMCell.forward if is_compiling else _cell_forward)(self, input, hx)
        given = Weights(
            self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, None, None, None
        )
        operands = Operands(given.weight_ih)
        as_h, as_c = _as_torch_would(operands, input, hx, True, False, False)
        shapes = direction_shapes(given.weight_ih.shape[-1], given.weight_hh.shape[-1], bias=True)
        weights: Any = [
            weight if weight is None else operands.take(name, weight, shapes[name])
            for name, weight in zip(Weights._fields, given, strict=True)
        ]
        h, c = run_step(self.backend, operands, Weights(*weights), input, hx)
        return as_h(h), as_c(c)
