"""Aspect-based sentiment analysis on the AALSTM and on aspect-aware transformers."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from aalstm_cuda import __version__ as __version__

    from .api import evaluate, train
    from .models.folder import load
    from .models.inputs.encoding import Collator, encode
    from .models.inputs.subwords import add_markers
    from .models.model import Model
    from .models.networks.aspect_classifier import AspectClassifier

__all__ = [
    "AspectClassifier",
    "Collator",
    "InputError",
    "Model",
    "add_markers",
    "encode",
    "evaluate",
    "load",
    "train",
]

# Imported on first use, so that the command can start without torch, and `nn` without the extra.
_MODULES = {
    "AspectClassifier": ".models.networks.aspect_classifier",
    "Collator": ".models.inputs.encoding",
    "Model": ".models.model",
    "__version__": "aalstm_cuda",
    "add_markers": ".models.inputs.subwords",
    "encode": ".models.inputs.encoding",
    "evaluate": ".api",
    "load": ".models.folder",
    "train": ".api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
