"""The input formats for a user's own training script: rows to features, and those to batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import InputError, quote, quote_all
from ..text.cleaning import readable
from ..text.labels import label_name
from ..text.mentions import NO_SUCH_MENTION, locate, spells
from ..text.notes import Notes
from ..text.spans import Span, check_text, trimmed
from .formats import Format, Layout, Pooling, Tokenizer, add_markers

Batch = dict[str, torch.Tensor]


def encode(
    tokenizer: Tokenizer,
    text: str | Sequence[str],
    aspect: str | Sequence[str],
    format: Format,
    span: Any = None,
    *,
    pooling: Pooling | None = None,
    max_length: int | None = None,
) -> dict[str, list[Any]]:
    """A text's `input_ids`, `attention_mask` and, if the tokenizer has them, `token_type_ids`.

    Args:
        text: One text, or a list of them, which gives a list for each in the result.
        aspect: One for each text.
        format: Call `add_markers` before you use "marker" in `Dataset.map`.
        span: The aspect's character offsets, (start, end). With None or (None, None), its first
            mention is taken. For several texts, a list of such pairs, or the tuple (starts, ends).
        pooling: Adds a `pooling_mask` of the tokens to average.
        max_length: A longer text is cut down to the part around the aspect. By default, this is
            the tokenizer's limit.

    Example:
        >>> from transformers import AutoTokenizer
        >>> tokenizer = AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
        >>> tokenizer.decode(encode(tokenizer, "Good tea", "tea", "bert1")["input_ids"])
        '[CLS] good tea [SEP] tea [SEP]'
    """
    if format == "marker" and getattr(tokenizer, "is_fast", False):
        add_markers(tokenizer)
    layout = Layout(tokenizer, format, pooling, max_length)

    def one(text: Any, aspect: Any, span: Any) -> dict[str, list[int]]:
        span = _span(text, aspect, span)
        return layout.features(layout.tokens(text, aspect, span), span)

    if not _is_batch(text):
        return one(text, aspect, span)
    if isinstance(span, tuple) and len(span) == 2 and not isinstance(span[0], tuple | None):
        return _batched(
            lambda start, end, **row: one(**row, span=(start, end)),
            **{"text": text, "aspect": aspect, "start": span[0], "end": span[1]},
        )
    return _batched(one, text=text, aspect=aspect, span=None if span is None else list(span))


@dataclass(frozen=True)
class Preprocessor:
    """Takes the columns `text` and `aspect`, and any of `start`, `end`, `ordinal` and `label`.

    Unlike `encode`, it reads markup as `aalstm predict` does. It holds no weights, so `Dataset.map`
    can hash it and send it to other processes.
    """

    layout: Layout
    labels: list[str]
    task: str

    def __call__(self, rows: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in ("text", "aspect") if name not in rows]:
            raise InputError(f"no column is named {missing[0]!r}; there are {quote_all(rows)}")
        names = "text", "aspect", "start", "end", "ordinal", "label"
        columns = {name: rows[name] for name in names if name in rows}
        return _batched(self._row, **columns) if _is_batch(rows["text"]) else self._row(**columns)

    def _row(self, text: str, aspect: str, **row: Any) -> dict[str, Any]:
        span = _span(text, aspect, (row.get("start"), row.get("end")), row.get("ordinal"))
        span = span if self.task == "term" else None
        # As in prediction, a term is spelt as the text spells it.
        text, aspect, span = readable(text, text[slice(*span)] if span else aspect.strip(), span)
        features: dict[str, Any] = self.layout.features(
            self.layout.tokens(text, aspect, span), span
        )
        return features | ({"labels": self._class_of(row["label"])} if "label" in row else {})

    def _class_of(self, label: Any) -> int:
        """A string is a class's name, and an integer is its index."""
        names, label = list(map(label_name, self.labels)), _plain(label)
        if isinstance(label, str) and label_name(label) in names:
            return names.index(label_name(label))
        known = f"the model's labels are {quote_all(self.labels)}"
        if isinstance(label, int) and str(label) in names and names.index(str(label)) != label:
            advice = "make the column strings, or give the model labels that are not numbers"
            raise InputError(f"the label {label} may be a name or an index, as {known}; {advice}")
        if isinstance(label, int) and 0 <= label < len(names):
            return int(label)
        raise InputError(f"a label is {quote(label)}, and {known}")


