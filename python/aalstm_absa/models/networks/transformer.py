"""What the networks on a pretrained encoder share."""

from typing import Any

from torch import Tensor, nn

from ..inputs.features import Batch
from ..settings import Transformer


def run_encoder(encoder: nn.Module, batch: Batch) -> Any:
    keys = ["input_ids", "attention_mask"]
    # Some tokenizers give segments to an encoder that takes none. They are then all zero.
    if "token_type_ids" in batch and has_segments(encoder):
        keys.append("token_type_ids")
    return encoder(**{key: batch[key] for key in keys})


def has_segments(encoder: Any) -> bool:
    return bool(getattr(encoder.config, "type_vocab_size", 0) > 1)


def make_head(architecture: Transformer, inputs: int, size: int, num_labels: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, size), nn.ReLU()] if architecture.head == "mlp" else []
    output = nn.Linear(size if hidden else inputs, num_labels)
    return nn.Sequential(*hidden, nn.Dropout(architecture.dropout), output)


def logits_of(output: Any) -> Tensor:
    """Of any network. A transformers model returns them inside an object."""
    logits: Tensor = output if isinstance(output, Tensor) else output.logits
    return logits
