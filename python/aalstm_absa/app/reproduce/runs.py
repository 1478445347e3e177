"""Trains what a table lacks. A run's scores are kept by its settings, so tables share runs."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...bert import DESCRIPTION_FILE
from ...errors import InputError
from ..data.fetch import fetch
from ..data.files import read
from ..data.reading import ReadOptions
from ..io import terminal
from ..io.storage import read_json, write_json
from ..models import keys
from ..models.settings import Protocol, Recipe, Transformer
from .tables import DATASETS, TABLES, TEST_FILES, Row

_LAPTOP_RELATIONAL_HEADS = 7  # R-GAT's authors use one more there


@dataclass(frozen=True)
class Plan:
    out: Path
    seeds: int | None
    changes: dict[str, Any]  # to the paper's protocol
    vectors: Path | None
    data: Path | None
    mirror: str | None
    device: str
    keep_models: bool

    def seeds_of(self, row: Row) -> range:
        return range(self.seeds or TABLES[row.table].seeds)

    def protocol(self, row: Row, seed: int = 0) -> Protocol:
        papers = replace(row.recipe.protocol, select=TABLES[row.table].select, seed=seed)
        return replace(papers, **self.changes)

    def recipe(self, row: Row, seed: int) -> Recipe:
        architecture = row.recipe.architecture
        if isinstance(architecture, Transformer):
            architecture = replace(architecture, encoder=row.encoder)
            if row.dataset == "laptops-parsed" and architecture.traits.parse == "relations":
                architecture = replace(architecture, relational_heads=_LAPTOP_RELATIONAL_HEADS)
        return Recipe(architecture, self.protocol(row, seed))

    def folder(self, row: Row, seed: int) -> Path:
        vectors = None
        if not row.encoder:
            if not self.vectors:
                raise InputError("the LSTM rows need --vectors: the paper's are GloVe's 300-d")
            vectors = self.vectors.name, self.vectors.stat().st_size
        settings = keys.digest(self.recipe(row, 0), vectors).hexdigest()[:8]
        return self.out / "runs" / f"{row.model}_{row.dataset}_{settings}" / f"seed-{seed}"

    def scores_file(self, row: Row, seed: int) -> Path:
        return self.folder(row, seed) / f"{row.tested_on}.json"


def results(row: Row, plan: Plan) -> dict[int, dict[str, Any]]:
    """The test scores of those seeds that have finished, each with its record of `training`."""
    paths = {seed: plan.scores_file(row, seed) for seed in plan.seeds_of(row)}
    records = {s: read_json(path, dict[str, Any]) for s, path in paths.items() if path.exists()}
    return {seed: record["test"] | {"training": record} for seed, record in records.items()}


def run_missing(rows: list[Row], plan: Plan) -> None:
    """A seed of every row before the next, so that a run cut short still fills the table."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("reproduce is one process; to use more, give each its own --model")
    for seed in plan.seeds_of(rows[0]):
        by_run: dict[Path, list[Row]] = {}
        for row in rows:
            if not plan.scores_file(row, seed).exists():
                by_run.setdefault(plan.folder(row, seed), []).append(row)
        for sharing in by_run.values():
            _run(sharing, seed, plan)


def _run(rows: list[Row], seed: int, plan: Plan) -> None:
    """Trains the one model that these rows score."""
    from ..evaluation import evaluate
    from ..models.folder import load
    from ..models.predictor import usable
    from ..training.job import Job
    from ..training.run import train

    def path(file: str) -> Path:
        return fetch(file, plan.data, plan.mirror)

    first, files = rows[0], DATASETS[rows[0].dataset]
    out, recipe = plan.folder(first, seed) / "model", plan.recipe(first, seed)
    reading = ReadOptions(files.task)
    as_authors = replace(reading, row_wise=files.task == "opinion")
    tests = [
        usable(read(path(TEST_FILES[row.tested_on]), as_authors), recipe.architecture)
        for row in rows
    ]
    terminal.say(f"== {first.model} on {first.dataset}, seed {seed}")
    was_kept = (out / DESCRIPTION_FILE).exists()  # by a table that shares this run
    if not was_kept:
        job = Job(
            model=first.model,
            recipe=recipe,
            out=out,
            train=path(files.train),
            dev=path(files.dev) if files.dev else None,
            test=path(files.test),
            reading=reading,
            vectors=None if first.encoder else plan.vectors,
            device=plan.device,
        )
        train(job)
    model = load(out, plan.device)
    parameters = sum(each.numel() for each in model.network.parameters() if each.requires_grad)
    record = model.description.training | {"parameters": parameters}
    for row, data in zip(rows, tests, strict=True):
        scores = record["test"] if row.tested_on == row.dataset else evaluate(model, data)
        write_json(plan.scores_file(row, seed), {**record, "test": scores})
    if not (plan.keep_models or was_kept):
        shutil.rmtree(out)
