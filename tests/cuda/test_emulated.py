"""The CUDA kernels under the emulator, for several cards' plans and in every scheduling order."""

import ctypes
import dataclasses
import itertools

import pytest
import torch

from aalstm_cuda import AALSTM, backends
from aalstm_cuda.backends import cuda, gpu
from bench.cases import DTYPES

from .. import emulator
from ..emulator import CARDS, ORDERS, PRECISIONS
from ..helpers.grids import every_pair
from ..helpers.problems import EXTRAS, TOLERANCE, Problem, assert_same, on_target
from ..helpers.targets import TENSOR_CORES, Target, set_precision

pytestmark = pytest.mark.slow

CUDA = Target("emulated", "cuda")
H100 = CARDS["H100"]
IN_REGISTERS = [
    *itertools.product(["one_block", "registers", "wide"], TENSOR_CORES),
    *itertools.product(["cluster"], ["fp16", "bf16"]),
]
COOPERATIVE = ("wide", "registers", "persistent")


def ragged(steps, batch, width, hidden, **options):
    lengths = tuple(steps - b % (steps + 1) for b in range(batch))
    return Problem(steps, batch, width, hidden, lengths, **options)


# Six steps use each of the exchange's buffers with both tags, and one with its first tag again.
AWKWARD = ragged(6, 18, 5, 35, bidirectional=True)
PAPER = ragged(3, 16, 300, 300)


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    emulator.install(monkeypatch)


def check(problem, card, precision, orders=ORDERS):
    """Agrees with the reference, and gives the same bits in each order."""
    dtype = DTYPES[precision]
    set_precision(precision)
    layer, tensors = problem.make(dtype)
    results = []
    for order in orders:
        emulator.configure(card, order)
        results.append(problem.solve(on_target(layer, CUDA, dtype), tensors))
        assert_same(results[-1], results[0], tolerance=0)
    tolerance = dataclasses.replace(CUDA, precision=precision).tolerance()
    assert_same(results[0], problem.solve(layer, tensors), tolerance)


