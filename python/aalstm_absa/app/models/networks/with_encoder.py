"""Builds a transformer model and its inputs: from a pretrained encoder, or from a model folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from ....bert.classifier import AspectClassifier
from ....bert.config import AspectConfig
from ....bert.pretrained import BUILT_IN, NO_CODE, check_encoder_files, load_encoder, loading
from ...data.example import Task
from ...io.storage import read_json
from ..description import ENCODER_FOLDER, FORMAT_VERSION, RELATIONS_FILE, Description
from ..families import network_class
from ..inputs.transformer import SubwordInputs, TreeInputs, relations_of
from ..inputs.trees import NO_RELATION
from ..settings import Transformer
from .building import Corpus

# The settings of an architecture, with their names in an AspectConfig.
_IN_CONFIG = {key: key for key in ("format", "pooling", "head", "dropout")}
_IN_CONFIG |= {"encoder": "encoder_name", "max_length": "max_input_length"}


def create(
    architecture: Transformer, labels: list[str], corpus: Corpus
) -> tuple[Transformer, SubwordInputs, nn.Module]:
    if corpus.base and isinstance(inputs := corpus.base.inputs, SubwordInputs):
        encoder: Any = corpus.base.network.encoder
    else:
        train, parser, relations = corpus.train, architecture.parser, set()
        if architecture.traits.parse == "relations":
            relations = {name for example in train for name in relations_of(example, parser)[1]}
        tokenizer, encoder, limit = load_encoder(
            architecture.encoder, architecture.format, architecture.max_length
        )
        architecture = replace(architecture, max_length=limit)
        inputs = _inputs(architecture, tokenizer, sorted(relations - {NO_RELATION}))
    return architecture, inputs, _network(encoder, inputs, architecture, labels, corpus.task)


def restore(description: Description, folder: Path) -> tuple[SubwordInputs, nn.Module]:
    architecture = description.architecture
    assert isinstance(architecture, Transformer)
    check_encoder_files(place := folder / ENCODER_FOLDER)
    with loading(str(place)):
        tokenizer = AutoTokenizer.from_pretrained(place, local_files_only=True, **NO_CODE)
        config = AutoConfig.from_pretrained(place, local_files_only=True, **NO_CODE)
        encoder = AutoModel.from_config(config, **BUILT_IN)
    is_tree = architecture.traits.parse == "relations"
    relations = read_json(folder / RELATIONS_FILE, list[str]) if is_tree else []
    inputs = _inputs(architecture, tokenizer, relations)
    return inputs, _network(encoder, inputs, architecture, description.labels, description.task)


def restore_pretrained(folder: Path) -> tuple[Description, SubwordInputs, nn.Module]:
    """From `AspectClassifier.save_pretrained`, with its weights."""
    options = {"dtype": torch.float32, "local_files_only": True, "return_dict": True}
    with loading(str(folder), "model"):
        network = AspectClassifier.from_pretrained(folder, **options)
    config = network.config
    settings = {own: getattr(config, theirs) for own, theirs in _IN_CONFIG.items()}
    architecture = Transformer("transformer", **settings)
    name = f"{config.format}-{config.pooling}"
    description = Description(FORMAT_VERSION, name, config.task, config.labels, architecture)
    return description, SubwordInputs(network.tokenizer, architecture), network


def _inputs(architecture: Transformer, tokenizer: Any, relations: list[str]) -> SubwordInputs:
    if architecture.traits.parse == "relations":
        return TreeInputs(tokenizer, architecture, relations)
    return SubwordInputs(tokenizer, architecture)


def _network(
    encoder: Any, inputs: SubwordInputs, architecture: Transformer, labels: list[str], task: Task
) -> nn.Module:
    if architecture.family == "transformer":
        settings = {theirs: getattr(architecture, own) for own, theirs in _IN_CONFIG.items()}
        config = AspectConfig.of(
            labels, task=task, encoder_config=encoder.config.to_dict(), **settings
        )
        return AspectClassifier(config, encoder, inputs.tokenizer)
    relations = [inputs.id_count] if isinstance(inputs, TreeInputs) else []
    kind = network_class(architecture.traits.on_encoder)
    network: nn.Module = kind(architecture, encoder, *relations, len(labels))
    return network
