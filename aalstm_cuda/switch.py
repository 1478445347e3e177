"""enable and disable: every nn.LSTM and nn.GRU on our kernels, with no module changed."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from . import _internals
from ._aten import Server, or_torch

_server, _lock = Server(), threading.Lock()
_library: torch.library.Library | None = None

_OPERATORS: dict[str, Callable[..., Any]] = {
    "lstm.input": _server.lstm,
    "lstm.data": _server.packed_lstm,
    "lstm_cell": _server.lstm_cell,
    "gru.input": _server.gru,
    "gru.data": _server.packed_gru,
    "gru_cell": _server.gru_cell,
}


def enable() -> None:
    """From now on, any `nn.LSTM`, `nn.GRU` or cell of theirs may run on our kernels.

    No module changes, so checkpoints, subclasses and exports stay as they are. A call that torch
    runs faster, or that we could not run as torch would, still goes to torch. The logger
    "aalstm_cuda" says at the INFO level what served each kind of call, and why.

    Example:
        >>> enable()
        >>> output, (h_n, c_n) = nn.LSTM(8, 32)(torch.randn(20, 3, 8))
        >>> disable()
    """
    global _library
    with _lock:
        _server.is_on = True
        if _library is None:
            _library = torch.library.Library("aten", "IMPL")
            for name, ours in _OPERATORS.items():
                _register(_library, name, ours)


def _register(library: torch.library.Library, name: str, ours: Callable[..., Any]) -> None:
    kernel = or_torch(ours, _internals.composite_kernel(name))
    library.impl(name, kernel, "AutogradCPU")
    library.impl(name, kernel, "AutogradCUDA")
    # inference_mode skips those keys. A kernel at a device's own would tell torch.export to keep
    # the operator whole, which ONNX cannot take.
    kernel = or_torch(lambda _, *arguments: ours(*arguments), _internals.device_kernel(name))
    library.impl(name, kernel, "BackendSelect", with_keyset=True)
    _internals.forget_dispatches(name)


def disable() -> None:
    """Hands every later call back to torch. A backward pass that is still to come is unaffected.

    Example:
        >>> disable()  # which is safe even if the switch is off
    """
    # The kernels stay registered, and pass calls on: torch would free them under a thread that is
    # running one, and a checkpoint may have yet to repeat a call of ours.
    _server.is_on = False
