"""Autocast, batch_first and packing give the same results, and cost the native backends no copy."""

import dataclasses
import itertools

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

from aalstm_cuda import AALSTM, _lengths

from .. import emulator
from ..helpers.grids import every_pair
from ..helpers.problems import EXTRAS, FORMS, TOLERANCE, Problem, assert_same, on_target
from ..helpers.targets import Target, set_precision

RAGGED = Problem(4, 4, 5, 9, (2, 3, 1, 4), bidirectional=True)
CUDA = Target("emulated", "cuda")
forms = pytest.mark.parametrize("form", FORMS)


@pytest.fixture
def emulated(monkeypatch):
    set_precision("tf32")
    return emulator.install(monkeypatch)


@pytest.fixture
def tensors_are_on_the_device(monkeypatch):
    monkeypatch.setattr(_lengths, "_is_readable", lambda *_: False)


@forms
@pytest.mark.parametrize(
    "options",
    [{}, {"layers": 3}, EXTRAS, {**EXTRAS, "index": None, "layers": 2}],
    ids=["plain", "stacked", "indexed", "regularised"],
)
@pytest.mark.also_simulated("gpu-cuda-per_step", "gpu-triton-whole")
def test_each_form_agrees_with_the_reference(kernel, form, options):
    if kernel.backend == "triton" and kernel.simulated and options:
        pytest.skip("the call is padded for it as it is for the reference")
    dataclasses.replace(RAGGED, form=form, **options).check(kernel, kernel.dtype)


@every_pair(
    form__is_small=list(itertools.product(FORMS, (True, False))),
    algorithm=emulator.ALGORITHMS,
    options=[{}, EXTRAS, {"strided": True}],
)
@pytest.mark.slow
def test_autocast_in_each_form_and_plan(monkeypatch, options, is_small, algorithm, form):
    emulator.install(monkeypatch, algorithm, is_small=is_small, uploads=not is_small)
    dataclasses.replace(RAGGED, form=form, autocast=True, **options).check(CUDA, torch.float16)


