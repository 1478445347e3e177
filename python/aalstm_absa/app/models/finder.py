"""Finds the aspects of a sentence. A finder is a model of its own, kept inside another's folder."""

from torch import Tensor

from ...bert.formats import Features
from ...text.mentions import folded
from ..data.example import Example, Prediction
from .model import Model
from .tagger import Tagger


class TermFinder(Tagger):
    """A tagger that is given no aspect, and whose "opinions" are the terms."""

    def _findings(self, example: Example, shares: Tensor | None) -> Prediction:
        spans = super()._findings(example, shares)["opinions"] or []
        found = ((example.text[start:end], (start, end)) for start, end in spans)
        # To a model, unknown punctuation looks like an unknown word, which is often a term.
        return {"found": [(term, span) for term, span in found if any(map(str.isalnum, term))]}


class CategoryFinder(Model[list[int]]):
    """Its labels are the categories, and its answer is those that are mentioned."""

    def answer(self, shares: Tensor) -> list[int]:
        return shares.argmax(1).nonzero().flatten().tolist()

    def truth(self, example: Example) -> list[int]:
        mentioned = set(map(folded, example.categories))
        return [index for index, name in enumerate(self.labels) if folded(name) in mentioned]

    def targets(self, features: Features, truth: list[int]) -> list[int]:
        return [int(index in truth) for index in range(len(self.labels))]

    def evidence(self, scores: Tensor) -> Tensor:
        return scores[:, 1].max()

    def _findings(self, example: Example, shares: Tensor | None) -> Prediction:
        found = [] if shares is None else self.answer(shares)
        return {"found": [(self.labels[index], None) for index in found]}
