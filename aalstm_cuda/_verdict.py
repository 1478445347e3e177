"""Whether a call of one of torch's operators is one for our kernels, by its tensors alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _internals, backends
from ._autocast import Dtypes, torchs_dtypes
from ._rule import FEW_TOKENS, Problem, why_torch_is_faster
from .backends.cpu import signature
from .backends.gpu import allows_tf32, mode_of

UNUSUAL = "its arguments are not ones that our kernels take"
_CAST_BY_AUTOCAST = (torch.float32, torch.float16, torch.bfloat16)
_MOST_REMEMBERED = 4096
_CPU = torch.device("cpu")


class Verdict(NamedTuple):
    why_not: str | None  # or None, if the call is ours
    call: str  # in words
    backend: str = ""
    dtype: torch.dtype = torch.float32  # of the products
    autocast: Dtypes | None = None
    projects: bool = False


# The operator's other arguments: "cell", "steps first", "batch first", "packed" or "packed
# unevenly"; the numbers of layers and directions; the biases in each; and "LSTM" or "GRU".
Form = tuple[str, int, int, int, str]

_verdicts: dict[tuple[object, ...], Verdict] = {}


def verdict_on(tensors: tuple[Any, ...], form: Form) -> Verdict:
    """`tensors` are x, h0, c0 and the weights. A call like an earlier one costs a look-up."""
    is_cuda = tensors[0].is_cuda
    autocast = _internals.autocast_settings("cuda" if is_cuda else "cpu")
    key = signature(tensors), form, autocast, is_cuda and allows_tf32()
    if (verdict := _verdicts.get(key)) is None:
        if len(_verdicts) >= _MOST_REMEMBERED:
            _verdicts.clear()
        verdict = _verdicts[key] = _judge(
            tensors if key[0] is not None else (), form, autocast is not None
        )
    # A kernel may have failed its check since.
    if (
        is_cuda
        and not verdict.why_not
        and (reason := backends.why_no_native_kernel(tensors[0].device, verdict.dtype))
    ):
        return Verdict(reason, verdict.call)
    return verdict


def _judge(tensors: Sequence[Any], form: Form, autocasts: bool) -> Verdict:
    kind, layers, directions, biases, cell = form
    is_gru = cell == "GRU"
    is_cell, is_packed = kind == "cell", kind.startswith("packed")
    name, ranks = (
        (f"nn.{cell}Cell", [2, 2, 2]) if is_cell else (f"nn.{cell}", [3 - is_packed, 3, 3])
    )
    if not tensors and (reason := backends.why_no_native_kernel(_CPU, torch.float32)):
        return Verdict(reason, name)
    if any(each is None for each in tensors) or [each.dim() for each in tensors[:3]] != ranks:
        return Verdict(UNUSUAL, name)

    x, h0, c0 = tensors[:3]
    (*tokens, inputs), (batch, hidden), h_size = x.shape, c0.shape[-2:], h0.shape[-1]
    device, dtype, autocast, projects = x.device, x.dtype, None, h_size != hidden
    call = f"{name}({inputs}, {hidden}) on {device} in {dtype}{' on packed input' * is_packed}"
    if autocasts and dtype in _CAST_BY_AUTOCAST and device.type in ("cpu", "cuda"):
        is_uneven = kind == "packed unevenly" or is_gru  # oneDNN takes neither
        autocast = torchs_dtypes(device.type, dtype, c0.dtype, is_cell, is_uneven, projects)
        dtype, call = autocast.products, f"{call} under autocast"
    tf32 = x.is_cuda and mode_of(device, dtype)[2]
    options = is_cell, is_packed, projects, x.numel() < FEW_TOKENS * inputs, is_gru
    problem = Problem(
        device, dtype, tf32, autocast is not None, hidden, batch, directions, *options
    )
    if x.numel() == 0 or h0.numel() == 0 or h_size > hidden or (is_cell and projects):
        return Verdict(UNUSUAL, call)
    if reason := why_torch_is_faster(problem):
        return Verdict(reason, call)

    if not is_packed:
        tokens[kind == "steps first"] = batch
    state, gates = (batch,) if is_cell else (layers * directions, batch), (4 - is_gru) * hidden
    shapes = [(*tokens, inputs), (*state, h_size), (*state, hidden)]
    for size in (inputs, *[directions * h_size] * (layers - 1)):
        own = [(gates, size), (gates, h_size), *[(gates,)] * biases, *[(h_size, hidden)] * projects]
        shapes += own * directions
    dtypes = _CAST_BY_AUTOCAST if autocast else (dtype,)
    if [each.shape for each in tensors] != shapes or any(
        each.device != device or each.dtype not in dtypes for each in tensors
    ):
        return Verdict(UNUSUAL, call)
    return Verdict(None, call, device.type, dtype, autocast, projects)
