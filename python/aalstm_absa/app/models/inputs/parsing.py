"""Dependency parses: a file's own, or spaCy's of new text."""

from functools import cache, lru_cache
from typing import Any

from ....errors import InputError, quote
from ...data.example import Example, Parse
from ..settings import DEFAULT_PARSER, PARSES_IN_FILE


def parse_of(example: Example, parser: str | None) -> Parse:
    if parser != PARSES_IN_FILE:
        return parse(example.text, parser or DEFAULT_PARSER)
    if example.parse is None:  # another parser's trees are not those that the model learned
        raise InputError(
            "this model uses the parses in R-GAT's JSON files, and this input has none; "
            f"for new text, train with --parser {DEFAULT_PARSER}"
        )
    return example.parse


@cache
def _pipeline(name: str) -> Any:
    advice = f"python -m spacy download {name}"
    try:
        import spacy
    except ImportError:
        needed = f'pip install ".[spacy]" and {advice}'
        raise InputError(f"parsing text needs spaCy: {needed}") from None
    # Only an installed pipeline: spacy.load would import any package that a model folder named.
    if name not in spacy.util.get_installed_models():
        conda = f"conda install -c conda-forge spacy-model-{name}"
        raise InputError(f"spaCy's pipeline {quote(name)} is not installed: {advice}, or {conda}")
    pipeline = spacy.load(name, exclude=["ner", "lemmatizer"])
    if not pipeline.has_pipe("parser"):
        raise InputError(f"spaCy's pipeline {quote(name)} has no parser")
    return pipeline


@lru_cache(maxsize=16)  # a sentence's aspects come together
def parse(text: str, parser: str) -> Parse:
    document = _pipeline(parser)(text)
    return Parse(
        tuple((word.idx, word.idx + len(word)) for word in document),
        tuple(-1 if word.head.i == word.i else word.head.i for word in document),
        tuple(word.dep_ for word in document),
    )
