"""The lengths of a ragged batch, and input_index: checked, and moved without waiting for a GPU."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from . import _internals
from ._validation import check_rank, check_size
from .backends.gpu import is_capturing

Integers = Tensor | Sequence[int]

_INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class Ragged:
    """A batch's lengths. They stay as they came unless a backend asks for `on_device`."""

    def __init__(self, given: Tensor | list[int], steps: int, device: torch.device) -> None:
        """A list has been checked. A tensor is one that the host cannot read, and has not."""
        self.given, self.steps, self.device = given, steps, device
        self._on_device: Tensor | None = None

    def on_device(self) -> Tensor:
        """(B) int64, checked, and out of the caller's reach."""
        if self._on_device is None:
            self._on_device = self._move()
        return self._on_device

    def select(self, index: Tensor) -> "Ragged":
        lengths = self.on_device().index_select(0, index)
        selected = Ragged(lengths, self.steps, self.device)
        selected._on_device = lengths
        return selected

    def _move(self) -> Tensor:
        if isinstance(self.given, list):
            return _upload(self.given, self.device)
        message = "lengths must lie between 0 and the input's number of steps"
        return _asserted_copy(self.given, self.steps, self.device, message)


def checked_lengths(lengths: Integers, steps: int, batch: int, device: torch.device) -> Ragged:
    if type(lengths) is not list:
        _check_form("lengths", lengths)
    if isinstance(lengths, Tensor):
        if lengths.shape != (batch,):
            raise ValueError(
                f"lengths has shape {tuple(lengths.shape)}, expected (batch,) = ({batch},)"
            )
        if not _is_readable(lengths, device):
            return Ragged(lengths, steps, device)
    elif len(lengths) != batch:
        raise ValueError(f"lengths has {len(lengths)} entries, expected one per sequence: {batch}")
    return Ragged(_checked_values("lengths", lengths, steps, "at most the {} steps"), steps, device)


def checked_index(index: Integers, sentences: int, device: torch.device) -> Tensor:
    """`input_index` as an int64 tensor on `device`."""
    _check_form("input_index", index)
    if isinstance(index, Tensor):
        check_rank("input_index", index, (1,))
    if not isinstance(index, Tensor) or _is_readable(index, device):
        limit = "at most {}, for the input's last sequence"
        return _upload(_checked_values("input_index", index, sentences - 1, limit), device)
    message = "input_index must lie between 0 and the input's last sequence"
    return _asserted_copy(index, sentences - 1, device, message)


def _check_form(name: str, values: Integers) -> None:
    if isinstance(values, Tensor):
        if values.dtype not in _INTEGER_DTYPES:
            raise TypeError(f"{name} has dtype {values.dtype}, expected an integer dtype")
    elif isinstance(values, (str, bytes, dict, set)) or not hasattr(values, "__len__"):
        found = type(values).__name__
        raise TypeError(f"{name} is a {found}, expected a list or a tensor of integers")


def _asserted_copy(values: Tensor, most: int, device: torch.device, message: str) -> Tensor:
    """A copy, because backward reads it again, and the caller may by then have refilled theirs."""
    values = values.to(device, torch.int64, copy=True)
    if not _internals.is_under_torch_func():  # vmap has no rule for assertions
        _internals.assert_without_waiting(((values >= 0) & (values <= most)).all(), message)
    return values


def _is_readable(lengths: Tensor, device: torch.device) -> bool:
    """Whether Python can read the values with no extra wait, and no graph would freeze them."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and type(lengths) is Tensor
        and not _internals.is_wrapped_by_torch_func(lengths)
        and not lengths.is_meta
        and (lengths.is_cpu or device.type == "cpu")
    )


def _checked_values(name: str, given: Integers, most: int, limit: str) -> list[int]:
    values: list[int] = given.tolist() if isinstance(given, Tensor) else list(given)
    for value in values:
        if type(value) is not int or not 0 <= value <= most:
            break
    else:
        return values
    for index, value in enumerate(values):
        values[index] = check_size(f"{name}[{index}]", value, least=0)
        if value > most:
            raise ValueError(f"{name}[{index}] is {value}, expected {limit.format(most)}")
    return values


def _upload(values: list[int], device: torch.device) -> Tensor:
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


class Packing(Ragged):
    """Moves a PackedSequence's rows to and from a padded batch in the caller's order.

    What is `given` is its batch_sizes.
    """

    given: list[int]

    def __init__(self, packed: PackedSequence) -> None:
        data, self._sizes, self._order, self.ranks = packed
        sizes, self._row_count = self._sizes.tolist(), data.shape[0]
        if not sizes or sum(sizes) != self._row_count or sizes != sorted(sizes, reverse=True):
            raise ValueError(
                f"input.batch_sizes is {sizes}, expected counts that never rise and that add up to "
                f"the {self._row_count} rows of input.data"
            )
        super().__init__(sizes, self._sizes.shape[0], data.device)
        self._is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined]
        self.batch: Any = self._sizes[0] if self._is_traced else sizes[0]  # a trace freezes ints
        self._rows: Any = None

    def pad(self, data: Tensor) -> Tensor:
        """(..., rows, size) to (..., T, B, size)."""
        self.on_device()
        *pair, _, size = data.shape
        padded = data.new_zeros(*pair, self.steps * self.batch, size)
        return padded.index_copy(-2, self._rows, data).view(*pair, self.steps, self.batch, size)

    def pack(self, padded: Tensor) -> Tensor:
        self.on_device()
        return padded.flatten(-3, -2).index_select(-2, self._rows)

    def _move(self) -> Tensor:
        """Also finds each packed row's place in the padded batch."""
        sizes, device = self.given, self.device
        if self._is_traced:
            sequences = torch.arange(self.batch, device="cpu")
            lengths = (self._sizes[:, None] > sequences).sum(0).to(device)
        else:
            ranked_lengths: list[int] = []
            for length in range(self.steps, 0, -1):
                ranked_lengths += [length] * (sizes[length - 1] - len(ranked_lengths))
            lengths = _upload(ranked_lengths, device)

        # Packed row n is the (n + 1)th live cell of the (T, B) grid. Unlike nonzero(), a search for
        # it has a size that is known without waiting for the device.
        live = torch.arange(self.steps, device=device).unsqueeze(1) < lengths
        ordinals = torch.arange(1, self._row_count + 1, device=device)
        self._rows = torch.searchsorted(live.flatten().cumsum(0), ordinals)
        if self._order is None:
            return lengths
        ranks = self._rows % self.batch
        self._rows += self._order[ranks] - ranks
        return lengths[self.ranks]
