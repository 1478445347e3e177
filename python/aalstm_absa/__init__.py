"""Aspect-based sentiment analysis on the AALSTM and on aspect-aware transformers."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from aalstm_cuda import __version__ as __version__

    from .app.api import evaluate, train
    from .app.models.folder import load
    from .app.models.model import Model
    from .bert.classifier import AspectClassifier
    from .bert.encoding import Collator, encode
    from .bert.formats import add_markers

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
    "AspectClassifier": ".bert.pipeline",
    "Collator": ".bert.encoding",
    "Model": ".app.models.model",
    "__version__": "aalstm_cuda",
    "add_markers": ".bert.formats",
    "encode": ".bert.encoding",
    "evaluate": ".app.api",
    "load": ".app.models.folder",
    "train": ".app.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
