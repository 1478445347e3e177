"""The papers' models by name, and a user's changes to them. No torch here."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any, TypeVar

from ...bert.formats import Format, Pooling, check_choice
from ...errors import InputError, quote
from ..data.example import Task
from .settings import Architecture, Protocol, Recipe, Recurrent, Transformer

Settings = TypeVar("Settings", Protocol, Recurrent, Transformer)

_DESIGN = {"hidden_size", "encoder", "format", "pooling", "head", "max_length", "dropout"}
_DESIGN |= {"parser", "relational_heads"}
_RANGES = {
    "hidden_size": (1, 16384),
    "max_length": (8, math.inf),
    "relational_heads": (1, 256),
    "dropout": (0, 0.99),
    "epochs": (1, math.inf),
    "batch_size": (1, math.inf),
    "seed": (0, 2**32 - 1),
    "learning_rate": (0, math.inf),
    "weight_decay": (0, math.inf),
}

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
        ("aoa", "aoa-aa", Recurrent("aoa", False)),
        ("asgcn", "asgcn-aa", Recurrent("asgcn", False, dropout=0.3)),
        ("ascnn", "ascnn-aa", Recurrent("ascnn", False, dropout=0.3)),
    ):
        recipes[plain] = Recipe(architecture, _LSTM)
        recipes[aware] = Recipe(replace(architecture, aspect_aware=True), _LSTM)
    recipes["lstm-concat"] = Recipe(Recurrent("lstm", False, concatenate_aspect=True), _LSTM)
    recipes["memnet"] = Recipe(
        Recurrent("memnet", False, dropout=0.3), replace(_LSTM, learning_rate=3e-4)
    )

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
    recipes["asgcn-bert"] = Recipe(Transformer("asgcn", "bert0", None), _MA)
    recipes["ascnn-bert"] = Recipe(Transformer("ascnn", "bert0", None), _MA)
    own = replace(_BERT, learning_rate=2e-5, epochs=10)
    smoothed = replace(own, label_smoothing=0.2)
    recipes["aen-bert"] = Recipe(Transformer("aen", "bert0", None, dropout=0.1), smoothed)
    recipes["lcf-bert"] = Recipe(Transformer("lcf", "bert1", None, dropout=0.1), own)
    return recipes


def _taggers() -> dict[str, Recipe]:
    lstm, ma = replace(_LSTM, criterion="f1"), replace(_MA, learning_rate=5e-5, criterion="f1")
    recipes = {
        "lstm": Recipe(Recurrent("tagger", aspect_aware=False), lstm),
        "aalstm": Recipe(Recurrent("tagger", aspect_aware=True), lstm),
        "iog": Recipe(Recurrent("iog", aspect_aware=False, hidden_size=200), lstm),
        "iog-aa": Recipe(Recurrent("iog", aspect_aware=True, hidden_size=200), lstm),
    }
    for format, ending in _MA_ENDINGS.items():
        concatenating = Transformer("tagger", format, "aspect", "mlp")
        recipes[f"meanpool-concat{ending}"] = Recipe(concatenating, ma)
        recipes[f"mlp{ending}"] = Recipe(replace(concatenating, pooling=None), ma)
    return recipes


RECIPES = _classifiers()
TAGGER_RECIPES = _taggers()


def recipe_named(name: str, task: Task) -> Recipe:
    check_choice("task", task, Task)
    recipes = TAGGER_RECIPES if task == "opinion" else RECIPES
    if name.lower() in recipes:
        return recipes[name.lower()]
    if name.lower() in TAGGER_RECIPES:
        raise InputError(f"{name} finds opinions, so it needs --task opinion")
    raise InputError(
        f"no model is named {quote(name)} for --task {task}; there are {', '.join(recipes)}"
    )


def recipe_of(name: str, task: Task, architecture: Architecture) -> Recipe:
    """A trained model's own. One from `save_pretrained` may have a name that no recipe has."""
    named = (TAGGER_RECIPES if task == "opinion" else RECIPES).get(name)
    return Recipe(architecture, named.protocol if named else _BERT)


def twins_of(model: str) -> list[str]:
    """The plain models that an aspect-aware one is compared with."""
    if "aabert" in model:  # the paper's headline sets AABERT2 (Pool) against the usual BERT1 (CLS)
        return [re.sub(r"aabert\d", "bert1", model), *["bert1-cls"] * (model == "aabert2-pool")]
    if model == "aalstm":
        return ["lstm", "lstm-concat"]
    plain = "lstm" if model == "lstm-concat" else model.replace("-aa", "")
    return [plain] if plain != model else []


def changed(recipe: Recipe, model: str, settings: Mapping[str, Any], is_built: bool) -> Recipe:
    """Of a network that is built already, only the dropout can change."""
    architecture, traits = recipe.architecture, recipe.architecture.traits
    design = {"dropout"} if is_built else _names(architecture) & _DESIGN
    if not traits.parse:
        design -= {"parser"}
    if traits.parse != "relations":
        design -= {"relational_heads"}
    if traits.encodes_aspect or traits.weighs_by_distance:  # which have heads of their own
        design -= {"pooling", "head"}
    if foreign := sorted(settings.keys() - design - _names(recipe.protocol)):
        where = "a model taken with --from" if is_built else f"the model {model}"
        raise InputError(f"--{foreign[0].replace('_', '-')} does not apply to {where}")
    for name, (least, most) in _RANGES.items():
        value = settings.get(name, least)
        if not (isinstance(value, int | float) and least <= value <= most and math.isfinite(value)):
            raise InputError(f"{name} is {quote(value)}, expected a number from {least} to {most}")
    return Recipe(_with(architecture, settings), _with(recipe.protocol, settings))  # type: ignore[type-var]


def finder_recipe(recipe: Recipe, task: Task, settings: Mapping[str, Any]) -> Recipe:
    """On the model's word vectors or encoder, and with the user's changes to its protocol."""
    own, is_category = recipe.architecture, task == "category"
    family = "category-finder" if is_category else "term-finder"
    architecture: Architecture
    if isinstance(own, Recurrent):
        architecture = replace(
            own, family=family, aspect_aware=is_category, concatenate_aspect=False, parser=None
        )
        protocol = _LSTM
    else:
        pooling: Pooling | None = "pool" if is_category else None
        architecture = Transformer(
            family, "bert0", pooling, "linear", own.encoder, own.max_length, 0.1
        )
        protocol = replace(_BERT, learning_rate=5e-5, schedule="linear", epochs=5)
    return Recipe(architecture, replace(_with(protocol, settings), criterion="f1"))


def _names(settings: Architecture | Protocol) -> set[str]:
    return {field.name for field in fields(settings)}


def _with(old: Settings, settings: Mapping[str, Any]) -> Settings:
    from pydantic import TypeAdapter, ValidationError  # which would double the time to start

    changes = {name: settings[name] for name in _names(old) & settings.keys()}
    try:
        TypeAdapter(type(old)).validate_python(asdict(old) | changes)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]} is {quote(first['input'])}: {first['msg']}") from None
    return replace(old, **changes)
