"""The inputs of the models on an encoder."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from ....bert.encoding import Batch, pad
from ....bert.formats import Features, Layout, Token, Tokenizer
from ....errors import UnsuitableError, quote
from ....text.notes import Notes
from ....text.spans import Span
from ...data.example import Example, Parse
from ..description import ENCODER_FOLDER, RELATIONS_FILE
from ..settings import Transformer
from .parsing import parse_of
from .trees import NO_RELATION, relations_to_aspect

NOT_A_WORD = 0  # the relation id of every token but a word's first


class SubwordInputs:
    def __init__(self, tokenizer: Tokenizer, architecture: Transformer) -> None:
        self.tokenizer, self.architecture = tokenizer, architecture
        format, pooling = architecture.format, architecture.pooling
        self.layout = Layout(tokenizer, format, pooling, architecture.max_length)
        self._plain = Layout(tokenizer, "bert0", None, architecture.max_length)

    def features(self, example: Example, notes: Notes | None = None) -> Features:
        tokens = self.layout.tokens(example.text, example.aspect, example.span, notes)
        return self._features(example, tokens)

    def token_spans(self, example: Example) -> list[Span | None]:
        tokens = self.layout.tokens(example.text, example.aspect, example.span)
        return [token.span for token in tokens]

    def collate(self, features: Sequence[Features]) -> Batch:
        values = {"input_ids": self.tokenizer.pad_token_id or 0}
        return {key: pad(features, key, values.get(key, 0)) for key in features[0]}

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder / ENCODER_FOLDER)

    def _features(self, example: Example, tokens: list[Token]) -> Features:
        features, traits = self.layout.features(tokens, example.span), self.architecture.traits
        if traits.encodes_aspect:
            ids = [token.id for token in self._plain.tokens(example.aspect, example.aspect, None)]
            features |= {"aspect_ids": ids, "aspect_mask": [1] * len(ids)}
        if traits.weighs_by_distance:
            inside = [i for i, token in enumerate(tokens) if token.overlaps(example.span or (0, 0))]
            if not inside:
                raise UnsuitableError(f"the aspect {quote(example.aspect)} has no tokens")
            features["aspect_span"] = [inside[0], inside[-1] + 1]
            features["sentence_mask"] = self.layout.sentence_mask(tokens, example.aspect)
        return features


class TreeInputs(SubwordInputs):
    """Adds `relation_ids`: at each word's first token, its relation to the aspect."""

    def __init__(
        self, tokenizer: Tokenizer, architecture: Transformer, relations: list[str]
    ) -> None:
        super().__init__(tokenizer, architecture)
        self.relations = relations
        self._ids = {name: id for id, name in enumerate([NO_RELATION, *relations], NOT_A_WORD + 1)}
        self.id_count = len(relations) + 2

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / RELATIONS_FILE).write_text(json.dumps(self.relations))

    def _features(self, example: Example, tokens: list[Token]) -> Features:
        tree, relations = relations_of(example, self.architecture.parser)
        ends, seen = [end for _, end in tree.words], set()
        ids = [NOT_A_WORD] * len(tokens)
        for index, token in enumerate(tokens):
            word = bisect_right(ends, token.span[0]) if token.span else len(ends)
            if word < len(ends) and word not in seen and token.overlaps(tree.words[word]):
                seen.add(word)
                ids[index] = self._ids.get(relations[word], self._ids[NO_RELATION])
        return super()._features(example, tokens) | {"relation_ids": ids}


def relations_of(example: Example, parser: str | None) -> tuple[Parse, list[str]]:
    assert example.span, "examples without a span are turned away before this"
    tree = parse_of(example, parser)
    return tree, relations_to_aspect(tree, example.span)