@pytest.mark.parametrize("precision", TENSOR_CORES)
@pytest.mark.parametrize("aspect", [True, False], ids=["aspect", "plain"])
@pytest.mark.parametrize("index", range(emulator.LAYOUT_COUNT))
def test_every_layout_in_turns(monkeypatch, index, aspect, precision):
    """One team takes every group, of which the last two have no step at all."""
    assert len(cuda._cuda.layouts) == emulator.LAYOUT_COUNT
    unit_tiles, *_, blocks = cuda._cuda.layouts[index]
    emulator.install(monkeypatch, "registers", layout=index, copies=1 + 3 * index)
    card = H100._replace(multiprocessors=-(-5 // (unit_tiles * blocks)))
    lengths = (*AWKWARD.lengths, *[0] * 15)
    check(dataclasses.replace(AWKWARD, batch=33, lengths=lengths, aspect=aspect), card, precision)
    assert emulator.log().cooperative == 2


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("index", range(emulator.LAYOUT_COUNT))
def test_every_layout_with_every_extra(monkeypatch, index, precision):
    emulator.install(monkeypatch, "registers", layout=index)
    rows = tuple(b * 5 % 16 for b in range(21))
    check(dataclasses.replace(AWKWARD, **{**EXTRAS, "index": rows}), H100, precision)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("index", range(emulator.LAYOUT_COUNT))
def test_every_layout_filled_to_its_last_chunk(monkeypatch, index, precision):
    _, _, warps, chunks, _ = cuda._cuda.layouts[index]
    emulator.install(monkeypatch, "registers", layout=index)
    most = warps * chunks * 64 // DTYPES[precision].itemsize
    check(Problem(2, 2, 3, most - 1), H100, precision, ["shuffled"])
    with pytest.raises(
        RuntimeError, match=f"cannot run a batch of 2 with a hidden size of {most + 1}"
    ):
        check(Problem(2, 2, 3, most + 1), H100, precision)


@every_pair(
    algorithm__precision__cells=[
        (*each, cells) for each in IN_REGISTERS for cells in (False, True)
    ],
    where=["aspect", "h0", "c0", "dy"],
    value=[torch.nan, torch.inf, -torch.inf],
    unit=[4, 5],  # in each half of a word
)
def test_a_bad_number_neither_hangs_nor_leaves_its_sequence(
    monkeypatch, algorithm, cells, where, value, unit, precision
):
    emulator.install(monkeypatch, algorithm)
    set_precision(precision)
    problem, dtype = Problem(6, 3, 4, 19, bidirectional=True, cells=cells), DTYPES[precision]
    reference, tensors = problem.make(dtype)
    layer = on_target(reference.requires_grad_(False), CUDA, dtype)
    clean = problem.solve(layer, tensors)
    tensors[where][..., 1, unit] = value
    found, expected = problem.solve(layer, tensors), problem.solve(reference, tensors)
    for name in found:
        assert torch.equal(found[name][..., ::2, :], clean[name][..., ::2, :]), name
        assert torch.equal(found[name].isfinite(), expected[name].isfinite()), name


@pytest.mark.parametrize(("algorithm", "precision"), IN_REGISTERS)
def test_an_initial_state_too_large_for_the_exchange(monkeypatch, algorithm, precision):
    emulator.install(monkeypatch, algorithm)
    problem, dtype = ragged(3, 5, 4, 19, bidirectional=True), DTYPES[precision]
    set_precision(precision)
    layer, tensors = problem.make(dtype)
    tensors["h0"] *= 4
    found = problem.solve(on_target(layer, CUDA, dtype), tensors)
    assert_same(
        found,
        problem.solve(layer, tensors),
        dataclasses.replace(CUDA, precision=precision).tolerance(),
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("multiprocessors", [6, 24, 48], ids=["16 units", "8 units", "4 units"])
@pytest.mark.parametrize("aspect", [True, False], ids=["aspect", "plain"])
def test_every_persistent_slice_width(monkeypatch, aspect, multiprocessors, precision):
    emulator.install(monkeypatch, "persistent")
    problem = ragged(3, 18, 5, 35, bidirectional=True, aspect=aspect)
    check(problem, H100._replace(multiprocessors=multiprocessors), precision)
    # Six multiprocessors hold two of the four groups, and so need two launches a pass.
    assert emulator.log().cooperative == (4 if multiprocessors == 6 else 2)


def test_a_persistent_hidden_size_that_takes_several_rounds_of_loads(monkeypatch):
    emulator.install(monkeypatch, "persistent")
    check(Problem(2, 3, 4, 785), H100, "fp16", ["shuffled"])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("aspect", [True, False], ids=["aspect", "plain"])
def test_a_step_of_both_directions_is_one_product_and_one_launch(monkeypatch, aspect, precision):
    emulator.install(monkeypatch, "per_step")
    counts = []
    for steps in (3, 4):
        check(ragged(steps, 18, 5, 35, bidirectional=True, aspect=aspect), H100, precision)
        counts.append(torch.tensor(emulator.log()[:5]))
    assert (counts[1] - counts[0]).tolist() == [0, 2, 0, 0, 2]  # forward and backward


@pytest.mark.parametrize("precision", TENSOR_CORES)
@pytest.mark.parametrize(
    "options",
    [{}, {"aspect": False}, {"form": "packed"}, {"bias": False, "state": False}],
    ids=str,
)
def test_four_units_to_a_thread(monkeypatch, options, precision):
    problem = Problem(4, 7, 5, 20, (4, 1, 3, 4, 2, 2, 1), bidirectional=True, **options)
    dtype = DTYPES[precision]
    set_precision(precision)
    emulator.install(monkeypatch, "per_step", layout=1)
    problem.check(dataclasses.replace(CUDA, precision=precision), dtype)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("card", ["T4", "L4", "A100", "H100"])
def test_the_papers_shape_on_each_card(card, precision):
    if CARDS[card].architecture < 80 and precision in ("tf32", "bf16"):
        pytest.skip("sm_75 has neither TF32 nor bf16")
    check(PAPER, CARDS[card], precision, ORDERS if card == "H100" else ["shuffled"])
    assert emulator.log().misaligned_products == 0


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(emulator.ALGORITHMS, 2)))
def test_backward_may_take_another_algorithm(monkeypatch, first, second):
    problem = ragged(3, 5, 4, 19, bidirectional=True)
    monkeypatch.setitem(backends.KERNELS, "cuda", cuda.CudaKernel(first, checks=False))
    monkeypatch.setattr(
        backends.KERNELS["cuda"], "backward", cuda.CudaKernel(second, checks=False).backward
    )
    check(problem, H100, "fp16", ["shuffled"])


@pytest.mark.parametrize(
    ("card", "cudnn", "rnn", "matmul", "rounds"),
    [
        ("H100", True, "ieee", "tf32", False),
        ("H100", True, "tf32", "ieee", True),
        ("H100", False, "tf32", "ieee", False),
        ("H100", False, "ieee", "tf32", True),
        ("T4", True, "tf32", "ieee", False),
    ],
)
def test_float32_follows_nn_lstms_switch(
    monkeypatch, set_matmul_precision, card, cudnn, rnn, matmul, rounds
):
    emulator.configure(CARDS[card])
    set_precision(rnn)
    monkeypatch.setattr(torch.backends.cudnn, "enabled", cudnn)
    set_matmul_precision(matmul)
    mode = 3 if matmul == "tf32" else 0  # what torch does to its handle
    monkeypatch.setattr(emulator.blas_handle(), "math_mode", mode)
    # With one step and no state, only cuBLAS multiplies.
    for problem in (Problem(), Problem(steps=1, state=False)):
        error = problem.errors(CUDA, torch.float32)["y"]
        assert 1e-5 < error < TOLERANCE[torch.float16] if rounds else error < 1e-6
    assert emulator.blas_handle().math_mode == mode


@pytest.mark.parametrize(("value", "rounds"), [("0", False), ("1", True)])
def test_nvidias_override_turns_tf32_off(monkeypatch, value, rounds):
    set_precision("tf32")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", value)
    monkeypatch.setattr(gpu, "nvidia_forbids_tf32", gpu.nvidia_forbids_tf32.__wrapped__)
    assert (max(Problem().errors(CUDA, torch.float32).values()) > 1e-5) == rounds


@pytest.mark.parametrize("torch_has_one", [False, True], ids=["torch 2.15", "earlier"])
def test_cublas_always_has_a_workspace_and_its_handle_is_left_as_found(monkeypatch, torch_has_one):
    handle, torchs_own = emulator.blas_handle(), torch.empty(16)
    found = (torchs_own.data_ptr(), 64) if torch_has_one else (None, 0)

    def current_blas_handle():
        handle.workspace, handle.workspace_bytes = found
        return ctypes.addressof(handle)

    module = cuda._cuda
    functions = module.Torch(module.__file__, lambda _: 0, current_blas_handle, torch_has_one)
    monkeypatch.setattr(cuda, "_torch", lambda: functions)
    emulator.configure(CARDS["A100"])
    try:
        AWKWARD.check(CUDA, torch.float16)  # the emulator overwrites all of a workspace
        assert emulator.log().products_in_default_workspace == 0 < emulator.log().products
        assert (handle.workspace, handle.workspace_bytes) == found
    finally:
        handle.workspace = None


def test_bf16_is_refused_on_sm_75():
    emulator.configure(CARDS["T4"])
    with pytest.raises(RuntimeError, match="bfloat16 needs sm_80 or later"):
        Problem().check(CUDA, torch.bfloat16)


def test_a_refused_cooperative_launch_goes_to_the_next_algorithm(monkeypatch):
    emulator.install(monkeypatch, *COOPERATIVE, "per_step")
    emulator.configure(H100, share=("refusing", 2))
    AWKWARD.check(CUDA, torch.float16)
    assert (emulator.log().cooperative, emulator.log().refused) == (0, 2 * len(COOPERATIVE))


@pytest.mark.parametrize("kind", emulator.SHARES[1:])
@pytest.mark.parametrize(
    ("dtype", "algorithm"), [(torch.float16, "wide"), (torch.float32, "persistent")]
)
def test_a_share_of_the_card_that_refuses_nothing_is_planned_for(
    monkeypatch, kind, dtype, algorithm
):
    emulator.install(monkeypatch, *COOPERATIVE, "per_step")
    for capturing in (False, True):
        emulator.configure(H100, share=(kind, 6), capturing=capturing)
        dataclasses.replace(AWKWARD, batch=27, lengths=None).check(CUDA, dtype)
        assert backends.KERNELS["cuda"].algorithms_run() == {algorithm}


@pytest.mark.parametrize("algorithm", emulator.ALGORITHMS)
def test_tensors_that_start_off_16_bytes(monkeypatch, algorithm):
    """As the views of one flat buffer do, under FSDP or a hook that offloads saved tensors."""

    def shifted(tensor):
        return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)

    emulator.install(monkeypatch, algorithm)
    problem = ragged(3, 5, 8, 16, bidirectional=True)
    layer, tensors = problem.make(torch.float16)
    layer = on_target(layer, CUDA, torch.float16)
    expected = problem.solve(layer, tensors)
    for parameter in layer.parameters():
        parameter.data = shifted(parameter.data)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, shifted):
        assert_same(problem.solve(layer, tensors), expected, tolerance=0)
    assert emulator.log().misaligned_products == 0


