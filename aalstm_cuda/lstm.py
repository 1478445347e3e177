"""LSTM and LSTMCell: torch's own classes, running on this package's kernels."""

import sys
from functools import cache, partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from . import _internals, backends
from ._lengths import Integers
from ._parameters import RecurrentModule, direction_shapes
from ._stack import Stack, State, stack_shapes
from ._validation import Operands, check_backend
from .cell import run_step

_PLAIN_TYPES = (Tensor, nn.Parameter)


def _run_plain(
    lstm: Stack, weight: Tensor, input: Any, hx: State | None, lengths: Any, return_cells: bool
) -> tuple[Any, ...]:
    return lstm._run_stack(Operands(weight), input, hx, None, lengths, None, return_cells)


# Dynamo breaks its graph at any nn.LSTM, and would then compile each function beneath that.
# Made only when it is asked for, since making it imports Dynamo.
_run_plain_without_dynamo = cache(partial(torch.compiler.disable, _run_plain))


class _DropIn(RecurrentModule):
    def _is_left_to_torch(self, weight: Tensor, x: object) -> bool:
        """Where torch's own code does better: it is the one that its tools know, and it has kernels
        for devices and dtypes for which this package has only slower code, or none."""
        if type(x) not in _PLAIN_TYPES and isinstance(x, torch.fx.Proxy):
            self._refuse("torch.fx.symbolic_trace")
        return self.backend == "auto" and (
            torch.compiler.is_compiling()
            or type(weight) not in _PLAIN_TYPES
            or type(x) not in _PLAIN_TYPES
            or _internals.count_dispatch_modes() > 0
            or _internals.is_jit_tracing()
            or not backends.has_native_kernel(weight.device, weight.dtype)
        )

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
        self._set_up(backend)
        self.recurrent_dropout, self.weight_dropout = recurrent_dropout, weight_dropout
        self.zoneout = zoneout

    def _set_up(self, backend: str) -> None:
        """Adds all that an nn.LSTM lacks."""
        check_backend(backend)
        self.backend, self.recurrent_dropout, self.weight_dropout, self.zoneout = backend, 0, 0, 0
        settings = self.num_layers, self.bias, self.bidirectional, self.proj_size
        self._shapes_by_suffix = stack_shapes(self.input_size, self.hidden_size, *settings)

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State | None = None,
        *,
        lengths: Integers | None = None,
        return_cells: bool = False,
    ) -> tuple[Any, ...]:
        """Returns `output, (h_n, c_n)`. `lengths` and `return_cells` are as in `AALSTM`."""
        weight = self._current("weight_ih_l0")
        is_regularised = self.zoneout or (
            self.training and (self.recurrent_dropout or self.weight_dropout)
        )
        x = input.data if isinstance(input, PackedSequence) else input
        if (
            lengths is None
            and not (return_cells or is_regularised)
            and not torch.compiler.is_dynamo_compiling()  # which may not follow torch's forward
            and self._is_left_to_torch(weight, x)
        ):
            return nn.LSTM.forward(self, input, hx)
        run: Any = _run_plain
        if "torch._dynamo" in sys.modules and not torch.compiler.is_compiling():
            run = _run_plain_without_dynamo()
        results: tuple[Any, ...] = run(self, weight, input, hx, lengths, return_cells)
        return results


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
        self._set_up(backend)

    def _set_up(self, backend: str) -> None:
        """Adds all that an nn.LSTMCell lacks."""
        check_backend(backend)
        self.backend = backend
        self._shapes_by_suffix = {
            "": direction_shapes(self.input_size, self.hidden_size, self.bias)
        }

    def forward(self, input: Tensor, hx: State | None = None) -> State:
        """Takes (B, input_size), or one unbatched row, and returns the next (h, c)."""
        weight = self._current("weight_ih")
        if self._is_left_to_torch(weight, input):
            return nn.LSTMCell.forward(self, input, hx)
        return run_step(self, Operands(weight), input, hx, None)
