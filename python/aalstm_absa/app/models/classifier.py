"""Gives an aspect one label."""

from functools import cached_property

from torch import Tensor

from ...bert.formats import Features
from ...errors import InputError, quote, quote_all
from ...text.labels import label_name
from ..data.example import Example, Prediction
from .model import Model


class Classifier(Model[int]):
    @cached_property
    def _names(self) -> list[str]:
        """As the readers spell them: an older folder may hold "0.50" for "0.5"."""
        return list(map(label_name, self.labels))

    def answer(self, shares: Tensor) -> int:
        return int(shares.argmax())

    def truth(self, example: Example) -> int:
        names = self._names
        if example.label not in names:
            known = quote_all(self.labels)
            raise InputError(f"has the label {quote(example.label)}, and the model's are {known}")
        return names.index(example.label)

    def targets(self, features: Features, truth: int) -> list[int]:
        return [truth]

    def evidence(self, scores: Tensor) -> Tensor:
        return scores.max()

    def _findings(self, example: Example, shares: Tensor | None) -> Prediction:
        if shares is None:
            return {"label": None, "probabilities": {}}
        return {
            "label": self.labels[self.answer(shares)],
            "probabilities": dict(zip(self.labels, shares.tolist(), strict=True)),
        }
