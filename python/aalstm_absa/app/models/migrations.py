"""Brings what release 0.1 stored up to today's form. No other module knows how that differed.

Its plain LSTMs were AALSTMs that were given no aspect, so its folders hold weights that nothing
reads. A checkpoint is known by a digest of its run's data and first weights. Today both differ, so
a run that 0.1 left unfinished is finished as it was begun: on its texts as they are written, with
its sentences, and with the frozen vectors that it drew.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from safetensors.torch import load_file
from sentencex import get_sentence_boundaries
from torch import Tensor, nn

from aalstm_cuda import AALSTM, LSTM

from ...nn.layers import Encoder
from ...nn.recurrent import RecurrentModel, initialise
from ...text.mentions import IS_LITERAL
from ...text.spans import Span, trimmed
from .description import WEIGHTS_FILE, Description
from .inputs.words import WordInputs
from .model import Model

EARLY_CHECKPOINT = "1"  # how its checkpoints' keys begin

_PIECE = re.compile(r"(?s).{1,500}(?:\s|\Z)|.{1,500}")


def unused_weights(description: Description, network: nn.Module) -> set[str]:
    """The names of those that a folder may hold although the network has no place for them."""
    names = {
        f"{name}.{weight}_l0{direction}"
        for name, layer in network.named_modules()
        if isinstance(layer, LSTM)
        for weight in ("weight_aa", "weight_ha", "bias_a")
        for direction in ("", "_reverse")
    }
    is_blind = description.architecture.family == "lstm" and network.categories is None
    return names | {"categories.weight"} if is_blind else names


@contextmanager
def early_search() -> Iterator[None]:
    """Within it, a term is looked for in its text as that is written, markup and all."""
    token = IS_LITERAL.set(True)
    try:
        yield
    finally:
        IS_LITERAL.reset(token)


def early_sentences(text: str) -> list[Span]:
    """Those that a term finder was trained on."""
    ends = [found["end_index"] for found in get_sentence_boundaries("en", text)[:-1]]
    bounds = pairwise(sorted({0, *ends, len(text)}))
    pieces = (piece.span() for start, end in bounds for piece in _PIECE.finditer(text, start, end))
    return [span for piece in pieces if (span := trimmed(text, piece))]


def early_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    """A run's encoded examples, with their features' early names."""

    def renamed(features: Mapping[str, Any]) -> dict[str, Any]:
        return {key.replace("aspect_span", "aspect_words"): each for key, each in features.items()}

    return {
        name: replace(part, features=list(map(renamed, part.features)))
        for name, part in parts.items()
    }


@torch.no_grad()
def restore_early_start(model: Model[Any], base: Model[Any] | None, seed: int) -> Iterator[Tensor]:
    """Gives a new model the word vectors that it then drew, and returns all its weights of then.

    A checkpoint leaves out frozen vectors, the random ones of unknown words too. Those depend on
    how many numbers had been drawn before them, for the unused weights among others.
    """
    network = model.network
    if not (isinstance(network, RecurrentModel) and isinstance(model.inputs, WordInputs)):
        return network.parameters()
    parts: dict[str, Any] = {"words": None, "categories": None}  # in the order of their draws
    parts |= deepcopy(network).named_children()
    if model.inputs.categories and network.categories is None:
        shape = len(model.inputs.categories), network.words.embedding_dim
        parts["categories"] = nn.Embedding(*shape).requires_grad_(False)
    early = nn.Module()
    for name, part in parts.items():
        early.add_module(name, part)
        if isinstance(part, Encoder) and isinstance(plain := part.layer, LSTM):
            part.layer = AALSTM.from_lstm(plain)
            for key, weight in part.layer.named_parameters():
                weight.requires_grad_(hasattr(plain, key))

    table, today = network.words.weight, _drawn(deepcopy(network), seed)["words.weight"]
    is_drawn, weights = (table == today).all(1), _drawn(early, seed)
    table[is_drawn] = weights["words.weight"][is_drawn]
    inherited = load_file(base.folder / WEIGHTS_FILE) if base and base.folder else {}
    for name in inherited.keys() & unused_weights(model.description, network):
        weights[name][: len(inherited[name])] = inherited[name]
    early.load_state_dict(network.state_dict(), strict=False)
    return early.parameters()


def _drawn(network: nn.Module, seed: int) -> dict[str, Tensor]:
    """Its weights, after the draws that building it from this seed makes."""
    torch.manual_seed(seed)
    layers: list[Any] = [each for each in network.modules() if not list(each.children())]
    for layer in layers:
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    initialise(network.parameters())
    return network.state_dict()
