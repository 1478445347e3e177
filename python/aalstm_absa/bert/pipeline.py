"""`pipeline("aspect-classification", folder)`. Importing this registers it."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from transformers.pipelines import PIPELINE_REGISTRY, TextClassificationPipeline

from ..errors import InputError, quote
from .classifier import AspectClassifier as AspectClassifier
from .encoding import Batch, Collator


class AspectPipeline(TextClassificationPipeline):  # type: ignore[misc]
    """Gives a `label` and a `score` for a row of `AspectClassifier.preprocess`, or for a list."""

    _load_tokenizer = False  # the model carries its own

    def __init__(self, model: Any, **options: Any) -> None:
        tokenizer = copy(model.tokenizer)
        tokenizer.padding_side = "right"  # as in training
        super().__init__(model=model, **options | {"tokenizer": tokenizer})

    def preprocess(self, row: Any) -> Batch:
        if not (isinstance(row, Mapping) and isinstance(row.get("text"), str)):
            raise InputError(f"got {quote(row)}, expected {{'text': ..., 'aspect': ...}}")
        features = self.model.preprocess({key: row[key] for key in row if key != "label"})
        return Collator(self.tokenizer)([features])


PIPELINE_REGISTRY.register_pipeline("aspect-classification", AspectPipeline, AspectClassifier)