@pytest.mark.parametrize("algorithm", emulator.ALGORITHMS)
def test_lengths_that_the_host_never_saw_are_clamped(monkeypatch, algorithm):
    emulator.install(monkeypatch, algorithm)
    inputs = [torch.randn(3, 2, 4).half(), torch.randn(2, 6).half(), None, None]
    layer = AALSTM(4, 6, bidirectional=True).half()
    inputs += [w for weights in layer.all_weights for w in weights]
    wild, clamped = (
        torch.ops.aalstm.layer(inputs, torch.tensor(lengths), "cuda")
        for lengths in ([2**40, -(2**40)], [3, 0])
    )
    assert_same(wild, clamped, tolerance=0)


def test_the_binding_checks_what_it_is_given():
    inputs = [
        torch.randn(3, 2, 4),
        torch.randn(2, 6),
        torch.zeros(1, 1, 6),
        None,
        *AALSTM(4, 6).all_weights[0],
    ]
    with pytest.raises(ValueError, match="h0 has element count 6, expected 12"):
        torch.ops.aalstm.layer(inputs, None, "cuda")
    inputs[2] = None
    y, _, _, reserve = torch.ops.aalstm.layer_forward(inputs, None, "cuda")
    with pytest.raises(ValueError, match=r"y has shape \(2, 2, 6\), expected \(3, 2, 6\)"):
        torch.ops.aalstm.layer_backward(
            inputs, None, "cuda", None, reserve, [y[1:], None, None], [True] * 11
        )
