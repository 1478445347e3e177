"""The Aspect-Aware LSTM of Xing and Tsang, as a fused PyTorch layer."""

from ._version import __version__ as __version__
from .backends import available_backends
from .cell import AALSTMCell
from .layer import AALSTM
from .lstm import LSTM, LSTMCell
from .replacement import replace_lstms, restore_lstms
from .switch import disable, enable

__all__ = [
    "AALSTM",
    "LSTM",
    "AALSTMCell",
    "LSTMCell",
    "available_backends",
    "disable",
    "enable",
    "replace_lstms",
    "restore_lstms",
]
