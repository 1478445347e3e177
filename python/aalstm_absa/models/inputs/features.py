"""What every model's inputs have in common."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from ...data.cleaning import prepared
from ...data.example import Example, Span
from ...data.notes import Notes
from ...errors import InputError, quote

Features = dict[str, list[int]]  # one example's; "input_ids" has an entry for each token
Batch = dict[str, Tensor]


class Inputs(Protocol):
    def features(self, example: Example, notes: Notes | None = None) -> Features:
        """Counts, in `notes`, a text that had to be cut."""

    def token_spans(self, example: Example) -> list[Span | None]:
        """Where in the text each of the `input_ids` is; None for those that a format adds."""

    def collate(self, features: Sequence[Features]) -> Batch: ...

    def save(self, folder: Path) -> None: ...


def readable(given: Example) -> Example:
    """As a model reads it, without markup."""
    if not (example := prepared(given).example).aspect:
        raise InputError(f"the text, or the aspect {quote(given.aspect)}, is only markup")
    return example


def window(length: int, first: int, end: int, room: int) -> slice:
    """At most `room` of `length` tokens, centred as far as possible on those in [first, end)."""
    start = max(0, min(first - (room - (end - first)) // 2, length - room))
    return slice(start, start + room)


def pad(features: Sequence[Mapping[str, list[int]]], key: str, value: int = 0) -> Tensor:
    """(B, longest), filled on the right."""
    rows = [feature[key] for feature in features]
    longest = max(map(len, rows))
    return torch.tensor([row + [value] * (longest - len(row)) for row in rows])
