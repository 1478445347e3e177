"""Builds a transformer model and its inputs: from a pretrained encoder, or from a model folder."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoModel

from ...data.example import Task
from ...errors import InputError
from ...io.storage import read_json
from ..description import ENCODER_FOLDER, FORMAT_VERSION, RELATIONS_FILE, Description
from ..families import network_class
from ..inputs.transformer import SubwordInputs, TreeInputs, relations_of
from ..inputs.trees import NO_RELATION
from ..settings import Transformer
from .aspect_classifier import AspectClassifier, AspectConfig
from .building import Corpus
from .pretrained import BUILT_IN, load_encoder, loading, read_encoder, refuse_pickles


def create(
    architecture: Transformer, labels: list[str], corpus: Corpus
) -> tuple[Transformer, SubwordInputs, nn.Module]:
    if corpus.base and isinstance(inputs := corpus.base.inputs, SubwordInputs):
        encoder: Any = corpus.base.network.encoder
    else:
        train, parser, relations = corpus.train, architecture.parser, set()
        if architecture.traits.parse == "relations":
            relations = {name for example in train for name in relations_of(example, parser)[1]}
        architecture, tokenizer, encoder = load_encoder(architecture)
        inputs = _inputs(architecture, tokenizer, sorted(relations - {NO_RELATION}))
    return architecture, inputs, _network(encoder, inputs, architecture, labels, corpus.task)


def restore(description: Description, folder: Path) -> tuple[SubwordInputs, nn.Module]:
    architecture = description.architecture
    assert isinstance(architecture, Transformer)
    tokenizer, config = read_encoder(folder / ENCODER_FOLDER)
    with loading(str(folder / ENCODER_FOLDER)):
        encoder = AutoModel.from_config(config, **BUILT_IN)
    is_tree = architecture.traits.parse == "relations"
    relations = read_json(folder / RELATIONS_FILE, list[str]) if is_tree else []
    inputs = _inputs(architecture, tokenizer, relations)
    return inputs, _network(encoder, inputs, architecture, description.labels, description.task)


def restore_pretrained(folder: Path) -> tuple[Description, SubwordInputs, nn.Module]:
    """From `AspectClassifier.save_pretrained`, with its weights."""
    options = {"dtype": torch.float32, "local_files_only": True, "output_loading_info": True}
    with loading(str(folder), "model"):
        refuse_pickles(str(folder))
        network, found = AspectClassifier.from_pretrained(folder, **options)
        if wrong := {*found["missing_keys"], *found["unexpected_keys"]}:
            raise InputError(f"its files do not agree on the weight {min(wrong)}")
    config, architecture = network.config, network.config.architecture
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
    if (kind := network_class(architecture.traits.on_encoder)) is AspectClassifier:
        config = AspectConfig.describing(architecture, encoder.config, labels, task)
        return AspectClassifier(config, encoder, inputs.tokenizer)
    relations = [inputs.id_count] if isinstance(inputs, TreeInputs) else []
    network: nn.Module = kind(architecture, encoder, *relations, len(labels))
    return network
