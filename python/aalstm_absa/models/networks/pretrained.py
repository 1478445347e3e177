"""Loads a pretrained encoder and its tokenizer, with no pickle and no code from the Hub."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig
from transformers.utils import (
    SAFE_WEIGHTS_INDEX_NAME,
    SAFE_WEIGHTS_NAME,
    cached_file,
    has_file,
    logging,
)

from ...errors import InputError, is_out_of_memory, quote
from ...io.storage import read_json
from ..description import ENCODER_FILES
from ..inputs.subwords import SEGMENTED, Tokenizer, add_markers, no_segments
from ..settings import Transformer
from .transformer import has_segments

NO_CODE = {"trust_remote_code": False}
# That does not stop transformers from fetching native kernels from the Hub. It does so by default
# (`use_kernels`), and for a configuration that names one, which None here overrides.
BUILT_IN = {**NO_CODE, "attn_implementation": None, "experts_implementation": None}


def load_encoder(architecture: Transformer) -> tuple[Transformer, Tokenizer, Any]:
    """With the architecture's `max_length` lowered to the tokenizer's limit."""
    name = architecture.encoder
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **NO_CODE)
        if architecture.format == "marker":
            add_markers(tokenizer)
        refuse_pickles(name)
        options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        encoder, found = AutoModel.from_pretrained(name, **options, use_kernels=False, **BUILT_IN)
        if len(tokenizer) > encoder.get_input_embeddings().num_embeddings:
            encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    limit = min(architecture.max_length, tokenizer.model_max_length)
    architecture = replace(architecture, max_length=limit)
    _check_encoder(architecture, encoder, found["missing_keys"])
    return architecture, tokenizer, encoder


def refuse_pickles(name: str) -> None:
    """`use_safetensors` is not enough. A configuration or an index may name a pickle, and for a
    model on the Hub that has only those, transformers would load a remote service's conversion."""
    config, _ = PreTrainedConfig.get_config_dict(name)
    files = [config.get("transformers_weights") or SAFE_WEIGHTS_NAME]
    if not has_file(name, SAFE_WEIGHTS_NAME):
        if not has_file(name, SAFE_WEIGHTS_INDEX_NAME):
            raise InputError(f"it has no {SAFE_WEIGHTS_NAME}, and pickled weights are not loaded")
        index = read_json(Path(cached_file(name, SAFE_WEIGHTS_INDEX_NAME)), dict[str, Any])
        files += index["weight_map"].values()
    if others := [file for file in files if not file.endswith(".safetensors")]:
        raise InputError(f"it names {quote(others[0])}, and only safetensors files are loaded")


def read_encoder(folder: Path) -> tuple[Tokenizer, Any]:
    """The tokenizer and the configuration that a model folder keeps."""
    for file in ENCODER_FILES:  # or transformers would guess
        if not (folder / file).is_file():
            raise InputError(f"{folder / file}: is missing")
    options = {"local_files_only": True, **NO_CODE}
    with loading(str(folder)):
        tokenizer = AutoTokenizer.from_pretrained(folder, **options)
        return tokenizer, AutoConfig.from_pretrained(folder, **options)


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
def loading(name: str, what: str = "encoder") -> Iterator[None]:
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
        raise InputError(f"could not load the {what} {quote(name, 200)}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
