"""Builds a transformer model and its inputs: from a pretrained encoder, or from a model folder."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, has_file, logging

from ...errors import InputError, is_out_of_memory, quote
from ...io.storage import read_json
from ..families import network_class
from ..inputs.subwords import SEGMENTED, no_segments
from ..inputs.transformer import (
    ENCODER_FOLDER,
    RELATIONS_FILE,
    SubwordInputs,
    TreeInputs,
    relations_of,
)
from ..inputs.trees import NO_RELATION
from ..settings import Transformer
from .building import Corpus
from .transformer import has_segments

_NO_CODE = {"trust_remote_code": False}
# That does not stop transformers from fetching native kernels from the Hub. It does so by default
# (`use_kernels`), and for a configuration that names one, which None here overrides.
_BUILT_IN = {**_NO_CODE, "attn_implementation": None, "experts_implementation": None}


def create(
    architecture: Transformer, classes: int, corpus: Corpus
) -> tuple[Transformer, SubwordInputs, nn.Module]:
    name, train, relations = architecture.encoder, corpus.train, set()
    if corpus.base and isinstance(inputs := corpus.base.inputs, SubwordInputs):
        encoder: Any = corpus.base.network.encoder
        return architecture, inputs, _network(architecture, encoder, inputs, classes)
    if architecture.traits.parse == "relations":
        parser = architecture.parser
        relations = {name for example in train for name in relations_of(example, parser)[1]}

    with _loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **_NO_CODE)
    limit = min(architecture.max_length, tokenizer.model_max_length)
    architecture = replace(architecture, max_length=limit)
    inputs = _inputs(architecture, tokenizer, sorted(relations - {NO_RELATION}))
    with _loading(name):
        # The other format is a pickle. Asked for safetensors that a model on the hub lacks,
        # transformers would have a remote service convert it, and load that unreviewed result.
        if not any(has_file(name, file) for file in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)):
            raise InputError(f"it has no {SAFE_WEIGHTS_NAME}, and pickled weights are not loaded")
        options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        encoder, found = AutoModel.from_pretrained(name, **options, use_kernels=False, **_BUILT_IN)
        if len(tokenizer) > encoder.get_input_embeddings().num_embeddings:
            encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    _check_encoder(architecture, encoder, found["missing_keys"])
    return architecture, inputs, _network(architecture, encoder, inputs, classes)


def restore(
    architecture: Transformer, classes: int, folder: Path
) -> tuple[SubwordInputs, nn.Module]:
    place, options = folder / ENCODER_FOLDER, {"local_files_only": True, **_NO_CODE}
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):  # or it would guess
        if not (place / file).is_file():
            raise InputError(f"{place / file}: is missing")
    with _loading(str(place)):
        tokenizer = AutoTokenizer.from_pretrained(place, **options)
        encoder = AutoModel.from_config(AutoConfig.from_pretrained(place, **options), **_BUILT_IN)
    is_tree = architecture.traits.parse == "relations"
    relations = read_json(folder / RELATIONS_FILE, list[str]) if is_tree else []
    inputs = _inputs(architecture, tokenizer, relations)
    return inputs, _network(architecture, encoder, inputs, classes)


def save(inputs: SubwordInputs, network: Any, folder: Path) -> None:
    inputs.save(folder)
    network.encoder.config.save_pretrained(folder / ENCODER_FOLDER)


def _inputs(architecture: Transformer, tokenizer: Any, relations: list[str]) -> SubwordInputs:
    if architecture.traits.parse == "relations":
        return TreeInputs(tokenizer, architecture, relations)
    return SubwordInputs(tokenizer, architecture)


def _network(
    architecture: Transformer, encoder: Any, inputs: SubwordInputs, classes: int
) -> nn.Module:
    sizes = (inputs.id_count, classes) if isinstance(inputs, TreeInputs) else (classes,)
    network: nn.Module = network_class(architecture.traits.on_encoder)(
        architecture, encoder, *sizes
    )
    return network


def _check_encoder(architecture: Transformer, encoder: Any, missing: Sequence[str]) -> None:
    name = quote(architecture.encoder, 200)
    if encoder.config.is_encoder_decoder:
        raise InputError(f"{name} is an encoder-decoder, expected an encoder such as BERT")
    if untrained := sorted(key for key in missing if "pooler" not in key):
        raise InputError(f"{name} lacks {len(untrained)} of its weights, such as {untrained[0]}")
    if architecture.format in SEGMENTED and not has_segments(encoder):
        raise no_segments(architecture.format)
    positions = getattr(encoder.config, "max_position_embeddings", -1)
    # RoBERTa and its kin number their positions from after the padding's.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    if 0 < positions < architecture.max_length:
        raise InputError(f"{name} takes {positions} tokens at most; lower --max-length")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Quiet, since a pretraining head left unused is expected, and with one kind of error."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if Path(name).is_dir() or not sys.stderr.isatty():  # otherwise there may be a download to show
        logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub, tokenizers and safetensors each have their own types
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"could not load the encoder {quote(name, 200)}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
