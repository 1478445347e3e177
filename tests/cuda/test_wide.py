"""The wide kernels, the plans that choose them, and what a large batch costs, in the emulator."""

import dataclasses
import random

import pytest
import torch

from aalstm_cuda import AALSTM, _lengths
from aalstm_cuda.backends import cuda
from bench.cases import DTYPES, RESTAURANT_LENGTHS

from .. import emulator
from ..emulator import CARDS
from ..helpers.problems import EXTRAS, Problem, assert_same, on_target
from ..helpers.targets import TENSOR_CORES, layouts_of, set_precision
from .test_emulated import CUDA, H100, check, ragged

pytestmark = pytest.mark.slow

LAYOUTS = [("fp16", 0), ("fp16", 1), ("bf16", 0), ("bf16", 1), ("tf32", 2)]
layouts = pytest.mark.parametrize(("precision", "layout"), LAYOUTS)


@layouts
@pytest.mark.parametrize(
    "options", [{}, {"aspect": False}, EXTRAS], ids=["aspect", "plain", "extras"]
)
def test_every_layout_with_several_groups_in_flight(monkeypatch, precision, layout, options):
    """In turns. Groups end at different steps, and the last has none at all."""
    emulator.install(monkeypatch, "wide", layout=layout, most_teams=1, most_slots=3)
    set_precision(precision)
    assert layout in layouts_of("wide", DTYPES[precision])
    lengths = tuple((6, 0, 6, 3, 0, 5, 0, 1)[b % 8] for b in range(50))
    problem = Problem(6, 50, 5, 35, lengths, bidirectional=True, **options)
    if problem.index:
        problem = dataclasses.replace(problem, index=tuple(b * 7 % 45 for b in range(52)))
    check(problem, H100, precision, emulator.ORDERS if not options else ["shuffled"])


@pytest.mark.parametrize(("precision", "layout"), LAYOUTS[:2] + LAYOUTS[-1:])
def test_every_layout_filled_to_its_last_chunk(monkeypatch, precision, layout):
    emulator.install(monkeypatch, "wide", layout=layout, most_teams=1)
    unit_tiles, _, warps, chunks, _ = cuda._cuda.wide_layouts[layout]
    most = warps // unit_tiles * chunks * 64 // DTYPES[precision].itemsize
    check(Problem(2, 17, 3, most - 1), H100, precision, ["shuffled"])
    with pytest.raises(
        RuntimeError, match=f"cannot run a batch of 2 with a hidden size of {most + 1}"
    ):
        check(Problem(2, 2, 3, most + 1), H100, precision)


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
def test_a_batch_of_more_than_one_window_of_ranks(monkeypatch, on_device):
    emulator.install(monkeypatch, "wide")
    monkeypatch.setattr(_lengths, "_is_readable", lambda *_: not on_device)
    problem = ragged(2, 1061, 2, 3)
    check(
        dataclasses.replace(problem, lengths=torch.tensor(problem.lengths)),
        H100,
        "fp16",
        ["shuffled"],
    )


@pytest.mark.parametrize("algorithm", ["registers", "wide"])
def test_float16_on_sm_75(monkeypatch, algorithm):
    emulator.install(monkeypatch)
    for layout in layouts_of(algorithm, torch.float16)[: 1 if algorithm == "wide" else None]:
        emulator.install(monkeypatch, algorithm, layout=layout, most_teams=2)
        for options in ({}, {"zoneout": 0.3}):
            check(ragged(4, 20, 5, 35, **options), CARDS["T4"], "fp16", ["shuffled"])


def plan(card, batch, hidden, precision, ragged=True):
    emulator.native.skip_unless_linux_x86()
    emulator.configure(card)
    forward, backward = (
        emulator.plan(batch, hidden, 1, True, precision, each, ragged=ragged) for each in (0, 1)
    )
    assert forward._replace(shared_bytes=0) == backward._replace(shared_bytes=0)
    return forward


@pytest.mark.parametrize(
    ("batch", "hidden", "precision", "slots"),
    [
        (64, 300, "fp16", 1),
        (64, 300, "tf32", 1),
        (256, 300, "fp16", 3),
        (256, 300, "tf32", 3),
        (1024, 128, "fp16", 4),
    ],
)
def test_on_an_h100_a_large_batch_takes_one_turn(batch, hidden, precision, slots):
    found = plan(H100, batch, hidden, precision)
    assert (found.algorithm, found.turns, found.slots) == ("wide", 1, slots)


