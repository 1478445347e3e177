"""The papers' LSTM classifiers, as plain PyTorch modules. They need only torch and the layer.

All four take `input_ids`, `aspect_ids` and `aspect_span`, and return logits, so one training loop
serves them. These are the classes that `aalstm train` trains.
"""

from .atae import ATAE
from .ian import IAN
from .last_state import LastState
from .ram import RAM

__all__ = ["ATAE", "IAN", "RAM", "LastState"]
