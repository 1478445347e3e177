"""The lengths of a ragged batch, and input_index: checked, and moved without waiting for a GPU."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from . import _internals
from ._call import DeviceLengths, HostLengths, Packing
from ._validation import check_rank, check_size
from .backends.gpu import is_capturing

Integers = Tensor | Sequence[int]

_INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def checked_lengths(
    given: Integers, steps: int, batch: int, device: torch.device
) -> HostLengths | DeviceLengths:
    lengths = given if type(given) is list else _as_integers("lengths", given)
    if isinstance(lengths, Tensor):
        if lengths.shape != (batch,):
            raise ValueError(
                f"lengths has shape {tuple(lengths.shape)}, expected (batch,) = ({batch},)"
            )
        if not _is_readable(lengths, device):
            return DeviceLengths(lengths.to(device, torch.int64), is_checked=False)
    elif len(lengths) != batch:
        raise ValueError(f"lengths has {len(lengths)} entries, expected one per sequence: {batch}")
    return HostLengths(_checked_values("lengths", lengths, steps, "at most the {} steps"))


def checked_index(given: Integers, sentences: int, device: torch.device) -> Tensor:
    """`input_index` as an int64 tensor on `device`."""
    if isinstance(index := _as_integers("input_index", given), Tensor):
        check_rank("input_index", index, (1,))
    if not isinstance(index, Tensor) or _is_readable(index, device):
        limit = "at most {}, for the input's last sequence"
        return _upload(_checked_values("input_index", index, sentences - 1, limit), device)
    message = "input_index must lie between 0 and the input's last sequence"
    return _asserted_copy(index.to(device, torch.int64), sentences - 1, message)


def checked_packing(packed: PackedSequence) -> Packing:
    data, batch_sizes, _, ranks = packed
    sizes = batch_sizes.tolist()
    if not _are_batch_sizes(sizes, data.shape[0]):
        raise ValueError(
            f"input.batch_sizes is {sizes}, expected counts that never rise and that add up to "
            f"the {data.shape[0]} rows of input.data"
        )
    ranks = None if ranks is None else ranks.to(data.device)
    is_traced = not torch.compiler.is_compiling() and _internals.is_jit_tracing()
    return Packing(tuple(sizes), ranks, batch_sizes if is_traced else None)


def packing_of(batch_sizes: Tensor, rows: int, batch: int) -> Packing | None:
    """Of a batch in the order of its ranks, as torch's operator has it; None if it is not one."""
    if not (batch_sizes.is_cpu and batch_sizes.dtype == torch.int64 and batch_sizes.dim() == 1):
        return None
    sizes = batch_sizes.tolist()
    is_sound = _are_batch_sizes(sizes, rows) and sizes[0] == batch and sizes[-1] > 0
    return Packing(tuple(sizes), None) if is_sound else None


def _are_batch_sizes(sizes: list[int], rows: int) -> bool:
    return len(sizes) > 0 and sum(sizes) == rows and sizes == sorted(sizes, reverse=True)


def on_device(lengths: HostLengths | DeviceLengths, steps: int, device: torch.device) -> Tensor:
    """(B) int64, checked, and out of the caller's reach."""
    if isinstance(lengths, HostLengths):
        return _upload(lengths.values, device)
    message = "lengths must lie between 0 and the input's number of steps"
    return lengths.values if lengths.is_checked else _asserted_copy(lengths.values, steps, message)


def ranked_lengths(packing: Packing, device: torch.device) -> Tensor:
    """Longest first."""
    if packing.traced_sizes is not None:
        return _transposed(packing.traced_sizes).to(device)
    lengths: list[int] = []
    for length in range(len(packing.batch_sizes), 0, -1):
        lengths += [length] * (packing.batch_sizes[length - 1] - len(lengths))
    return _upload(lengths, device)


