"""The state of a run between two epochs, as one safetensors file that is replaced atomically."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError
from ..storage import replacing

Weights = dict[str, Tensor]

_FORMAT = "1"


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
        with replacing(path) as draft:
            save_file(tensors, draft, {"run": _FORMAT + self.fingerprint, "state": state})

    def restore(self, path: Path) -> bool:
        """Takes on the state in the file, if there is one and it is this run's."""
        if not path.exists():
            return False
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("run") != _FORMAT + self.fingerprint:
                    return False
                self.history, self.loss_scaler = json.loads(metadata["state"])
                named = {"weights": self.weights, "best": self.best_weights}
                for key in file.keys():  # noqa: SIM118 (it is not a dict)
                    group, name = key.split("/", 1)
                    into = (
                        named[group]
                        if group in named
                        else self.optimizer.setdefault(int(group), {})
                    )
                    into[name] = file.get_tensor(key).clone()  # the file is mapped
        except SafetensorError as error:
            raise InputError(f"{path}: is damaged ({error}); delete it to start again") from None
        return True
