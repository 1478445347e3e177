"""Builds an LSTM model and its vocabulary: anew from data, or from a model folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..data.example import Example
from ..data.vectors import read_vectors
from ..formats.words import (
    FIRST_WORD,
    VOCABULARY_FILE,
    WordInputs,
    normalise,
    split_words,
    words_of,
)
from ..settings import Recurrent
from ..storage import read_json
from .atae import ATAE
from .ian import IAN
from .lstm import LastState
from .ram import RAM
from .recurrent import RecurrentModel
from .taggers import RecurrentTagger

_FAMILIES = {"lstm": LastState, "atae": ATAE, "ian": IAN, "ram": RAM, "tagger": RecurrentTagger}


def create(
    architecture: Recurrent,
    classes: int,
    categories: Iterable[str],
    train: Sequence[Example],
    everything: Sequence[Example],
    vectors: Path | None,
    extra_words: int,
) -> tuple[Recurrent, WordInputs, RecurrentModel]:
    """Pretrained vectors are frozen, so words that training never saw stay comparable."""
    seen, pretrained = _words(train), {}
    if vectors:
        pretrained = read_vectors(vectors, _words(everything), extra_words, normalise)
        architecture = replace(architecture, embedding_size=len(next(iter(pretrained.values()))))
    words = [*pretrained, *sorted(seen - pretrained.keys())]
    inputs = WordInputs(words, sorted(set(map(normalise, categories))))

    network = _network(architecture, inputs, classes)
    network.initialise()
    table = network.words.weight.detach()
    table[:FIRST_WORD] = 0  # an unknown word says nothing
    if pretrained:
        rows = torch.from_numpy(np.stack(list(pretrained.values())))
        table[FIRST_WORD : FIRST_WORD + len(rows)] = rows
        network.words.requires_grad_(False)
    return architecture, inputs, network


def restore(
    architecture: Recurrent, classes: int, folder: Path
) -> tuple[WordInputs, RecurrentModel]:
    inputs = read_json(folder / VOCABULARY_FILE, WordInputs)
    return inputs, _network(architecture, inputs, classes)


def _network(architecture: Recurrent, inputs: WordInputs, classes: int) -> RecurrentModel:
    sizes = FIRST_WORD + len(inputs.words), len(inputs.categories), classes
    network: RecurrentModel = _FAMILIES[architecture.family](architecture, *sizes)
    return network


def _words(examples: Iterable[Example]) -> set[str]:
    words: set[str] = set()
    for example in examples:
        words.update(*words_of(example), split_words(example.aspect))
    return words
