"""A GPU kernel is checked before it first serves a call, here with the simulators for a GPU."""

import dataclasses

import pytest
import torch

from aalstm_cuda import AALSTM, AALSTMCell, LSTMCell, available_backends, backends
from aalstm_cuda.backends import cuda, gpu, reference, selfcheck
from aalstm_cuda.backends.cuda import CudaKernel
from aalstm_cuda.backends.triton import TritonKernel, products

from .. import emulator
from ..helpers.problems import Problem
from ..helpers.targets import INTERPRETED, Target, set_precision

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _cuda_comes_first(monkeypatch):
    emulator.install(monkeypatch, checked=False)
    set_precision("tf32")
    monkeypatch.setitem(backends._PREFERENCE, "cpu", ("cuda", "cpu"))
    monkeypatch.setattr(gpu, "_warned", set())


@pytest.fixture
def checked_cases(monkeypatch):
    cases, real = [], selfcheck.fault
    monkeypatch.setattr(selfcheck, "fault", lambda *given: cases.append(given[-1]) or real(*given))
    return cases


def run(backend="auto", dtype=torch.float32, steps=2, batch=3, hidden=6):
    emulator.configure(emulator.CARDS["H100"])
    layer = AALSTM(4, hidden, backend=backend, dtype=dtype)
    return layer(torch.ones(steps, batch, 4, dtype=dtype), aspect=None)[0]


def algorithm(backend="auto", dtype=torch.float32):
    backends.KERNELS["cuda"].algorithms_run()
    run(backend, dtype)
    return next(iter(backends.KERNELS["cuda"].algorithms_run()), None)


def usual_algorithm():
    """The one that runs when none has failed a check."""
    with pytest.MonkeyPatch.context() as patch:
        emulator.install(patch)
        return algorithm("cuda")


def break_algorithms(monkeypatch, names, fault):
    def backward(kernel, *arguments, right=CudaKernel.backward):
        gradients = right(kernel, *arguments)
        if kernel.algorithms[0] in names:
            fault(arguments[0].with_tensors(gradients))
        return gradients

    monkeypatch.setattr(CudaKernel, "backward", backward)


def _raise(_):
    raise RuntimeError("no kernel image")


faults = pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda found: found.c0.mul_(1.01), "differs from the reference"),
        (_raise, "no kernel image"),
    ],
    ids=["wrong", "raising"],
)


def test_a_plan_is_checked_once_at_its_own_size_whatever_the_steps_and_batch(checked_cases):
    run()
    with_its_check = emulator.log().products
    run()
    assert emulator.log().products == 1 < with_its_check  # with x, which a check has too
    for steps, batch in [(2, 3), (7, 1), (1, 40)]:
        run(steps=steps, batch=batch).sum().backward()
        assert emulator.log().products == 2
    run(hidden=7)
    assert [(case.hidden, "aspect" in case.parts) for case in checked_cases] == [
        (6, False),
        (7, False),
    ]


def test_an_exported_program_is_checked_too(checked_cases):
    inputs = [torch.ones(2, 3, 4), torch.ones(3, 6), None, None, *AALSTM(4, 6).all_weights[0]]
    torch.ops.aalstm.layer(inputs, None, "cuda")
    assert [case.hidden for case in checked_cases] == [6]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_a_sound_kernel_passes_with_room_to_spare_at_any_size(monkeypatch, dtype):
    """Few elements make an error a matter of luck, and a false alarm would cost a user speed."""
    kernel = CudaKernel(checks=False)
    everything = selfcheck.PLAIN | selfcheck.REGULARISED | {"input_index"}
    for hidden in (1, 2, 3, 5, 8, 17, 70):
        for parts in (selfcheck.PLAIN, selfcheck.PLAIN - {"aspect"}, everything):
            case = selfcheck.Case(hidden, 1 + hidden % 2, parts=parts)
            error = selfcheck.largest_error(kernel, torch.device("cpu"), dtype, case)
            assert 0 < error < selfcheck.tolerance(kernel, dtype) / 2, case


@pytest.mark.parametrize("unit", [0, 37, 99])
def test_with_few_live_units_a_wrong_one_shows_whether_live_or_not(monkeypatch, unit):
    monkeypatch.setattr(selfcheck, "MOST_LIVE_UNITS", 64)
    arguments = CudaKernel("per_step", checks=False), torch.device("cpu"), torch.float64
    assert selfcheck.fault(*arguments, selfcheck.Case(100)) is None
    break_algorithms(monkeypatch, ["per_step"], lambda found: found.h0[..., unit].add_(1e-6))
    assert "differs" in selfcheck.fault(*arguments, selfcheck.Case(100))


