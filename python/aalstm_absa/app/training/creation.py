"""The model that a run starts from: a new one, or a trained one with room for new data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from aalstm_cuda import AALSTM, LSTM

from ...errors import InputError, quote_all
from ...text.labels import label_name
from ...text.mentions import folded
from ..data.files import Dataset
from ..data.labels import MOST_LABELS
from ..data.opinions import TAGS
from ..models import folder
from ..models.description import FORMAT_VERSION, Description
from ..models.model import Model
from ..models.networks.building import Corpus, builder, inherit
from ..models.settings import DEFAULT_PARSER, PARSES_IN_FILE
from .datasets import Sets
from .job import Job


def new_model(job: Job, whole: Dataset, sets: Sets, say: Callable[[str], None]) -> Model[Any]:
    """`whole` is the training file, of which the dev set may be a part."""
    architecture, task, base = job.recipe.architecture, job.reading.task, job.base
    if architecture.traits.parse and not architecture.parser:
        is_parsed = all(example.parse for example in sets["train"].examples)
        architecture = replace(architecture, parser=PARSES_IN_FILE if is_parsed else DEFAULT_PARSER)
    if job.finder and architecture.parser == PARSES_IN_FILE:
        raise InputError(f"--find-aspects is for new text, so it needs --parser {DEFAULT_PARSER}")
    labels, keeps_output = _labels(job, whole)
    corpus = Corpus(
        train=sets["train"].examples,
        everything=[example for part in sets.values() for example in part.examples],
        task=task,
        categories=[each.aspect for each in whole.examples if task == "category" and each.aspect],
        vectors=None if job.vectors is None else Path(job.vectors).expanduser(),
        extra_words=job.extra_words,
        base=base,
        say=say,
    )
    torch.manual_seed(job.recipe.protocol.seed)
    architecture, inputs, network = builder(architecture).create(architecture, labels, corpus)
    if base:
        inherit(network, base.network, keeps_output)
    for module in network.modules():
        if isinstance(module, AALSTM | LSTM):
            module.backend = job.backend
    description = Description(FORMAT_VERSION, job.model, task, labels, architecture)
    return folder.assemble(description, inputs, network)


def _labels(job: Job, data: Dataset) -> tuple[list[str], bool]:
    """And whether they go on from those of the base, whose output layer is then still of use."""
    kind, old = job.recipe.architecture.traits.kind, job.base.labels if job.base else []
    if kind in ("tagger", "term-finder"):
        if not any(example.opinions for example in data.examples):
            what = "has an opinion" if kind == "tagger" else "is"
            raise InputError(f"{data.name}: no aspect {what} in its text")
        return TAGS, True
    is_finder = kind == "category-finder"
    names = (e.categories if is_finder else [e.label or ""] for e in data.examples)
    key = folded if is_finder else label_name
    found = {key(name): name for each in names for name in each}
    new = sorted(name for each, name in found.items() if each not in set(map(key, old)))
    goes_on = is_finder or len(new) < len(found)
    labels = old + new if goes_on else new
    if not 2 - is_finder <= len(labels) <= MOST_LABELS:
        what = "categories" if is_finder else "labels"
        cause = f"has {len(labels):,} different {what} ({quote_all(labels, 4)})"
        raise InputError(f"{data.name}: {cause}, expected 2 to {MOST_LABELS:,}")
    return labels, goes_on