@pytest.mark.parametrize("is_small", [True, False], ids=["small", "large"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=["fp64", "bf16"])
@pytest.mark.slow
def test_each_input_alone_may_be_float32_or_wanted(monkeypatch, dtype, is_small):
    emulator.install(monkeypatch, is_small=is_small)
    problem = dataclasses.replace(RAGGED, hidden=67, width=8, form="batch_first")
    reference, tensors = problem.make(dtype)
    expected = problem.solve(reference, tensors)
    upstream = [tensors[name].to(dtype) for name in ("dy", "dh_n", "dc_n")]
    for name in (each.removeprefix("grad ") for each in expected if each.startswith("grad")):
        layer = on_target(reference, CUDA, dtype).requires_grad_(False)
        given = {n: tensors[n].to(dtype, copy=True) for n in ("x", "aspect", "h0", "c0")}
        leaf = given[name] if name in given else getattr(layer, name)
        leaf.data = leaf.data.to(torch.promote_types(dtype, torch.float32))
        leaf.requires_grad_()
        with torch.autocast("cpu", torch.bfloat16):
            outputs = problem.call(layer, given["x"], (given["h0"], given["c0"]), given["aspect"])
        (found,) = torch.autograd.grad(outputs, leaf, upstream)
        assert_same(found, expected[f"grad {name}"], TOLERANCE[dtype])


@pytest.mark.parametrize("form", ["steps_first", "packed"])
@pytest.mark.parametrize("batch", [316, 317, 319, 320, 2100])
@pytest.mark.slow
def test_more_lengths_than_a_launch_can_carry(emulated, batch, form):
    lengths = tuple(1 + b * b % 5 % 3 for b in range(batch))
    Problem(3, batch, 2, 3, lengths, form=form).check(CUDA, torch.float32, TOLERANCE[torch.float16])


@forms
@pytest.mark.parametrize("how", ["create_graph", "mode", "batched"])
@pytest.mark.slow
def test_a_backward_pass_that_is_watched_or_transformed(emulated, form, how):
    problem = dataclasses.replace(RAGGED, form=form, layers=3, cells=True)
    layer, tensors = problem.make(torch.float16)
    layer = on_target(layer, CUDA, torch.float32)
    x, aspect = (tensors[name].float().requires_grad_() for name in ("x", "aspect"))
    with torch.autocast("cpu", torch.float16):
        outputs = problem.call(layer, x, None, aspect)
    loss = sum(each.float().sin().sum() for each in outputs)
    leaves = [x, aspect, *layer.parameters()]
    expected = torch.autograd.grad(loss, leaves, retain_graph=True)
    if how == "mode":
        with FlopCounterMode(display=False):
            found = torch.autograd.grad(loss, leaves)
    elif how == "batched":
        stacked = torch.autograd.grad(loss, leaves, torch.ones(2), is_grads_batched=True)
        found = [each[1] for each in stacked]
    else:
        found = torch.autograd.grad(loss, leaves, create_graph=True)
        assert all(each.requires_grad for each in found)
    assert {each.dtype for each in found} == {torch.float32}
    assert_same(found, expected, TOLERANCE[torch.float16])


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize("lengths", ["list", "tensor", "packed"])
@pytest.mark.parametrize("batch_first", [False, True], ids=["steps_first", "batch_first"])
@pytest.mark.parametrize("algorithm", ["registers", "persistent"])
@pytest.mark.parametrize("steps", [1, 79])
@pytest.mark.slow
def test_the_launches_of_a_training_step(
    monkeypatch, tensors_are_on_the_device, steps, algorithm, batch_first, lengths, autocast
):
    """At the paper's shape, up to the longest restaurant review."""
    emulator.install(monkeypatch, algorithm)
    emulator.configure(emulator.CARDS["H100"], stubbed=True)
    set_precision("tf32")
    torch.use_deterministic_algorithms(False)  # which fills what is allocated
    layer = AALSTM(300, 300, batch_first=batch_first, backend="cuda")
    x = torch.zeros((16, steps, 300) if batch_first else (steps, 16, 300))
    values, aspect = (
        [1 + b * 7 % steps for b in range(16)],
        torch.zeros(16, 300, requires_grad=True),
    )
    given, options = x, {"lengths": values if lengths == "list" else torch.tensor(values)}
    if lengths == "packed":
        given, options = pack_padded_sequence(x, values, batch_first, enforce_sorted=False), {}
        x = given.data
    upstream = torch.zeros_like(x.requires_grad_(), dtype=torch.float16 if autocast else None)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        with torch.autocast("cpu", torch.float16, autocast):
            y, _ = layer(given, aspect=aspect, **options)
        (y.data if lengths == "packed" else y).backward(upstream)
    log = emulator.log()
    assert (log.cooperative, log.products, log.stream) == (2, 3, emulator.STREAM)
    assert log.plain == (4 if lengths == "packed" else 3)
    operations = {event.name for event in profiler.events() if event.name.startswith("aten::")}
    moves_no_data = {"aten::to", "aten::detach", "aten::resolve_conj", "aten::resolve_neg"}
    assert (
        {name for name in operations if "empty" not in name}
        <= moves_no_data
        < operations | moves_no_data
    )
    assert all(leaf.grad is not None for leaf in (x, aspect, *layer.parameters()))


@pytest.mark.slow
def test_lengths_on_the_device_are_copied_and_checked(emulated, tensors_are_on_the_device):
    layer, x = AALSTM(4, 6, 2, backend="cuda"), torch.randn(4, 300, 4, requires_grad=True)
    lengths = torch.arange(300) % 5
    y, _ = layer(x, aspect=None, lengths=lengths)
    assert_same(y, layer(x, aspect=None, lengths=lengths.tolist())[0], tolerance=0)
    expected = torch.autograd.grad(y.sum(), x, retain_graph=True)
    for bad in (5, -1):
        lengths[-1] = bad
        with pytest.raises(RuntimeError, match="lengths must lie between 0 and"), torch.no_grad():
            layer(x, aspect=None, lengths=lengths)
    assert_same(torch.autograd.grad(y.sum(), x), expected, tolerance=0)


@pytest.mark.slow
def test_a_list_of_lengths_may_be_refilled_before_backward(emulated):
    layer, x, lengths = AALSTM(4, 6, backend="cuda"), torch.randn(5, 2, 4).requires_grad_(), [2, 5]
    y, _ = layer(x, aspect=None, lengths=lengths)
    expected = torch.autograd.grad(y.sum(), x, retain_graph=True)
    lengths[:] = 5, 1
    assert_same(torch.autograd.grad(y.sum(), x), expected, tolerance=0)


@pytest.mark.slow
def test_a_packing_that_is_edited_or_malformed_is_refused(emulated):
    layer, x = AALSTM(4, 6, backend="cuda"), torch.randn(3, 2, 4, requires_grad=True)
    packed = pack_padded_sequence(x, [1, 3], enforce_sorted=False)
    y, _ = layer(packed, aspect=None)
    packed.unsorted_indices.copy_(torch.tensor([0, 1]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.data.sum().backward()
    with pytest.raises(ValueError, match=r"batch_sizes\[1\] is -1, expected 0 to 3"):
        layer(PackedSequence(torch.zeros(2, 4), torch.tensor([3, -1])), aspect=None)
    with pytest.raises(ValueError, match="ranks has element count 1, expected 2"):
        layer(packed._replace(unsorted_indices=torch.tensor([0])), aspect=None)
