"""What describes a model and its training, and the names of the papers' models. No torch here."""

from dataclasses import dataclass, replace
from typing import Literal

from .data.example import Task
from .errors import InputError, quote

Format = Literal["bert0", "bert1", "aabert1", "aabert2", "aabert3", "companion", "prompt", "marker"]
Pooling = Literal["cls", "pool", "sep", "aspect"]
Head = Literal["linear", "mlp"]
Selection = Literal["dev", "test"]
Schedule = Literal["constant", "linear"]
Precision = Literal["fp32", "bf16", "fp16"]
Backend = Literal["auto", "cuda", "triton", "cpu", "reference"]

DEFAULT_ENCODER = "google-bert/bert-base-uncased"
DEFAULT_PARSER = "en_core_web_sm"
EXTRA_WORDS = 100_000  # pretrained words kept beside those of the data
PARSES_IN_FILE = "file"  # in place of a parser's name


@dataclass(frozen=True)
class Recurrent:
    family: Literal["lstm", "atae", "ian", "ram", "tagger"]
    aspect_aware: bool
    concatenate_aspect: bool = False  # to every word's embedding
    embedding_size: int = 300
    hidden_size: int = 300
    dropout: float = 0.5


@dataclass(frozen=True)
class Transformer:
    family: Literal["transformer", "rgat", "tagger"]
    format: Format
    pooling: Pooling | None  # a tagger may have none
    head: Head = "linear"
    encoder: str = DEFAULT_ENCODER
    max_length: int = 128
    dropout: float = 0.3
    relational_heads: int = 6
    parser: str | None = None  # R-GAT's; None until the training data has decided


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


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    protocol: Protocol


_LSTM = Protocol(learning_rate=1e-3, weight_decay=1e-5)
_BERT = Protocol(1e-5, 0.01, decoupled_decay=True, max_gradient_norm=1.0, bucketed=True)
_MA = replace(
    _BERT,
    weight_decay=0,
    schedule="linear",
    batch_size=64,
    epochs=100,
    patience=5,
    criterion="macro_f1",
)
_MA_ENDINGS: dict[Format, str] = {
    "bert0": "",
    "companion": "-companion",
    "prompt": "-prompt",
    "marker": "-marker",
}


def _classifiers() -> dict[str, Recipe]:
    recipes = {}
    for plain, aware, architecture in (
        ("lstm", "aalstm", Recurrent("lstm", False)),
        ("atae", "atae-aa", Recurrent("atae", False, concatenate_aspect=True)),
        ("atae-no-concat", "atae-aa-no-concat", Recurrent("atae", False)),
        ("ian", "ian-aa", Recurrent("ian", False)),
        ("ram", "ram-aa", Recurrent("ram", False)),
    ):
        recipes[plain] = Recipe(architecture, _LSTM)
        recipes[aware] = Recipe(replace(architecture, aspect_aware=True), _LSTM)

    formats: tuple[Format, ...] = ("bert0", "bert1", "aabert1", "aabert2", "aabert3")
    poolings: tuple[Pooling, ...] = ("cls", "pool", "sep")
    for format in formats:
        for pooling in poolings if format in ("bert1", "aabert3") else poolings[:2]:
            recipes[f"{format}-{pooling}"] = Recipe(
                Transformer("transformer", format, pooling), _BERT
            )
        recipes[f"rgat-{format}"] = Recipe(Transformer("rgat", format, "cls", "mlp"), _BERT)
        recipes[f"rgat2-{format}"] = Recipe(Transformer("rgat", format, "pool", "mlp"), _BERT)
    for format, ending in _MA_ENDINGS.items():
        pooled = Transformer("transformer", format, "aspect", "mlp")
        recipes[f"meanpool{ending}"] = Recipe(pooled, _MA)
        recipes[f"cls-mlp{ending}"] = Recipe(replace(pooled, pooling="cls"), _MA)
    return recipes


def _taggers() -> dict[str, Recipe]:
    lstm, ma = replace(_LSTM, criterion="f1"), replace(_MA, learning_rate=5e-5, criterion="f1")
    recipes = {
        "lstm": Recipe(Recurrent("tagger", aspect_aware=False), lstm),
        "aalstm": Recipe(Recurrent("tagger", aspect_aware=True), lstm),
    }
    for format, ending in _MA_ENDINGS.items():
        concatenating = Transformer("tagger", format, "aspect", "mlp")
        recipes[f"meanpool-concat{ending}"] = Recipe(concatenating, ma)
        recipes[f"mlp{ending}"] = Recipe(replace(concatenating, pooling=None), ma)
    return recipes


RECIPES = _classifiers()
TAGGER_RECIPES = _taggers()


def recipe_named(name: str, task: Task) -> Recipe:
    recipes = TAGGER_RECIPES if task == "opinion" else RECIPES
    if name.lower() in recipes:
        return recipes[name.lower()]
    if name.lower() in TAGGER_RECIPES:
        raise InputError(f"{name} finds opinions, so it needs --task opinion")
    raise InputError(
        f"no model is named {quote(name)} for --task {task}; there are {', '.join(recipes)}"
    )


def needs_span(architecture: Architecture) -> bool:
    """Whether the model uses the aspect's position, which a category does not have."""
    if architecture.family in ("ram", "rgat", "tagger"):
        return True
    return isinstance(architecture, Transformer) and marks_span(
        architecture.format, architecture.pooling
    )


def marks_span(format: Format, pooling: Pooling | None) -> bool:
    return format == "marker" or pooling == "aspect"
