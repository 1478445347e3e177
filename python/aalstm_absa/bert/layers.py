"""What the networks on a pretrained encoder share."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from .formats import has_segments


def run_encoder(encoder: nn.Module, batch: Mapping[str, Any], **options: Any) -> Any:
    # Some tokenizers give segments to an encoder that takes none. They are then all zero.
    keys = "input_ids", "attention_mask", *["token_type_ids"] * has_segments(encoder.config)
    given = {key: batch.get(key) for key in keys} | options
    return encoder(
        **{k: value for k, value in given.items() if value is not None}, return_dict=True
    )


def make_head(settings: Any, inputs: int, size: int, num_labels: int) -> nn.Sequential:
    """From the `head` and the `dropout` of `settings`."""
    hidden = [nn.Linear(inputs, size), nn.ReLU()] if settings.head == "mlp" else []
    output = nn.Linear(size if hidden else inputs, num_labels)
    return nn.Sequential(*hidden, nn.Dropout(settings.dropout), output)
