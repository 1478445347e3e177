"""What one run is asked to do."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from ...errors import InputError, quote
from ..data.files import Source
from ..data.reading import ReadOptions
from ..models.model import Model
from ..models.settings import EXTRA_WORDS, Backend, Recipe, Recurrent, needs_span


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    recipe: Recipe
    train: Source
    out: Path
    reading: ReadOptions
    finder: Recipe | None = None
    base: Model[Any] | None = None  # a trained model to go on from
    start_from: str | PathLike[str] | None = None  # its folder
    dev: Source | None = None
    test: Source | None = None
    vectors: str | PathLike[str] | None = None
    extra_words: int = EXTRA_WORDS
    device: str = "auto"
    backend: Backend = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        architecture = self.recipe.architecture
        if self.reading.task == "category" and needs_span(architecture):
            raise InputError(
                f"{self.model} needs the aspect's span, which a category does not have"
            )
        if self.recipe.protocol.select == "test" and self.test is None:
            raise InputError("--select test needs --test")
        if self.vectors and not isinstance(architecture, Recurrent):
            raise InputError(f"--vectors is for the LSTM models; {self.model} takes --encoder")
        if self.backend not in get_args(Backend):
            raise InputError(f"no backend is named {quote(self.backend)}")
