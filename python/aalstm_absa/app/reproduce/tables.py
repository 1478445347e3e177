"""The papers' figures, which are in papers.csv, and the data that each was measured on."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError, quote
from ..data.example import Task
from ..models.recipes import recipe_named
from ..models.settings import Recipe, Selection


@dataclass(frozen=True)
class Table:
    title: str
    seeds: int = 10
    select: Selection = "test"


TABLES = {
    "table2-lstm": Table("Xing and Tsang, Table 2: LSTM models"),
    "table2-bert": Table("Xing and Tsang, Table 2: single BERT models"),
    "table2-rgat": Table("Xing and Tsang, Table 2: R-GAT"),
    "table3": Table("Xing and Tsang, Table 3: aspect concatenation"),
    "table5": Table("Xing and Tsang, Table 5: across domains"),
    "ma-table3": Table("Ma et al., Table 3: standard and robustness sets", 5, "dev"),
    "ma-table5": Table("Ma et al., Table 5: pooling", 5, "dev"),
    "ma-table4": Table("Ma et al., Table 4: opinion extraction", 5, "dev"),
    "ma-table6": Table("Ma et al., Table 6: opinions without the aspect vector", 5, "dev"),
    "mams": Table("MAMS (Jiang et al., 2019): the layer against concatenation", 5, "dev"),
}


@dataclass(frozen=True)
class Files:
    """Names in the data folder."""

    train: str
    test: str
    dev: str | None = None
    task: Task = "term"


def _ma(domain: str) -> Files:
    folder = f"ascm4absa/Sem14-{domain}-SC"
    return Files(f"{folder}/train.json", f"{folder}/test.json", f"{folder}/dev.json")


def _mams(folder: str, task: Task) -> Files:
    train, test, dev = (f"mams/{folder}/{part}.xml" for part in ("train", "test", "val"))
    return Files(train, test, dev, task)


_RESTAURANT_TEST = "semeval14/Restaurants_Test_Gold.xml"

# Table 1's counts are those of the first release for terms, and of the second for categories.
DATASETS = {
    "restaurants": Files("semeval14/Restaurants_Train.xml", _RESTAURANT_TEST),
    "laptops": Files("semeval14/Laptops_Train.xml", "semeval14/Laptops_Test_Gold.xml"),
    "restaurant-categories": Files(
        "semeval14/Restaurants_Train_v2.xml", _RESTAURANT_TEST, task="category"
    ),
    "restaurants-parsed": Files(
        "rgat/Restaurants_Train_v2_biaffine_depparsed_with_energy.json",
        "rgat/Restaurants_Test_Gold_biaffine_depparsed_with_energy.json",
    ),
    "laptops-parsed": Files(
        "rgat/Laptop_Train_v2_biaffine_depparsed.json",
        "rgat/Laptops_Test_Gold_biaffine_depparsed.json",
    ),
    "restaurants-ma": _ma("Rest"),
    "laptops-ma": _ma("Laptop"),
    "mams-terms": _mams("ATSA", "term"),
    "mams-categories": _mams("ACSA", "category"),
    "restaurants-towe": Files("towe/14res/train.tsv", "towe/14res/test.tsv", task="opinion"),
    "laptops-towe": Files("towe/14lap/train.tsv", "towe/14lap/test.tsv", task="opinion"),
}
TEST_FILES = {name: files.test for name, files in DATASETS.items()} | {
    "restaurants-arts": "arts/rest_test_enriched.json",
    "laptops-arts": "arts/laptop_test_enriched.json",
    "restaurants-arts-oe": "ascm4absa/ARTS-OE-REST/test.tsv",
    "laptops-arts-oe": "ascm4absa/ARTS-OE-LAP/test.tsv",
}


@dataclass(frozen=True)
class Row:
    table: str
    model: str
    encoder: str  # empty for the LSTM models
    dataset: str
    tested_on: str
    paper: dict[str, float]  # accuracy and macro_f1, as far as they are known, or a tagger's f1

    @property
    def metrics(self) -> list[str]:
        return ["f1"] if DATASETS[self.dataset].task == "opinion" else ["accuracy", "macro_f1"]

    @property
    def recipe(self) -> Recipe:
        return recipe_named(self.model, DATASETS[self.dataset].task)


def all_rows() -> list[Row]:
    with Path(__file__).with_name("papers.csv").open(encoding="utf-8") as file:
        return [_row(cells) for cells in csv.DictReader(file)]


def _row(cells: dict[str, str]) -> Row:
    paper = {name: float(cells[name]) for name in ("accuracy", "macro_f1", "f1") if cells[name]}
    tested_on = cells["tested_on"] or cells["dataset"]
    return Row(cells["table"], cells["model"], cells["encoder"], cells["dataset"], tested_on, paper)


def rows_of(
    table: str, models: Sequence[str] | None, datasets: Sequence[str] | None, encoder: str | None
) -> list[Row]:
    if table not in TABLES:
        raise InputError(f"no table is named {quote(table)}; there are {', '.join(TABLES)}")
    rows = [row for row in all_rows() if row.table == table]
    for field, wanted in (
        ("model", models),
        ("dataset", datasets),
        ("encoder", encoder and [encoder]),
    ):
        present = list(dict.fromkeys(getattr(row, field) for row in rows))
        for name in wanted or []:
            if name not in present:
                listed = ", ".join(present) or "none"
                raise InputError(
                    f"these rows of {table} have no {field} {quote(name)}, but {listed}"
                )
        rows = [row for row in rows if not wanted or getattr(row, field) in wanted]
    return rows
