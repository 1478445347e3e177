"""What describes a model and its training. No torch here.

A new field goes last, and has a default: see keys.py.
"""

from dataclasses import dataclass
from typing import Literal

from ...bert.formats import Format, Head, Pooling, marks_span
from .families import FAMILIES, Family

Selection = Literal["dev", "test"]
Schedule = Literal["constant", "linear"]
Precision = Literal["fp32", "bf16", "fp16"]
Backend = Literal["auto", "cuda", "triton", "cpu", "reference"]

DEFAULT_ENCODER = "google-bert/bert-base-uncased"
DEFAULT_PARSER = "en_core_web_sm"
EXTRA_WORDS = 100_000  # pretrained words kept beside those of the data
PARSES_IN_FILE = "file"  # in place of a parser's name

SELECTION_NAMES = {
    "dev": "the dev set",
    "test": "the TEST set (the paper's protocol, so test scores are optimistic)",
}


@dataclass(frozen=True)
class _OfFamily:
    family: str

    @property
    def traits(self) -> Family:
        return FAMILIES[self.family]

    def __post_init__(self) -> None:
        traits = FAMILIES.get(self.family, Family(None, None))
        if not (traits.on_words if isinstance(self, Recurrent) else traits.on_encoder):
            raise ValueError(f"there is no such family as {self.family!r}")


@dataclass(frozen=True)
class Recurrent(_OfFamily):
    aspect_aware: bool
    concatenate_aspect: bool = False  # to every word's embedding
    embedding_size: int = 300
    hidden_size: int = 300
    dropout: float = 0.5
    parser: str | None = None  # as for Transformer


@dataclass(frozen=True)
class Transformer(_OfFamily):
    format: Format
    pooling: Pooling | None  # a tagger may have none
    head: Head = "linear"
    encoder: str = DEFAULT_ENCODER
    max_length: int = 128
    dropout: float = 0.3
    relational_heads: int = 6
    parser: str | None = None  # of a family that parses; None until the training data decides


Architecture = Recurrent | Transformer


@dataclass(frozen=True)
class Protocol:
    learning_rate: float
    weight_decay: float
    decoupled_decay: bool = False  # AdamW's, as against an L2 penalty
    max_gradient_norm: float | None = None
    bucketed: bool = False  # whether a batch holds examples of like length
    schedule: Schedule = "constant"
    batch_size: int = 16
    epochs: int = 30
    patience: int | None = None  # epochs without a gain, after which training stops
    select: Selection = "dev"
    criterion: Literal["accuracy", "macro_f1", "f1"] = "accuracy"
    precision: Precision = "fp32"
    seed: int = 0
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    protocol: Protocol


def needs_span(architecture: Architecture) -> bool:
    """Whether the model uses the aspect's position, which a category does not have."""
    if architecture.traits.needs_span:
        return True
    return isinstance(architecture, Transformer) and marks_span(
        architecture.format, architecture.pooling
    )