def test_the_check_ignores_and_keeps_the_callers_state(checked_cases):
    layer, x = AALSTM(4, 6, backend="cuda"), torch.zeros(2, 3, 4)
    before = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert layer(x, aspect=None)[0].dtype == torch.bfloat16
    assert ["autocast" in case.parts for case in checked_cases] == [True]
    assert torch.equal(torch.get_rng_state(), before)


@faults
@pytest.mark.parametrize("backend", ["auto", "cuda"])
def test_a_failed_algorithm_gives_way_to_the_next(monkeypatch, backend, fault, reason):
    with monkeypatch.context() as patch:
        break_algorithms(patch, ["one_block"], fault)
        with pytest.warns(RuntimeWarning, match=f"'one_block' algorithm.*{reason}"):
            assert algorithm(backend) == "registers"
    assert algorithm(backend) == "registers"
    assert algorithm(backend, torch.float16) == "one_block"


@pytest.mark.parametrize(
    ("name", "layout", "batch", "hidden"), [("cluster", -1, 2, 256), ("per_step", 1, 264, 256)]
)
def test_a_large_calls_own_kernel_is_the_one_checked(monkeypatch, name, layout, batch, hidden):
    checked = []
    monkeypatch.setattr(selfcheck, "fault", lambda kernel, *_: checked.append(kernel))
    emulator.install(monkeypatch, name, checked=False)
    run(dtype=torch.float16, steps=1, batch=batch, hidden=hidden)
    assert [(each.algorithms, each._options.layout) for each in checked] == [((name,), layout)]


@faults
@pytest.mark.filterwarnings("ignore:.*will be slower")
def test_without_its_last_algorithm_auto_moves_on_and_the_name_raises(monkeypatch, fault, reason):
    break_algorithms(monkeypatch, emulator.ALGORITHMS, fault)
    torch.manual_seed(1)
    with pytest.warns(RuntimeWarning) as caught:
        found = run()
    assert reason in str(caught[-1].message).partition("slower 'cpu' backend: 'cuda' cannot run")[2]
    torch.manual_seed(1)
    assert torch.equal(found, run("cpu"))
    with pytest.raises(RuntimeError, match=reason):
        run("cuda")


def test_a_compiler_and_the_list_of_backends_try_a_small_case_first(monkeypatch):
    break_algorithms(monkeypatch, emulator.ALGORITHMS, _raise)
    compiled = torch.compile(AALSTM(4, 6), fullgraph=True, backend="eager")
    with pytest.warns(RuntimeWarning, match="slower 'cpu' backend.*no kernel image"):
        compiled(torch.zeros(2, 3, 4), aspect=None)
    emulator.install(monkeypatch, checked=False)
    assert "cuda" not in available_backends()


def test_without_cublas_auto_moves_on(monkeypatch):
    monkeypatch.setattr(cuda, "_torch", lambda: cuda._cuda.Torch("libc.so.6", None, None, True))
    with pytest.warns(RuntimeWarning, match="cuBLAS was not found: there is no cublasGet"):
        assert algorithm() is None


def test_a_card_that_has_no_code_is_told_how_to_rebuild(monkeypatch):
    monkeypatch.setattr(cuda._cuda, "architecture", _raise)
    with pytest.warns(RuntimeWarning, match="no kernel image .built with .*--force-reinstall"):
        assert algorithm() is None


@pytest.mark.parametrize(("rnn", "matmul"), [("tf32", "ieee"), ("ieee", "tf32")])
@pytest.mark.parametrize("kind", [LSTMCell, AALSTMCell])
def test_a_cell_follows_the_matmul_switch_and_so_does_its_check(
    kind, rnn, matmul, set_matmul_precision
):
    set_precision(rnn)
    set_matmul_precision(matmul)
    cell, x, hx = kind(40, 6, backend="cuda"), torch.randn(3, 40), (torch.randn(3, 6),) * 2
    found, cell.backend = cell(x, hx, *[None] * (kind is AALSTMCell)), "cpu"
    error = selfcheck.relative_error(found[0], cell(x, hx, *[None] * (kind is AALSTMCell))[0])
    assert (error > 1e-5) == (matmul == "tf32")
    assert backends.KERNELS["cuda"].algorithms_run() == {
        "one_block" if matmul == "tf32" else "persistent"
    }


def pin(monkeypatch, name):
    monkeypatch.setenv("AALSTM_CUDA_ALGORITHM", name)
    monkeypatch.setitem(backends.KERNELS, "cuda", CudaKernel())


@pytest.mark.parametrize("name", emulator.ALGORITHMS)
def test_the_environment_pins_an_algorithm(monkeypatch, name):
    pin(monkeypatch, name)
    assert algorithm(dtype=torch.float16) == name


