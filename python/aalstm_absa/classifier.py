"""Gives an aspect one label."""

from torch import Tensor

from .data.example import Example
from .errors import InputError, quote, quote_all
from .formats.inputs import Features
from .model import Model, Prediction


class Classifier(Model[int]):
    def answer(self, shares: Tensor) -> int:
        return int(shares.argmax())

    def truth(self, example: Example) -> int:
        if example.label not in self.labels:
            known = quote_all(self.labels)
            raise InputError(f"has the label {quote(example.label)}, and the model's are {known}")
        return self.labels.index(example.label)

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
