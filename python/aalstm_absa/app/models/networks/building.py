"""Creates and restores a network with its inputs, whether on words or on an encoder."""

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from ...data.example import Example, Task
from ..description import Description
from ..inputs.features import Inputs
from ..model import Model
from ..settings import Architecture, Recurrent


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """What a new network is made from."""

    train: Sequence[Example]
    everything: Sequence[Example]  # with the dev and test sets
    task: Task
    categories: Sequence[str]
    vectors: Path | None
    extra_words: int
    base: Model[Any] | None  # to go on from
    say: Callable[[str], None]


class Builder(typing.Protocol):
    def create(
        self, architecture: Any, labels: list[str], corpus: Corpus
    ) -> tuple[Architecture, Inputs, nn.Module]:
        """With the architecture as the data and the pretrained files have completed it."""

    def restore(self, description: Description, folder: Path) -> tuple[Inputs, nn.Module]:
        """Without its weights."""


def builder(architecture: Architecture) -> Builder:
    """Imported late, since transformers takes seconds."""
    name = ".with_words" if isinstance(architecture, Recurrent) else ".with_encoder"
    return typing.cast(Builder, import_module(name, __package__))


def inherit(network: nn.Module, base: nn.Module, with_output: bool) -> None:
    """New words, categories and labels come after the base's, so its rows are the first ones."""
    *_, output = (name for name, each in network.named_modules() if isinstance(each, nn.Linear))
    state = network.state_dict()
    for name, old in base.state_dict().items():
        if with_output or not name.startswith(f"{output}."):
            state[name][tuple(map(slice, old.shape))] = old
