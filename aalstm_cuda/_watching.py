"""Whether something other than the caller has to see a call: the one place that decides."""

from collections.abc import Sequence
from typing import Any

import torch

from . import _internals

_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])


def are_real(tensors: Sequence[Any]) -> bool:
    """Whether Python can read their sizes, and a kernel their memory. The first is never None."""
    return (
        not torch.compiler.is_compiling()
        and _PLAIN_TYPES.issuperset(map(type, tensors))
        and not tensors[0].is_meta
        and not _internals.is_jit_tracing()
    )


def is_in_a_mode(tensor: torch.Tensor) -> bool:
    """Of a plain tensor. torch.set_default_device's mode only fills in arguments."""
    return _internals.count_dispatch_modes() > 0 or (
        torch.overrides.has_torch_function_unary(tensor)
        and not _internals.has_only_a_default_device()
    )


def is_watched(tensors: Sequence[Any]) -> bool:
    """By a compiler, a tracer, a subclass or a mode."""
    return not are_real(tensors) or is_in_a_mode(tensors[0])
