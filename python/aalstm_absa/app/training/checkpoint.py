"""The state of a run between two epochs, as one safetensors file that is replaced atomically."""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ...errors import InputError
from ..io.storage import replacing
from ..models import keys
from ..models.description import Description

Weights = dict[str, Tensor]

FORMAT = "2"  # with which a checkpoint's fingerprint begins


def fingerprint(description: Description, weights: Iterable[Tensor], *settings: object) -> str:
    digest = keys.digest(description, settings)
    # Pretrained vectors, and the biases that tell one encoder from another. A newly drawn matrix
    # may differ in its last bits on the machine that resumes.
    for weight in weights:
        if not weight.requires_grad or weight.dim() == 1:
            digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()


def fingerprint_in(path: Path) -> str:
    """That of the run which wrote this checkpoint. Empty if there is no such file."""
    if not path.exists():
        return ""
    with _opened(path) as file:
        return str((file.metadata() or {}).get("run", ""))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise InputError(f"{path}: is damaged ({error}); delete it to start again") from None


def _checksum(tensors: Weights) -> str:
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].cpu().flatten().view(torch.uint8).numpy().data, value)
    return str(value)


@dataclass
class Checkpoint:
    fingerprint: str  # of everything that the result depends on
    history: list[dict[str, float]] = field(default_factory=list)  # an entry for each epoch
    weights: Weights = field(default_factory=dict)  # those that training changes
    best_weights: Weights = field(default_factory=dict)
    optimizer: dict[int, Weights] = field(default_factory=dict)  # by the parameter's index
    loss_scaler: dict[str, Any] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        groups = {"weights": self.weights, "best": self.best_weights}
        groups |= {str(index): state for index, state in self.optimizer.items()}
        tensors = {
            f"{group}/{name}": tensor
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        state = json.dumps([self.history, self.loss_scaler])
        metadata = {"run": self.fingerprint, "state": state, "crc32": _checksum(tensors)}
        with replacing(path) as draft:
            save_file(tensors, draft, metadata)

    def restore(self, path: Path) -> bool:
        """Takes on the state in the file, if there is one and it is this run's."""
        if fingerprint_in(path) != self.fingerprint:
            return False
        with _opened(path) as file:
            metadata = file.metadata()
            # Cloned, because the file is mapped.
            tensors = {key: file.get_tensor(key).clone() for key in list(file.keys())}
            if "crc32" in metadata and metadata["crc32"] != _checksum(tensors):
                raise SafetensorError("it does not match its checksum")
        self.history, self.loss_scaler = json.loads(metadata["state"])
        named = {"weights": self.weights, "best": self.best_weights}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            into = named[group] if group in named else self.optimizer.setdefault(int(group), {})
            into[name] = tensor
        return True
