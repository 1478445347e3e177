"""Loads a pretrained encoder and its tokenizer, with no pickle and no code from the Hub."""

import json
import posixpath
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer, PreTrainedConfig
from transformers.utils import cached_file, has_file, logging

from ..errors import InputError, is_out_of_memory, quote
from . import ENCODER_FILES
from .formats import SEGMENTED, Format, Tokenizer, add_markers, has_segments, no_segments

NO_CODE = {"trust_remote_code": False}
# That does not stop transformers from fetching native kernels from the Hub. It does so by default
# (`use_kernels`), and for a configuration that names one, which None here overrides.
BUILT_IN = {**NO_CODE, "attn_implementation": None, "experts_implementation": None}


def load_encoder(name: str, format: Format, max_length: int) -> tuple[Tokenizer, Any, int]:
    """The tokenizer, the encoder, and `max_length` lowered to the tokenizer's limit."""
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **NO_CODE)
        if format == "marker":
            add_markers(tokenizer)
        refuse_pickles(name)
        options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        encoder, found = AutoModel.from_pretrained(name, **options, use_kernels=False, **BUILT_IN)
        if len(tokenizer) > encoder.get_input_embeddings().num_embeddings:
            encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    name, max_length = quote(name, 200), min(max_length, tokenizer.model_max_length)
    if encoder.config.is_encoder_decoder:
        raise InputError(f"{name} is an encoder-decoder, expected an encoder such as BERT")
    if untrained := sorted(key for key in found["missing_keys"] if "pooler" not in key):
        raise InputError(f"{name} lacks {len(untrained)} of its weights, such as {untrained[0]}")
    if format in SEGMENTED and not has_segments(encoder.config):
        raise no_segments(format)
    positions = getattr(encoder.config, "max_position_embeddings", -1)
    # RoBERTa and its kin number their positions from after the padding's.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    if 0 < positions < max_length:
        raise InputError(f"{name} takes {positions} tokens at most; lower the max length")
    return tokenizer, encoder, max_length


def weight_files(variant: str | None) -> tuple[str, str]:
    """The names of the single file, and of the index of shards."""
    infix = f".{variant}" if variant else ""
    return f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"


def refuse_pickles(name: str, variant: str | None = None, **where: Any) -> None:
    """`use_safetensors` is not enough. A configuration, an index or an adapter may name a pickle,
    and for a model on the Hub that has only those, transformers would load a conversion."""

    def has(file: str) -> bool:
        return bool(has_file(name, posixpath.join(where.get("subfolder", ""), file), **where))

    single, index = weight_files(variant)
    files = [
        PreTrainedConfig.get_config_dict(name, **where)[0].get("transformers_weights") or single
    ]
    if not has(single):
        if not has(index):
            raise InputError(f"it has no {single}, and pickled weights are not loaded")
        files += json.loads(Path(cached_file(name, index, **where)).read_bytes())[
            "weight_map"
        ].values()
    if has("adapter_config.json") and not has("adapter_model.safetensors"):
        files.append("adapter_model.bin")
    if others := [file for file in files if not file.endswith(".safetensors")]:
        raise InputError(f"it names {quote(others[0])}, and only safetensors files are loaded")


def check_encoder_files(folder: Path) -> None:
    for file in ENCODER_FILES:  # or transformers would guess
        if not (folder / file).is_file():
            raise InputError(f"{folder / file}: is missing")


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
        if is_out_of_memory(error) or (isinstance(error, InputError) and name in str(error)):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"could not load the {what} {quote(name, 200)}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
