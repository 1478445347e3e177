"""torch's operators for LSTMs and GRUs, on our kernels wherever that changes only the speed.

Every such module ends in one such call, with the weights of that moment. The switch and the drop-in
classes both come here. Whatever is unusual goes to torch, which computes it or words the error.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _internals, _watching
from ._autocast import is_uneven
from ._call import Call, Outputs, Weights
from ._function import run_fused
from ._layers import layers_of, run_layers
from ._lengths import packing_of
from ._verdict import UNUSUAL, verdict_on
from .backends.gpu import FailedCheckError

_logger = logging.getLogger("aalstm_cuda")
_logged: set[tuple[object, ...]] = set()

_OFF = "the switch is off"
_WATCHED = "a compiler, tracer, mode or transform has to see torch's own operations"
_RECOMPUTED = "it recomputes a checkpoint whose forward pass was torch's"


class Server:
    """Each method has its operator's arguments, and returns None if torch is to run the call."""

    def __init__(self) -> None:
        self.is_on = True
        # By the shape of weight_ih: whether the last forward pass under a hook on saved tensors was
        # open to us. A checkpoint's second pass must save what its first did, whatever has changed.
        self.checkpointed: dict[torch.Size, bool] = {}

    def lstm(
        self,
        x: Tensor,
        hx: Sequence[Tensor],
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
        batch_sizes: Tensor | None = None,
        cell: str = "LSTM",
    ) -> Outputs | None:
        tensors, directions = (x, *hx, *params), 2 if bidirectional else 1
        if reason := self._why_closed(tensors, hx):
            _report(f"nn.{cell}", reason)
            return None
        kind = "batch first" if batch_first else "steps first"
        if batch_sizes is not None:
            sizes = *x.shape[:1], batch_sizes.numel(), *hx[0].shape[1:2]
            kind = "packed" if len(sizes) == 3 and not is_uneven(*sizes) else "packed unevenly"
        form = kind, num_layers, directions, 2 if has_biases else 0, cell
        why_not, words, backend, dtype, autocast, projects = verdict_on(tensors, form)
        (h0, c0), lengths = hx, None
        if batch_sizes is not None and not why_not:
            lengths = packing_of(batch_sizes, x.shape[0], h0.shape[1])
            why_not = None if lengths else UNUSUAL
        if why_not or not 0 <= dropout <= 1:
            _report(words, why_not or UNUSUAL)
            return None

        # Where torch's backward reads a copy of an argument, its caller is free to edit that.
        copies = torch.is_grad_enabled()
        if transposes := batch_first and copies and backend == "cpu":
            x, batch_first = x.transpose(0, 1), False
        if autocast:
            params = [each if each.itemsize > 2 else each.to(dtype) for each in params]
            x, h0 = (each.to(dtype) if copies or each.itemsize == 2 else each for each in (x, h0))
            c0 = c0.to(autocast.c, copy=copies and cell == "GRU")
        if copies and backend == "cpu":
            x, h0, c0 = x.contiguous(), h0.contiguous(), c0.contiguous()
        layers, dtypes = layers_of(params, has_biases, directions, projects), (dtype, c0.dtype)
        try:
            y, h_n, c_n = run_layers(
                _RUN[backend],
                layers,
                x,
                (h0, c0),
                None,
                dtypes,
                lengths,
                batch_first,
                dropout if train else 0,
            )
        except FailedCheckError as error:
            _report(words, str(error))
            return None
        _report(words, None)
        y = y.transpose(0, 1) if transposes else y
        return (y.to(autocast.h), h_n.to(autocast.h), c_n) if autocast else (y, h_n, c_n)

    def packed_lstm(self, data: Tensor, batch_sizes: Tensor, *rest: Any) -> Outputs | None:
        return self.lstm(data, *rest, batch_first=False, batch_sizes=batch_sizes)  # type: ignore[misc]

    def lstm_cell(
        self,
        x: Tensor,
        hx: Sequence[Tensor],
        weight_ih: Tensor,
        weight_hh: Tensor,
        bias_ih: Tensor | None = None,
        bias_hh: Tensor | None = None,
        cell: str = "LSTM",
    ) -> tuple[Tensor, Tensor] | None:
        tensors = (x, *hx, weight_ih, weight_hh)
        if bias_ih is not None:
            tensors += (bias_ih,)
        if bias_hh is not None:
            tensors += (bias_hh,)
        if reason := self._why_closed(tensors, hx):
            _report(f"nn.{cell}Cell", reason)
            return None
        why_not, words, backend, dtype, autocast, _ = verdict_on(
            tensors, ("cell", 1, 1, len(tensors) - 5, cell)
        )
        _report(words, why_not)
        if why_not:
            return None
        assert autocast is None, "the rule leaves such a cell to torch"
        (h0, c0), weights = hx, Weights(weight_ih, weight_hh, bias_ih, bias_hh, None, None, None)
        call = Call(
            x, None, h0, c0, (weights,), (), dtype, dtype, None, False, None, True, "matmul"
        )
        return run_fused(backend, call, [x, None, h0, c0, *weights])[1:]

    def gru(self, x: Tensor, h0: Tensor, *rest: Any, **named: Any) -> tuple[Tensor, Tensor] | None:
        outputs = self.lstm(x, (h0, h0), *rest, **named, cell="GRU")  # type: ignore[misc]
        return outputs and outputs[:2]

    def packed_gru(
        self, data: Tensor, batch_sizes: Tensor, *rest: Any
    ) -> tuple[Tensor, Tensor] | None:
        return self.gru(data, *rest, batch_first=False, batch_sizes=batch_sizes)

    def gru_cell(self, x: Tensor, h0: Tensor, *weights: Any) -> Tensor | None:
        outputs = self.lstm_cell(x, (h0, h0), *weights, cell="GRU")  # type: ignore[misc]
        return None if outputs is None else outputs[0]

    def _why_closed(self, tensors: Sequence[Any], hx: Sequence[Tensor]) -> str | None:
        """The reasons that lie around a call, and not in it."""
        if not _watching.are_real(tensors) or _internals.is_transformed():
            return _WATCHED if self.is_on else _OFF
        reason = (
            _OFF if not self.is_on else _WATCHED if _watching.is_in_a_mode(tensors[0]) else None
        )
        if len(hx) != 2 or len(tensors) < 5 or tensors[3] is None:
            return reason or UNUSUAL
        if torch.is_grad_enabled() and _internals.has_saved_tensor_hooks():
            if _internals.is_in_backward():
                return None if self.checkpointed.get(tensors[3].shape) else reason or _RECOMPUTED
            self.checkpointed[tensors[3].shape] = reason is None
        return reason


def or_torch(ours: Callable[..., Any], torchs: Callable[..., Any]) -> Callable[..., Any]:
    def operator(*arguments: Any) -> Any:
        results = ours(*arguments)
        return torchs(*arguments) if results is None else results

    return _internals.without_dynamo(operator)


def _run(backend: str, call: Call, _: int) -> Outputs:
    return run_fused(backend, call, call.inputs())


_RUN = {backend: partial(_run, backend) for backend in ("cpu", "cuda")}


def _report(call: str, why_not: str | None) -> None:
    """Once for each kind of call."""
    if (
        _logger.isEnabledFor(logging.INFO)
        and why_not is not _OFF
        and (call, why_not) not in _logged
    ):
        _logged.add((call, why_not))
        if why_not:
            _logger.info("%s runs torch's own code, because %s", call, why_not)
        else:
            _logger.info("%s runs on our kernels, which should be the faster", call)
