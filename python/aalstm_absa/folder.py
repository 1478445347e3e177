"""A model on disk: safetensors and JSON, with a format version."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from .classifier import Classifier
from .errors import InputError, quote
from .formats.inputs import Inputs
from .formats.transformer import ENCODER_FOLDER, RELATIONS_FILE
from .formats.words import VOCABULARY_FILE
from .model import Description, Model
from .models import with_words
from .settings import Recurrent
from .storage import drafts, move, read_json, write_json
from .tagger import Tagger

FORMAT_VERSION = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
OTHER_FILES = [WEIGHTS_FILE, VOCABULARY_FILE, RELATIONS_FILE, ENCODER_FOLDER]


@dataclass(frozen=True)
class _Version:
    format_version: int


def load(folder: str | PathLike[str], device: str | torch.device = "cpu") -> Model[Any]:
    """Opens a folder that `aalstm train` wrote."""
    folder = Path(folder)
    description = read_description(folder)
    architecture, classes = description.architecture, len(description.labels)
    place = checked_device(device)
    inputs: Inputs
    network: torch.nn.Module
    try:
        with torch.random.fork_rng(devices=[]):  # initialising draws from the caller's generator
            if isinstance(architecture, Recurrent):
                inputs, network = with_words.restore(architecture, classes, folder)
            else:
                from .models import with_encoder  # transformers takes seconds to import

                inputs, network = with_encoder.restore(architecture, classes, folder)
        load_model(network, folder / WEIGHTS_FILE)
    except InputError:
        raise
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS_FILE}: cannot be read ({error})") from None
    except (RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{folder}: its files do not describe one model ({cause})") from None
    return assemble(description, inputs, network.to(place).eval())


def assemble(description: Description, inputs: Inputs, network: torch.nn.Module) -> Model[Any]:
    return (Tagger if description.task == "opinion" else Classifier)(description, inputs, network)


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION_FILE
    if not path.exists():
        if (folder / CHECKPOINT_FILE).exists():
            raise InputError(f"{folder}: its training has not finished; run that command again")
        raise InputError(f"{folder}: is not a model folder, which would hold {DESCRIPTION_FILE}")
    if (version := read_json(path, _Version).format_version) != FORMAT_VERSION:
        known = f"this release reads format {FORMAT_VERSION}"
        raise InputError(f"{folder}: has format {version}, and {known}; upgrade aalstm-cuda")
    description = read_json(path, Description)
    if (description.task == "opinion") != (description.architecture.family == "tagger"):
        raise InputError(f"{path}: is damaged (its model is not one for its task)")
    return description


def save(model: Model[Any], folder: Path) -> None:
    """Whatever stops this, the folder never holds a description beside another model's files."""
    with drafts(folder / ".draft") as draft:
        model.inputs.save(draft)
        if not isinstance(model.description.architecture, Recurrent):
            from .models import with_encoder

            with_encoder.save_configuration(model.network, draft)
        save_model(model.network, str(draft / WEIGHTS_FILE))

        (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
        for file in [path for path in draft.rglob("*") if path.is_file()]:
            destination = folder / file.relative_to(draft)
            destination.parent.mkdir(exist_ok=True)
            move(file, destination)
    write_json(folder / DESCRIPTION_FILE, model.description)


def checked_device(name: str | torch.device) -> torch.device:
    """With "auto" for a GPU if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the device {quote(name)} cannot be used: {cause}") from None
