"""Builds an LSTM model and its vocabulary: anew from data, or from a model folder."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ....errors import InputError
from ....nn.recurrent import RecurrentModel
from ....text.notes import Notes
from ...data.example import Example
from ...data.vectors import Vector, read_vectors
from ...io.storage import read_json
from ..description import VOCABULARY_FILE, Description
from ..families import network_class
from ..inputs.words import FIRST_WORD, WordInputs, normalise, split_words, words_of
from ..settings import Recurrent
from .building import Corpus

_LEAST_COVERED = 0.75  # of the running words. GloVe covers 0.98 of English reviews.


def create(
    architecture: Recurrent, labels: list[str], corpus: Corpus
) -> tuple[Recurrent, WordInputs, RecurrentModel]:
    """Pretrained vectors are frozen, so words that training never saw stay comparable."""
    seen = _words(corpus.train)
    pretrained = _pretrained(corpus.vectors, seen, corpus) if corpus.vectors else {}
    size = len(next(iter(pretrained.values()))) if pretrained else architecture.embedding_size
    old = WordInputs([], [])
    if corpus.base and isinstance(corpus.base.inputs, WordInputs):
        old = corpus.base.inputs
        if size != architecture.embedding_size:
            cause = f"has {size} values a word, and the model {architecture.embedding_size}"
            raise InputError(f"{corpus.vectors}: {cause}")
    architecture = replace(architecture, embedding_size=size)
    words = list(dict.fromkeys([*old.words, *pretrained, *sorted(seen)]))
    categories = dict.fromkeys([*old.categories, *sorted(map(normalise, corpus.categories))])
    inputs = WordInputs(words, list(categories))

    network = _network(architecture, inputs, len(labels))
    table = network.words.weight.detach()
    table[:FIRST_WORD] = 0  # an unknown word says nothing
    if pretrained:
        table[inputs.word_ids(list(pretrained))] = torch.from_numpy(
            np.stack([*pretrained.values()])
        )
    network.words.requires_grad_(not (pretrained or old.words))
    return architecture, inputs, network


def restore(description: Description, folder: Path) -> tuple[WordInputs, RecurrentModel]:
    assert isinstance(description.architecture, Recurrent)
    inputs = read_json(folder / VOCABULARY_FILE, WordInputs)
    network = _network(description.architecture, inputs, len(description.labels))
    network.words.requires_grad_(False)
    return inputs, network


def _network(architecture: Recurrent, inputs: WordInputs, num_labels: int) -> RecurrentModel:
    concatenates = {"concatenate_aspect": architecture.concatenate_aspect}
    network: RecurrentModel = network_class(architecture.traits.on_words)(
        (FIRST_WORD + len(inputs.words), architecture.embedding_size),
        num_labels,
        architecture.hidden_size,
        aspect_aware=architecture.aspect_aware,
        num_categories=len(inputs.categories),
        dropout=architecture.dropout,
        **(concatenates if architecture.family in ("lstm", "atae") else {}),
    )
    return network


def _pretrained(path: Path, seen: Counter[str], corpus: Corpus) -> dict[str, Vector]:
    needed, notes = _words(corpus.everything).keys(), Notes()
    found = read_vectors(path, needed, corpus.extra_words, normalise, notes)
    covered = seen.keys() & found.keys()
    share = sum(seen[word] for word in covered) / seen.total()
    summary = (
        f"covers {len(covered):,} of the {len(seen):,} training words, {share:.1%} of the text"
    )
    if share < _LEAST_COVERED:
        summary = f"warning, {summary}; is it for this language? The other words are not learned"
    for line in (*notes, summary):
        corpus.say(f"{path}: {line}")
    return found


def _words(examples: Iterable[Example]) -> Counter[str]:
    words: Counter[str] = Counter()
    for example in examples:
        before, inside, after = words_of(example)
        words.update(before + after + inside + split_words(example.aspect) * (not inside))
    return words
