"""Finds an aspect's opinions, by tagging each word B, I or O."""

import math
from collections.abc import Sequence

from torch import Tensor

from ...bert.encoding import Batch, pad
from ...bert.formats import Features
from ...text.notes import Notes
from ...text.spans import Span
from ..data.example import Example, Prediction
from ..data.opinions import BEGIN, OUTSIDE, runs, tags_of
from .inputs.alignment import NO_TOKEN, first_tokens, overlapped, word_spans
from .model import Model
from .predictor import IGNORED


class Tagger(Model[list[Span]]):
    """Its answers are runs of words, [first, end)."""

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        features = super().features(example, notes)
        tokens = first_tokens(word_spans(example), self.inputs.token_spans(example))
        return features | {"word_tokens": tokens or [NO_TOKEN]}

    def answer(self, shares: Tensor) -> list[Span]:
        return runs(shares.argmax(1).tolist())

    def truth(self, example: Example) -> list[Span]:
        """An opinion that begins or ends inside a word takes in that word."""
        words = word_spans(example)
        found = (overlapped(words, span) for span in example.opinions or ())
        return sorted({(run.start, run.stop) for run in found if run})

    def targets(self, features: Features, truth: list[Span]) -> list[int]:
        tokens = features["word_tokens"]
        tagged = zip(tokens, tags_of(truth, len(tokens)), strict=True)
        return [IGNORED if token == NO_TOKEN else tag for token, tag in tagged]

    def evidence(self, scores: Tensor) -> Tensor:
        """The scores of the opinions' tags, or with no opinion, that of the likeliest B."""
        found = self.answer(scores)
        if not found:
            margins, has_token = scores[:, BEGIN] - scores[:, OUTSIDE], scores.any(1)
            return scores[margins.masked_fill(~has_token, -math.inf).argmax(), BEGIN]
        return scores[[word for run in found for word in range(*run)]].amax(1).sum()

    def _findings(self, example: Example, shares: Tensor | None) -> Prediction:
        if shares is None:
            return {"opinions": None, "opinion_words": None}
        words = word_spans(example)
        spans = [[words[first][0], words[end - 1][1]] for first, end in self.answer(shares)]
        return {"opinions": spans, "opinion_words": [example.text[slice(*s)] for s in spans]}

    def _collate(self, features: Sequence[Features]) -> Batch:
        return super()._collate(features) | {"word_tokens": pad(features, "word_tokens", NO_TOKEN)}
