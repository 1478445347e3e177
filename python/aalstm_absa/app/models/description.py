"""The files of a model folder, and model.json, which describes the model. No torch here."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...bert import DESCRIPTION_FILE, MODEL_TYPE
from ...errors import InputError
from ..data.example import Task
from ..io.storage import read_json
from .settings import Architecture

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
VOCABULARY_FILE = "vocabulary.json"
RELATIONS_FILE = "relations.json"
ENCODER_FOLDER = "encoder"
FINDER_FOLDER = "finder"
CHECKPOINT_FILE = "checkpoint.safetensors"
FINDER_CHECKPOINT_FILE = "finder-checkpoint.safetensors"


@dataclass(frozen=True)
class Description:
    """The contents of model.json."""

    format_version: int
    model: str
    task: Task
    labels: list[str]
    architecture: Architecture
    training: dict[str, Any] = field(default_factory=dict)  # a record, which no answer depends on
    has_finder: bool = False
    checksums: dict[str, str] | None = None  # by file; the first release wrote none


@dataclass(frozen=True)
class _Version:
    format_version: int


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION_FILE
    if not path.exists():
        if (folder / CHECKPOINT_FILE).exists():
            raise InputError(f"{folder}: its training has not finished; run that command again")
        expected = f"{DESCRIPTION_FILE}, or the config.json of an AspectClassifier"
        raise InputError(f"{folder}: is not a model folder, which would hold {expected}")
    if (version := read_json(path, _Version).format_version) != FORMAT_VERSION:
        known = f"this release reads format {FORMAT_VERSION}"
        raise InputError(f"{folder}: has format {version}, and {known}; upgrade aalstm-cuda")
    description = read_json(path, Description)
    kind = description.architecture.traits.kind
    if kind != "term-finder" and (description.task == "opinion") != (kind == "tagger"):
        raise InputError(f"{path}: is damaged (its model is not one for its task)")
    return description


def is_pretrained(folder: Path) -> bool:
    """Whether `AspectClassifier.save_pretrained` wrote it."""
    with suppress(InputError):
        return read_json(folder / "config.json", dict[str, Any]).get("model_type") == MODEL_TYPE
    return False