@dataclass(frozen=True)
class Collator:
    """Pads encoded rows, of lists, arrays or tensors, into a batch of tensors, (batch, tokens).

    An integer `label` or `labels` in each row becomes `labels`, (batch).

    Example:
        >>> from transformers import AutoTokenizer
        >>> tokenizer = AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
        >>> rows = [encode(tokenizer, text, "tea", "bert0") for text in ("Tea", "Good tea")]
        >>> Collator(tokenizer)(rows)["attention_mask"].tolist()
        [[1, 1, 1, 0], [1, 1, 1, 1]]
    """

    tokenizer: Tokenizer

    def __call__(self, features: Sequence[Mapping[str, Any]]) -> Batch:
        batch = {}
        for key in ("input_ids", "attention_mask", "token_type_ids", "pooling_mask"):
            if key in features[0]:
                value = (self.tokenizer.pad_token_id or 0) if key == "input_ids" else 0
                batch[key] = pad([{key: _plain(row[key])} for row in features], key, value)
        last = int(batch["input_ids"].max())
        if last >= self.tokenizer.vocab_size and last >= len(self.tokenizer):  # len() is slow
            raise InputError(
                f"a row has the token {last}, which this tokenizer lacks. For the 'marker' format, "
                "call add_markers(tokenizer) before Dataset.map, and then resize the model"
            )
        if key := next((key for key in ("labels", "label") if key in features[0]), ""):
            labels = [_plain(row[key]) for row in features]
            if wrong := [label for label in labels if isinstance(label, str | None)]:
                raise InputError(f"a label is {quote(wrong[0])}, expected its class's index")
            batch["labels"] = torch.tensor(labels)
        return batch


def pad(features: Sequence[Mapping[str, list[int]]], key: str, value: int = 0) -> torch.Tensor:
    """(B, longest), filled on the right."""
    rows = [feature[key] for feature in features]
    longest = max(map(len, rows))
    return torch.tensor([row + [value] * (longest - len(row)) for row in rows])


def _plain(value: Any) -> Any:
    """Python's own list or number, for an array or a tensor."""
    return value.tolist() if hasattr(value, "tolist") else value


def _is_batch(text: object) -> bool:
    return isinstance(_plain(text), Iterable) and not isinstance(text, str | bytes)


def _batched(one: Callable[..., Mapping[str, Any]], **columns: Any) -> dict[str, list[Any]]:
    """Calls `one` on each row of the columns, and returns its results as columns."""
    count = len(columns["text"])
    for name, column in columns.items():
        columns[name] = [None] * count if column is None else _plain(column)
        if not _is_batch(columns[name]) or len(columns[name]) != count:
            raise InputError(f"{name} is {quote(column)}, expected one for each of {count} texts")
    rows = [
        one(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    ]
    return {key: [row[key] for row in rows] for key in (rows[0] if rows else ())}


def _span(text: str, aspect: str, span: Any, ordinal: Any = None) -> Span | None:
    check_text(text, "text")
    check_text(aspect, "aspect")
    span = _plain(span)
    offsets = list(map(_plain, span)) if isinstance(span, tuple | list) else [span]
    if all(map(_is_missing, offsets)):
        return _mention(text, aspect, _plain(ordinal))
    if len(offsets) != 2 or not all(map(_is_whole, offsets)):
        raise InputError(f"the span is {quote(span)}, expected (start, end), or None")
    given: Span = int(offsets[0]), int(offsets[1])
    if not (trimmed(text, given) and spells(text, given, aspect)):
        marked = quote(text[slice(*given)])
        raise InputError(f"the span {given} marks {marked}, not the aspect {quote(aspect)}")
    return given


def _mention(text: str, aspect: str, ordinal: Any) -> Span | None:
    if not (_is_missing(ordinal) or _is_whole(ordinal)):
        raise InputError(f"the ordinal is {quote(ordinal)}, expected a whole number")
    notes = Notes()
    span = locate(text, aspect, notes, ordinal=None if _is_missing(ordinal) else int(ordinal))
    if NO_SUCH_MENTION in notes.counts:
        raise InputError(
            f"{quote(text)} has no mention {ordinal} of {quote(aspect)}; 0 is the first"
        )
    return span


def _is_missing(number: object) -> bool:
    """A table gives a missing number as NaN, and then the others as floats."""
    return number is None or number != number


def _is_whole(number: object) -> bool:
    return isinstance(number, int | float) and number % 1 == 0
