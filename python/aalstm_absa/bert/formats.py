"""The eight input formats of the two papers, on any Hugging Face fast tokenizer. No torch here."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

from ..errors import InputError, UnsuitableError, quote
from ..text.notes import Notes
from ..text.spans import Span, overlap

Format = Literal["bert0", "bert1", "aabert1", "aabert2", "aabert3", "companion", "prompt", "marker"]
Pooling = Literal["cls", "pool", "sep", "aspect"]
Head = Literal["linear", "mlp"]
Features = dict[str, list[int]]  # one example's; "input_ids" has an entry for each token
Tokenizer = Any  # transformers has no stable name for a fast tokenizer's type

MARKERS = ("<asp>", "</asp>")
SEGMENTED: tuple[Format, ...] = ("bert1", "aabert2")

_SEPARATED: tuple[Format, ...] = ("bert1", "aabert3", "companion")
_PROMPT = "The target aspect is"


class Token(NamedTuple):
    id: int
    span: Span | None = None  # in the sentence; None for whatever a format adds
    segment: int = 0

    def overlaps(self, span: Span) -> bool:
        return self.span is not None and overlap(self.span, span)


def add_markers(tokenizer: Tokenizer) -> None:
    """Adds `<asp>` and `</asp>`, the tokens of the "marker" format, unless it has them.

    Call this first, and then the model's `resize_token_embeddings(len(tokenizer))`. `encode` would
    add them too, but `Dataset.map` may call it in another process, or use cached results.

    Example:
        >>> from transformers import AutoTokenizer
        >>> tokenizer = AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
        >>> add_markers(tokenizer)
        >>> tokenizer.convert_tokens_to_ids(["<asp>", "</asp>"])
        [30522, 30523]
    """
    if not set(MARKERS) <= tokenizer.get_added_vocab().keys():
        tokenizer.add_tokens(list(MARKERS), special_tokens=True)


def marks_span(format: str, pooling: str | None) -> bool:
    return format == "marker" or pooling == "aspect"


def window(length: int, first: int, end: int, room: int) -> slice:
    """At most `room` of `length` tokens, centred as far as possible on those in [first, end)."""
    start = max(0, min(first - (room - (end - first)) // 2, length - room))
    return slice(start, start + room)


class Layout:
    """One format on one tokenizer."""

    def __init__(
        self, tokenizer: Tokenizer, format: Format, pooling: Pooling | None, max_length: int | None
    ) -> None:
        check_choice("format", format, Format)
        check_choice("pooling", pooling or "cls", Pooling)
        if not getattr(tokenizer, "is_fast", False):
            raise InputError("a fast tokenizer is needed, since only those give character offsets")
        self.has_segments = "token_type_ids" in tokenizer.model_input_names
        if format in SEGMENTED and not self.has_segments:
            if not _model_has_segments(tokenizer):
                raise no_segments(format)
            self.has_segments = True
        self.tokenizer, self.format, self.pooling = tokenizer, format, pooling
        self.max_length = tokenizer.model_max_length if max_length is None else max_length

        added = tokenizer.get_added_vocab()
        self.markers = [added[marker] for marker in MARKERS if marker in added]
        if format == "marker" and len(self.markers) < len(MARKERS):
            raise InputError(f"the format 'marker' needs {MARKERS[0]}, which this tokenizer lacks")
        self.reserved = {*tokenizer.all_special_ids, *self.markers} - {tokenizer.unk_token_id}

        # What the tokenizer puts around any sentence: [CLS] and [SEP] for BERT.
        probe = tokenizer("a", return_special_tokens_mask=True)
        is_special, ids = probe["special_tokens_mask"], probe["input_ids"]
        self.opening = [Token(id) for id in ids[: is_special.index(0)]]
        self.closing = [Token(id) for id in ids[len(ids) - is_special[::-1].index(0) :]]
        self.separator = _first_known(tokenizer.sep_token_id, tokenizer.eos_token_id)
        self.classifier = _first_known(tokenizer.cls_token_id, tokenizer.bos_token_id)
        if format in _SEPARATED and self.separator is None:
            raise InputError(f"the format {format!r} needs a separator, which this tokenizer lacks")

    def tokens(
        self, text: str, aspect: str, span: Span | None, notes: Notes | None = None
    ) -> list[Token]:
        sentence = self._split(text)
        inside = [i for i, token in enumerate(sentence) if span and token.overlaps(span)]
        if not inside and marks_span(self.format, self.pooling):
            needs = "the format 'marker'" if self.format == "marker" else "pooling 'aspect'"
            cause = f"{needs} needs the aspect's span in the text, and {quote(aspect)} has none"
            raise UnsuitableError(
                f"{cause}; for a category, use 'aabert2', 'companion' or 'prompt'"
            )
        first, end = (inside[0], inside[-1] + 1) if inside else (0, 0)
        if self.format == "marker":
            opener, closer = map(Token, self.markers)
            sentence[first:end] = [opener, *sentence[first:end], closer]
            end += 2

        ending = self._ending(aspect)
        room = self.max_length - len(self.opening) - len(ending)
        if room < max(1, end - first):
            raise UnsuitableError(
                f"the aspect {quote(aspect)} does not fit in {self.max_length} tokens"
            )
        if notes and len(sentence) > room:
            notes.add(f"cut to the {self.max_length} tokens around the aspect")
        return self.opening + sentence[window(len(sentence), first, end, room)] + ending

    def features(self, tokens: list[Token], span: Span | None) -> Features:
        features = {"input_ids": [token.id for token in tokens]}
        if self.has_segments:
            features["token_type_ids"] = [token.segment for token in tokens]
        features["attention_mask"] = [1] * len(tokens)
        if self.pooling:
            pooled = set(self._pooled(tokens, span))
            features["pooling_mask"] = [int(i in pooled) for i in range(len(tokens))]
        return features

    def sentence_mask(self, tokens: list[Token], aspect: str) -> list[int]:
        """Hides all that follows the sentence, but for the first separator."""
        end = len(tokens) - len(self._ending(aspect))
        separator = next((i for i in range(end, len(tokens)) if tokens[i].id in self.reserved), 0)
        return [int(i < end or i == separator) for i in range(len(tokens))]

    def _ending(self, aspect: str) -> list[Token]:
        """All that follows the sentence."""
        if self.format in ("bert0", "marker"):
            return self.closing
        # The space makes byte-level tokenizers spell the aspect as they do inside a sentence.
        words = f" {_PROMPT} {aspect}" if self.format == "prompt" else f" {aspect}"
        segment = int(self.format in SEGMENTED)
        ending = [Token(token.id, None, segment) for token in self._split(words) + self.closing]
        if self.format in _SEPARATED and self.separator is not None:
            return [Token(self.separator), *ending]
        return ending

    def _pooled(self, tokens: list[Token], span: Span | None) -> list[int]:
        if self.pooling == "pool":  # a text of invisible characters has no tokens of its own
            return [i for i, token in enumerate(tokens) if token.span] or [0]
        if self.pooling == "aspect":
            inside = [i for i, token in enumerate(tokens) if span and token.overlaps(span)]
            return [inside[0], inside[-1]]
        wanted = self.classifier if self.pooling == "cls" else self.separator
        for index, token in enumerate(tokens):
            if token.id == wanted and not token.span:
                return [index]
        raise InputError(f"this tokenizer adds no token for pooling {self.pooling!r}; use 'pool'")

    def _split(self, text: str) -> list[Token]:
        """The text's tokens, none of them special, whatever it says."""
        tokens = []
        for id, (start, end) in self._tokenise(text):
            if id not in self.reserved:
                tokens.append(Token(id, (start, end)))
                continue
            # A unigram model, or a marker added as an ordinary token, can still match one.
            for at in range(start, end):
                ids = [id for id, _ in self._tokenise(text[at]) if id not in self.reserved]
                tokens += [Token(id, (at, at + 1)) for id in ids]
        return tokens

    def _tokenise(self, text: str) -> list[tuple[int, Span]]:
        options = {"split_special_tokens": True, "return_offsets_mapping": True, "verbose": False}
        encoded = self.tokenizer(text, add_special_tokens=False, **options)
        return list(zip(encoded["input_ids"], encoded["offset_mapping"], strict=True))


@lru_cache(maxsize=4)
def _model_has_segments(tokenizer: Tokenizer) -> bool:
    """ALBERT has them, although its tokenizer does not list them among the model's inputs."""
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(tokenizer.name_or_path, trust_remote_code=False)
    except (OSError, ValueError):  # a tokenizer that was saved without its model
        return False
    return has_segments(config)


def has_segments(config: Any) -> bool:
    return bool(getattr(config, "type_vocab_size", 0) > 1)


def no_segments(format: Format) -> InputError:
    cause = f"the format {format!r} needs segments (token_type_ids), which this encoder lacks"
    return InputError(
        f"{cause}; {'aabert3' if format == 'bert1' else 'aabert1'!r} is it without them"
    )


def check_choice(name: str, value: object, literal: Any) -> None:
    if value not in (choices := get_args(literal)):
        raise InputError(f"the {name} is {quote(value)}, expected one of {', '.join(choices)}")


def _first_known(*ids: int | None) -> int | None:
    return next((id for id in ids if id is not None), None)
