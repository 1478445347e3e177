"""The Aspect-Aware LSTM of Xing and Tsang, as a fused PyTorch layer."""

from .backends import available_backends
from .cell import AALSTMCell
from .layer import AALSTM
from .lstm import LSTM, LSTMCell
from .replacement import replace_lstms, restore_lstms

__version__ = "0.2.0"

__all__ = [
    "AALSTM",
    "LSTM",
    "AALSTMCell",
    "LSTMCell",
    "available_backends",
    "replace_lstms",
    "restore_lstms",
]
