"""Checks of the caller's arguments. Each error names the argument, what came and what was due."""

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from . import _internals
from ._call import DTYPES
from .backends import NAMES


def check_size(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}, expected an integer")
    if value < least:
        raise ValueError(f"{name} is {value}, expected at least {least}")
    return operator.index(value)


def check_flag(name: str, value: Any) -> None:
    """A float here is a dropout that was given in the wrong place."""
    if isinstance(value, float) or value not in (True, False, None):
        raise TypeError(f"{name} is {value!r}, expected a bool")


def check_probability(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} is {value!r}, expected a probability from 0 to 1")
    return float(value)


def check_backend(backend: str) -> None:
    if backend not in NAMES:
        raise ValueError(f"backend is {backend!r}, expected one of {', '.join(map(repr, NAMES))}")


def check_rank(name: str, tensor: object, ranks: Sequence[int]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, expected a Tensor")
    if tensor.dim() not in ranks:
        expected = " or ".join(map(str, ranks))
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {expected} dimensions")


def check_state_pair(hx: object) -> None:
    if not isinstance(hx, (tuple, list)) or len(hx) != 2:
        found = f"{len(hx)} items" if isinstance(hx, (tuple, list)) else f"a {type(hx).__name__}"
        raise TypeError(f"hx is {found}, expected the pair (h_0, c_0)")


def is_autocasting(kind: str) -> bool:
    # torch.amp.is_autocast_available would say the same of meta, but torch 2.11 cannot compile it.
    return kind != "meta" and torch.is_autocast_enabled(kind)


class Operands:
    """Checks the tensors of one call against the layer's weights, and follows autocast.

    `dtype` is that of the arithmetic. Under autocast, a float32 tensor is left as it is: whoever
    reads it converts it.
    """

    def __init__(self, weight: Tensor) -> None:
        if type(weight) is not torch.nn.Parameter and _internals.is_expanded_weight(weight):
            raise RuntimeError(
                "call_for_per_sample_grads knows only torch's own layers, and so an LSTM with none "
                "of this package's options; for the others, use torch.func.vmap of torch.func.grad"
            )
        device, dtype = weight.device, weight.dtype
        self.device, self.dtype = device, dtype
        if dtype not in DTYPES:
            raise TypeError(f"the weights have dtype {dtype}, expected one of {DTYPES}")
        kind = "cpu" if weight.is_cpu else "cuda" if weight.is_cuda else device.type  # it is slow
        self.autocasts = dtype is not torch.float64 and is_autocasting(kind)  # it spares float64
        if self.autocasts:
            self.dtype = torch.get_autocast_dtype(kind)
        self.full_dtype = torch.float32 if self.autocasts else dtype

    def take_c(self, c: object, shape: tuple[int, ...], meaning: str = "") -> Tensor:
        """Under autocast it is float32, in which a state that is handed on keeps a long memory."""
        c = self.take("hx[1]", c, shape, meaning)
        return c if c.dtype is self.full_dtype else c.to(self.full_dtype)

    def take(self, name: str, tensor: object, shape: tuple[int, ...], meaning: str = "") -> Tensor:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, expected a Tensor")
        if tensor.is_nested or tensor.layout != torch.strided:
            found = "nested" if tensor.is_nested else tensor.layout
            raise TypeError(f"{name} is a {found} tensor, expected a dense one")
        if tensor.shape != shape:
            expected = f"{meaning} = {shape}" if meaning else shape
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {expected}")
        if tensor.device != self.device:
            raise ValueError(f"{name} is on {tensor.device}, expected the layer's {self.device}")
        if tensor.dtype is self.full_dtype or tensor.dtype is self.dtype:
            return tensor
        if self.autocasts and tensor.dtype in DTYPES and tensor.dtype != torch.float64:
            return tensor.to(self.dtype)
        raise ValueError(f"{name} has dtype {tensor.dtype}, expected the layer's {self.dtype}")
