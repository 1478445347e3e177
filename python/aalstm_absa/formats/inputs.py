"""What every model's inputs have in common."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from ..data.example import Example

Features = dict[str, list[int]]  # one example's; "input_ids" has an entry for each token
Batch = dict[str, Tensor]


class Inputs(Protocol):
    def features(self, example: Example) -> Features: ...

    def collate(self, features: Sequence[Features]) -> Batch: ...

    def save(self, folder: Path) -> None: ...


def pad(features: Sequence[Mapping[str, list[int]]], key: str, value: int = 0) -> Tensor:
    """(B, longest), filled on the right."""
    rows = [feature[key] for feature in features]
    longest = max(map(len, rows))
    return torch.tensor([row + [value] * (longest - len(row)) for row in rows])
