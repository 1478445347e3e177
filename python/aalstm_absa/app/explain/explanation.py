"""A prediction with a row for each word: the one form that JSON, the terminal and HTML show."""

from typing import Any

from ...text.notes import Notes
from ..data.example import Example, Prediction, prepared
from ..models.inputs.alignment import overlapped, word_spans
from ..models.inputs.transformer import SubwordInputs
from ..models.model import Model
from .tracing import GATES, trace

Word = dict[str, Any]


def explain(model: Model[Any], given: Example, notes: Notes | None = None) -> Prediction:
    """The prediction and its `words`, in the order that the model read them.

    A word's saliency is its tokens' share of the whole. A token that the format added is a word
    without offsets. A word is spelt as the model read it, and its offsets index the user's text.
    """
    example = (cleaned := prepared(given)).example
    features = model.features(example, notes)
    found, spans = trace(model, features), word_spans(example)
    saliency = (found.saliency / found.saliency.sum().clamp(min=1e-30)).tolist()
    words: dict[object, Word] = {}
    for token, place in enumerate(model.inputs.token_spans(example)):
        if place is None:
            keys: list[tuple[int, int] | None] = [None]
        else:  # a token may reach over several words, or be only a space
            keys = [spans[index] for index in overlapped(spans, place)]
        for key in keys:
            start, end = cleaned.plain.in_original(key) if key else (None, None)
            id = features["input_ids"][token]
            text = example.text[slice(*key)] if key else _added(model, id)
            new = {"word": text, "start": start, "end": end, "saliency": 0.0}
            word = words.setdefault(key or token, new)
            word["saliency"] += saliency[token] / len(keys)
            if found.gates is not None:
                for name, values in zip(
                    ("gates", "reverse_gates"), found.gates[token], strict=False
                ):
                    word[name] = dict(zip(GATES, values.tolist(), strict=True))
    return cleaned.restored(model.prediction(example, found.shares)) | {
        "words": list(words.values())
    }


def _added(model: Model[Any], id: int) -> str:
    inputs = model.inputs
    return str(inputs.tokenizer.decode([id])).strip() if isinstance(inputs, SubwordInputs) else ""