@pytest.mark.parametrize(("card", "turns"), [("T4", 3), ("L4", 2), ("RTX3090", 1), ("A100", 1)])
def test_smaller_cards_are_kept_busy(card, turns):
    assert plan(CARDS[card], 16, 300, "fp16").algorithm == "registers"
    for batch, expected in [(64, 1), (256, turns)]:
        found = plan(CARDS[card], batch, 300, "fp16")
        assert (found.algorithm, found.turns) == ("wide", expected)
        assert found.blocks >= 0.7 * CARDS[card].multiprocessors


def test_a_dense_batch_takes_no_more_teams_than_shorten_its_steps():
    dense, ragged = (plan(H100, 256, 300, "fp16", each) for each in (False, True))
    assert (dense.turns, dense.slots) == (ragged.turns, ragged.slots) == (1, 3)
    assert (dense.blocks, ragged.blocks) == (110, 130)


@pytest.mark.parametrize(("batch", "teams"), [(25, 3), (56, 3), (73, 4)])
def test_a_dense_batch_on_those_teams(monkeypatch, batch, teams):
    emulator.install(monkeypatch, "wide", layout=0, most_teams=teams, most_slots=2)
    check(Problem(3, batch, 2, 9, bidirectional=batch > 25), H100, "fp16", ["shuffled"])


def backward_log(lengths, hidden, inputs=8):
    layer = AALSTM(inputs, hidden, backend="cuda", dtype=torch.float16)
    x = torch.zeros(max(lengths), len(lengths), inputs, dtype=torch.float16, requires_grad=True)
    y, _ = layer(x, aspect=x.new_zeros(len(lengths), hidden), lengths=lengths)
    emulator.configure(H100)
    y.backward(torch.zeros_like(y))
    return emulator.log()


def test_backwards_exchange_at_the_papers_size(monkeypatch):
    emulator.install(monkeypatch)
    assert backward_log([1] * 256, 300).exchanged_bytes == 256 * 10 * 320 * 4  # 3.3 MB


def restaurant_batch():
    pool = [length for length, count in RESTAURANT_LENGTHS.items() for _ in range(count)]
    return random.Random(0).sample(pool, 256)


@pytest.mark.parametrize("layout", [0, 1])
def test_a_shuffled_batch_runs_few_steps_of_padding(monkeypatch, layout):
    """Each step of a group sends the same bytes: a term for each of its cells."""
    emulator.install(monkeypatch, "wide", layout=layout)
    lengths, units = restaurant_batch(), 8 * cuda._cuda.wide_layouts[layout][0]
    steps_run = backward_log(lengths, units).exchanged_bytes / (units * 4)
    assert 1 <= steps_run / sum(lengths) <= 1.3 < 256 * max(lengths) / sum(lengths)


def test_the_products_of_a_shuffled_batch_skip_its_padding(monkeypatch):
    emulator.install(monkeypatch)
    emulator.configure(H100, stubbed=True)
    lengths, layer = restaurant_batch(), AALSTM(304, 304, backend="cuda", dtype=torch.float16)
    x = torch.zeros(max(lengths), 256, 304, dtype=torch.float16, requires_grad=True)
    y, _ = layer(x, aspect=x[0], lengths=lengths)
    y.backward(y.detach())
    assert emulator.log().multiply_adds == 304**2 * (19 * sum(lengths) + 9 * 256)


@pytest.mark.parametrize("precision", TENSOR_CORES[1:])
@pytest.mark.parametrize("bias", [6, 9, 20])
@pytest.mark.parametrize("gates", ["forget", "all"])
def test_a_long_memory_keeps_its_gradients_in_16_bits(monkeypatch, precision, bias, gates):
    """Gates near 1, which the reserve holds in 16 bits, over 400 steps with a loss at the end."""
    emulator.install(monkeypatch, "per_step")
    problem, dtype = Problem(400, 4, 4, 16), DTYPES[precision]
    set_precision(precision)
    layer, tensors = problem.make(dtype)
    i, f, _, o = layer.bias_ih_l0.detach().chunk(4)
    i.fill_(-4), f.fill_(bias)  # or c would grow until tanh hid it
    if gates == "all":
        o.fill_(5), layer.bias_a_l0.detach().fill_(5)
    tensors["dy"][:-1] = 0
    found = problem.solve(on_target(layer, CUDA, dtype), tensors)
    assert_same(found, problem.solve(layer, tensors), CUDA.tolerance(dtype))
