"""Opens a model folder: safetensors and JSON, with a format version."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model

from ...bert import DESCRIPTION_FILE, PREVIOUS_FOLDER
from ...errors import InputError, is_out_of_memory, quote
from ..io.storage import checksum
from . import migrations
from .classifier import Classifier
from .description import FINDER_FOLDER, WEIGHTS_FILE, Description, is_pretrained, read_description
from .finder import CategoryFinder, TermFinder
from .inputs.features import Inputs
from .model import Model
from .networks.building import builder
from .tagger import Tagger

_KINDS: dict[str, type[Model[Any]]] = {
    "classifier": Classifier,
    "tagger": Tagger,
    "term-finder": TermFinder,
    "category-finder": CategoryFinder,
}


def load(folder: str | PathLike[str], device: str | torch.device = "cpu") -> Model[Any]:
    """Opens a folder from `aalstm train`, `Model.save` or `AspectClassifier.save_pretrained`.

    The network is in evaluation mode, and an LSTM model's word vectors are frozen.

    Example:
        >>> load("model").labels
        ['negative', 'positive']
    """
    folder, place = Path(folder).expanduser(), checked_device(device)
    if not (folder / DESCRIPTION_FILE).exists() and (folder / PREVIOUS_FOLDER).is_dir():
        folder /= PREVIOUS_FOLDER
    with torch.random.fork_rng(devices=[]):  # initialising draws from the caller's generator
        if is_pretrained(folder) and not (folder / DESCRIPTION_FILE).exists():
            from .networks.with_encoder import restore_pretrained  # transformers takes seconds

            model = assemble(*restore_pretrained(folder))
        else:
            model = _restore(folder)
    model.network.to(place).eval()
    model.folder = folder
    if model.description.has_finder:
        model.finder = load(folder / FINDER_FOLDER, device)
    return model


def _restore(folder: Path) -> Model[Any]:
    description = read_description(folder)
    try:
        inputs, network = builder(description.architecture).restore(description, folder)
        missing, unexpected = load_model(network, folder / WEIGHTS_FILE, strict=False)
        if wrong := {*missing, *unexpected} - migrations.unused_weights(description, network):
            raise ValueError(f"only one of them has the weight {min(wrong)}")
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS_FILE}: cannot be read ({error})") from None
    except (RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{folder}: its files do not describe one model ({cause})") from None
    for name, expected in (description.checksums or {}).items():
        _verify(folder, name, expected)
    return assemble(description, inputs, network)


def _verify(folder: Path, name: str, expected: str) -> None:
    path = folder / name
    with suppress(OSError, ValueError):
        if (
            ".." not in path.relative_to(folder).parts
            and path.is_file()
            and checksum(path) == expected
        ):
            return
    raise InputError(f"{path}: is damaged, or was changed: it does not match its checksum")


def assemble(description: Description, inputs: Inputs, network: torch.nn.Module) -> Model[Any]:
    return _KINDS[description.architecture.traits.kind](description, inputs, network)


def checked_device(name: str | torch.device) -> torch.device:
    """With "auto" for a GPU if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the device {quote(name)} cannot be used: {cause}") from None
