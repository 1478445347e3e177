"""Which algorithm and layout a call gets, against what an H100 measured."""

import itertools

import pytest

from bench import h100

from .. import emulator
from ..emulator import ALGORITHMS, CARDS, LAYOUT_COUNT
from ..helpers import native

pytestmark = pytest.mark.slow

MEASURED = [name for name in ALGORITHMS if name != "cluster"]


@pytest.fixture(autouse=True)
def _an_h100():
    native.skip_unless_linux_x86()
    emulator.configure(CARDS["H100"])


def test_every_folder_is_in_the_one_list():
    assert sorted(emulator._load()[0].algorithms) == ALGORITHMS


def test_the_default_is_within_a_tenth_of_the_best_that_was_measured():
    """Without clusters, so that every shape has a timing to be held to."""
    slower = {}
    for row in h100.rows("plans.csv"):
        sizes = [int(row[name]) for name in ("batch", "hidden", "directions", "aspect")]
        chosen = emulator.plan(*sizes, row["precision"], False, MEASURED).algorithm
        times = {name: float(row[name]) for name in MEASURED if row[name]}
        slower[(*sizes, row["precision"])] = times[chosen] / min(times.values())
    assert len(slower) >= 112
    assert {shape: ratio for shape, ratio in slower.items() if ratio > 1.1} == {}


@pytest.mark.parametrize(
    ("hidden", "batch", "aspect", "expected"),
    [
        *((256, batch, False, "cluster") for batch in (16, 64, 256)),
        (512, 48, False, "cluster"),
        (300, 16, True, "registers"),  # where the prototype predicts little
        (300, 48, True, "cluster"),
        (513, 48, False, "wide"),
    ],
)
def test_clusters_are_the_default_where_the_prototype_won_clearly(hidden, batch, aspect, expected):
    assert emulator.plan(batch, hidden, 1, aspect, "fp16", False).algorithm == expected


def test_every_layout_is_the_default_somewhere():
    chosen = set()
    for card in CARDS.values():
        emulator.configure(card)
        precisions = ["fp16", "tf32" if card.architecture >= 80 else "fp32"]
        for batch, hidden, aspect, precision in itertools.product(
            (1, 16, 48, 256, 2048), range(32, 1600, 32), (False, True), precisions
        ):
            plan = emulator.plan(batch, hidden, 1, aspect, precision, False)
            chosen.add((plan.algorithm, plan.layout))
    assert chosen == {
        *itertools.product(["one_block"], (32, 64, 96, 128)),
        *itertools.product(["cluster"], range(6)),
        *itertools.product(["registers", "wide"], range(LAYOUT_COUNT)),
        *itertools.product(["per_step"], range(2)),
        ("persistent", 0),
    }


def algorithms(card, batch, hidden, precision):
    emulator.configure(card)
    plans = [emulator.plan(batch, hidden, 1, True, precision, backward) for backward in (0, 1)]
    return {(plan.algorithm, plan.turns) for plan in plans}


@pytest.mark.parametrize("multiprocessors", [40, 58, 80, 132])
@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_the_papers_shape_stays_in_registers_on_small_cards(multiprocessors, precision):
    card = CARDS["RTX3090"]._replace(multiprocessors=multiprocessors)
    assert algorithms(card, 16, 300, precision) == {("registers", 1)}


def test_other_plans_are_as_the_docs_say():
    h100 = CARDS["H100"]
    assert (
        algorithms(h100, 16, 1024, "fp16")
        == algorithms(h100, 16, 512, "tf32")
        == {("registers", 1)}
    )
    assert algorithms(h100, 16, 300, "fp32") == {("persistent", 1)}
    assert algorithms(CARDS["T4"], 16, 300, "fp16") == {("registers", 1)}
    assert (
        algorithms(h100, 256, 1024, "fp16")
        == algorithms(h100, 20, 1500, "fp16")
        == {("per_step", 0)}
    )
