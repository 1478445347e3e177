"""What every model's inputs have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from ....bert.encoding import Batch
from ....bert.formats import Features
from ....text.notes import Notes
from ....text.spans import Span
from ...data.example import Example


class Inputs(Protocol):
    def features(self, example: Example, notes: Notes | None = None) -> Features:
        """Counts, in `notes`, a text that had to be cut."""

    def token_spans(self, example: Example) -> list[Span | None]:
        """Where in the text each of the `input_ids` is; None for those that a format adds."""

    def collate(self, features: Sequence[Features]) -> Batch: ...

    def save(self, folder: Path) -> None: ...
