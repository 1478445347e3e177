"""The configuration of an `AspectClassifier`, which its config.json holds."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from transformers import AutoConfig, PreTrainedConfig

from ..errors import InputError, quote
from . import MODEL_TYPE
from .formats import Format, Head, Pooling, check_choice, marks_span

ClassifierTask = Literal["term", "category"]


class AspectConfig(PreTrainedConfig):  # type: ignore[misc]
    """The encoder's configuration, with the arguments of `AspectClassifier.from_encoder`."""

    model_type = MODEL_TYPE
    sub_configs: ClassVar[dict[str, Any]] = {"encoder_config": AutoConfig}
    has_no_defaults_at_init = True

    encoder_config: Any = None
    encoder_name: str = ""
    format: Format = "aabert3"
    pooling: Pooling = "pool"
    head: Head = "linear"
    task: ClassifierTask = "term"
    max_input_length: int = 128  # transformers keeps the name `max_length` for generation
    dropout: float = 0.3

    def __post_init__(self, **keywords: Any) -> None:
        if isinstance(self.encoder_config, dict):
            self.encoder_config = AutoConfig.for_model(**self.encoder_config)
        super().__post_init__(**keywords)

    @classmethod
    def of(cls, labels: Sequence[str], **settings: Any) -> "AspectConfig":
        ids = {label: index for index, label in enumerate(labels)}
        return cls(id2label=dict(enumerate(labels)), label2id=ids, **settings)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **options: Any) -> Any:
        """Only the caller may choose an implementation, since a file could name code on the Hub."""
        own = {key: value for key, value in config_dict.items() if "_implementation" not in key}
        return super().from_dict(own, **options)

    @property
    def labels(self) -> list[str]:
        return [self.id2label[index] for index in range(self.num_labels)]

    @property
    def vocab_size(self) -> int:
        """The encoder's own, which `resize_token_embeddings` sets through this."""
        return int(self.encoder_config.vocab_size)

    @vocab_size.setter
    def vocab_size(self, size: int) -> None:
        self.encoder_config.vocab_size = size

    def check(self) -> None:
        choices = {"format": Format, "pooling": Pooling, "head": Head, "task": ClassifierTask}
        for name, literal in choices.items():
            check_choice(name, getattr(self, name), literal)
        if self.task == "category" and marks_span(self.format, self.pooling):
            raise InputError("'marker' and 'aspect' need a span, which a category does not have")
        if not (isinstance(self.max_input_length, int) and self.max_input_length >= 8):
            raise InputError(f"max_length is {quote(self.max_input_length)}, expected 8 or more")
        if not (isinstance(self.dropout, int | float) and 0 <= self.dropout <= 0.99):
            raise InputError(f"dropout is {quote(self.dropout)}, expected a number from 0 to 0.99")
        if set(self.id2label) != set(range(self.num_labels)):
            raise InputError(f"id2label is {quote(self.id2label)}, expected the ids 0, 1 and so on")