def select_sequences(packed: PackedSequence, input_index: Integers) -> PackedSequence:
    """The batch of the sequences that `input_index` names. The host has to learn its sizes."""
    data, sizes, _, ranks = packed
    index = checked_index(input_index, checked_packing(packed).batch_sizes[0], sizes.device)
    if index.shape[0] == 0:
        raise ValueError("input_index is empty, but a PackedSequence needs at least one sequence")
    chosen = index if ranks is None else ranks.cpu()[index]
    chosen, order = chosen.sort(stable=True)  # by rank, and so longest first
    new_sizes = _transposed(_transposed(sizes)[chosen])
    steps = torch.repeat_interleave(new_sizes)  # of each new row
    new_ranks = torch.ones_like(steps).cumsum(0) - 1 - (new_sizes.cumsum(0) - new_sizes)[steps]
    rows = (sizes.cumsum(0) - sizes)[steps] + chosen[new_ranks]
    # Unlike index_select's, the backward pass of indexing adds up in a fixed order on a GPU.
    return PackedSequence(data[rows.to(data.device)], new_sizes, order.to(data.device))


def _transposed(counts: Tensor) -> Tensor:
    """Batch sizes to lengths, or back: how many of the falling `counts` exceed 0, 1 and so on."""
    most: Any = counts[0]  # a tensor, which a trace does not freeze
    return torch.searchsorted(-counts, -torch.arange(most, device="cpu"))


def _as_integers(name: str, values: Integers) -> Integers:
    if torch.compiler.is_compiling() and hasattr(values, "ndim"):  # a graph takes a NumPy array
        values = torch.as_tensor(values)  # only as a tensor
    if isinstance(values, Tensor):
        if values.dtype not in _INTEGER_DTYPES:
            raise TypeError(f"{name} has dtype {values.dtype}, expected an integer dtype")
    elif isinstance(values, (str, bytes, dict, set)) or not hasattr(values, "__len__"):
        found = type(values).__name__
        raise TypeError(f"{name} is a {found}, expected a list or a tensor of integers")
    return values


def _asserted_copy(values: Tensor, most: int, message: str) -> Tensor:
    """A copy, because backward reads it again, and the caller may by then have refilled theirs."""
    if torch.compiler.is_compiling() and _internals.is_under_torch_func():
        # vmap has no rule for assertions, but it has one for gather, which checks its indices.
        return torch.arange(most + 1, device=values.device).gather(0, values)
    whole = values if torch.compiler.is_compiling() else _internals.without_torch_func(values)
    _internals.assert_without_waiting(((whole >= 0) & (whole <= most)).all(), message)
    return values.clone()


def _is_readable(lengths: Tensor, device: torch.device) -> bool:
    """Whether Python can read the values with no extra wait, and no graph would freeze them."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and type(lengths) is Tensor
        and _internals.without_torch_func(lengths) is lengths
        and not lengths.is_meta
        and (lengths.is_cpu or device.type == "cpu")
    )


def _checked_values(name: str, given: Integers, most: int, limit: str) -> tuple[int, ...]:
    values = tuple(given.tolist() if isinstance(given, Tensor) else given)
    for value in values:
        if type(value) is not int or not 0 <= value <= most:
            break
    else:
        return values
    for index, value in enumerate(values):
        if check_size(f"{name}[{index}]", value, least=0) > most:
            raise ValueError(f"{name}[{index}] is {value}, expected {limit.format(most)}")
    return tuple(map(int, values))


def _upload(values: Sequence[int], device: torch.device) -> Tensor:
    if device.type != "cuda" or torch.compiler.is_compiling():
        return torch.tensor(values, dtype=torch.int64, device=device)
    if not is_capturing(device):
        pinned = torch.tensor(values, dtype=torch.int64, device="cpu", pin_memory=True)
        return pinned.to(device, non_blocking=True)
    # A captured copy would read host memory at each replay, long after it was freed. A fill
    # carries its value inside the graph.
    uploaded, first = torch.empty(len(values), dtype=torch.int64, device=device), 0
    for value, run in itertools.groupby(values):
        count = len(list(run))
        uploaded[first : first + count].fill_(value)
        first += count
    return uploaded