def test_a_pinned_algorithm_is_never_replaced(monkeypatch):
    pin(monkeypatch, "registers")
    with pytest.raises(RuntimeError, match=r"'registers' algorithm has no torch\.float64 kernel"):
        run("cuda", torch.float64)
    break_algorithms(monkeypatch, ["registers"], _raise)
    with pytest.raises(RuntimeError, match="no kernel image"):
        run("cuda")
    pin(monkeypatch, "fastest")
    with pytest.raises(ValueError, match="AALSTM_CUDA_ALGORITHM is 'fastest', expected one of"):
        run(dtype=torch.float16)


@pytest.mark.parametrize(
    ("owner", "name", "trouble"),
    [
        (CudaKernel, "backward", torch.OutOfMemoryError("CUDA out of memory")),
        *(
            (CudaKernel, "backward", RuntimeError(f"cublasGemmEx failed: CUBLAS_STATUS_{status}"))
            for status in ("EXECUTION_FAILED", "INTERNAL_ERROR", "NOT_INITIALIZED")
        ),
        (None, "architecture", RuntimeError("loading the kernels failed: out of memory")),
        (CudaKernel, "backward", RuntimeError("device-side assert triggered")),
        (CudaKernel, "backward", RuntimeError("failed due to a previous error during capture")),
        (CudaKernel, "backward", DeprecationWarning("which the caller has made an error")),
        (reference, "layer", RuntimeError("the kernel has not even run")),
    ],
    ids=lambda value: str(value) if isinstance(value, Exception) else "",
)
def test_other_troubles_are_not_held_against_the_kernel(monkeypatch, owner, name, trouble):
    def fail(*_):
        raise trouble

    with monkeypatch.context() as patch:
        patch.setattr(owner or cuda._cuda, name, fail)
        with pytest.raises(type(trouble), match=f"^{trouble}"):
            run()
    assert algorithm() == usual_algorithm()


def test_the_check_runs_after_the_main_thread_has_ended(monkeypatch):
    """As in a server that leaves the work to its threads, when no pool takes a job any more."""
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert algorithm() == usual_algorithm()


def test_compiled_autograd_does_not_see_the_checks_own_backward():
    def refuse(graph):
        raise AssertionError("the reference's backward was compiled")

    with torch._dynamo.compiled_autograd._enable(refuse):
        assert algorithm() == usual_algorithm()


def test_a_capture_takes_no_plan_that_has_not_been_checked(monkeypatch):
    monkeypatch.setattr(gpu, "is_capturing", lambda device: True)
    with pytest.raises(RuntimeError, match="before capturing"):
        run()
    assert (emulator.log().cooperative, emulator.log().plain) == (0, 0)
    monkeypatch.setattr(gpu, "is_capturing", lambda device: False)
    run()
    monkeypatch.setattr(gpu, "is_capturing", lambda device: True)
    assert algorithm() == usual_algorithm()


@pytest.fixture
def triton(monkeypatch):
    INTERPRETED[0].prepare(monkeypatch)
    monkeypatch.setitem(backends.KERNELS, "triton", TritonKernel())
    monkeypatch.setitem(backends._PREFERENCE, "cpu", ("triton", "cpu"))


def test_triton_checks_each_kernel_that_it_compiles_once(triton, checked_cases):
    for steps, batch in [(2, 3), (1, 17)]:
        run(steps=steps, batch=batch).sum().backward()
    with torch.no_grad():
        run()
    Problem(2, 2, hidden=5, lengths=(1, 2)).check(INTERPRETED[0], torch.float64)
    assert [(case.hidden, case.parts) for case in checked_cases] == [
        (6, {"reserve", "dy"}),
        (6, set()),
        (5, selfcheck.PLAIN - {"dh_n"}),
        (5, selfcheck.PLAIN),
    ]


@pytest.mark.parametrize("where", [{"hidden": 7}, {"aspect": False}, {"zoneout": 0.3}], ids=str)
def test_a_fault_in_one_of_tritons_kernels_is_caught_by_its_first_call(triton, monkeypatch, where):
    def write_gradients(call, results, gradients, right=products.write_gradients):
        if call.h0.shape[2] == 7 or call.aspect is None or call.extras:
            results.dz.mul_(1.01)
        right(call, results, gradients)

    monkeypatch.setattr(products, "write_gradients", write_gradients)
    auto, sound = Target("auto", "auto"), Problem(2, 2)
    sound.check(auto, torch.float64)
    with pytest.warns(RuntimeWarning, match="'triton' cannot run: its 'whole' .* differs"):
        dataclasses.replace(sound, **where).check(auto, torch.float64)
