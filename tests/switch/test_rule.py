"""What is left to torch: on a GPU, by the H100's timings; and on a CPU."""

import pytest
import torch
from torch import nn

from aalstm_cuda import LSTM, LSTMCell, _rule, backends, enable
from aalstm_cuda.backends import cpu
from bench import h100
from bench.cases import DTYPES
from bench.report import LEAST_KEPT_SPEED

from .. import emulator
from ..helpers.targets import set_precision
from .conftest import DEVICES


@pytest.fixture
def is_kept(monkeypatch):
    emulator.install(monkeypatch)  # as an H100
    monkeypatch.setattr(backends, "why_no_native_kernel", lambda *_: None)

    def answer(precision, hidden, batch, directions=1, is_packed=False, projects=False):
        dtype = torch.float16 if precision == "autocast" else DTYPES[precision]
        mode = (
            torch.device("cuda"),
            dtype,
            precision in ("default", "tf32"),
            precision == "autocast",
        )
        options = False, is_packed, projects, False
        problem = _rule.Problem(*mode, hidden, batch, directions, *options)
        return _rule.why_torch_is_faster(problem) is None

    return answer


@pytest.mark.slow
def test_over_the_sweep_it_keeps_no_loss_and_nearly_every_clear_win(is_kept):
    runs = [run for run in h100.sweep() if not run.case.has_aspect]
    kept = [
        run
        for run in runs
        if is_kept(
            *(run.case.precision, run.case.hidden, run.case.batch, 1 + run.case.bidirectional),
            *(bool(run.case.lengths), run.case.projection > 0),
        )
    ]
    wins = [run for run in runs if len(run.speeds) == 4 and min(run.speeds.values()) > 1.2]
    assert [run for run in kept if min(run.speeds.values()) < LEAST_KEPT_SPEED] == []
    assert sum(run in kept for run in wins) >= 0.9 * len(wins) > 0


@pytest.mark.slow
def test_nor_does_it_keep_a_loss_among_the_timings_of_single_steps(is_kept):
    kept = [
        r
        for r in h100.rows("plans.csv")
        if r["cudnn"] and (r["aspect"], r["directions"]) == ("0", "1")
        if is_kept(r["precision"], int(r["hidden"]), int(r["batch"]))
    ]
    assert min(float(row["cudnn"]) / float(row["default"]) for row in kept) >= LEAST_KEPT_SPEED


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp64"])
def test_launches_for_every_step_are_left_to_torch_where_nothing_was_measured(is_kept, precision):
    emulator.configure(emulator.CARDS["T4"])
    assert is_kept(precision, 20, 16, is_packed=True)
    assert not is_kept(precision, 1001, 16)


@pytest.mark.gpu
def test_on_a_gpu_a_keyword_or_a_backend_still_gets_our_kernels(passes):
    set_precision("ieee")  # so that cuDNN has the faster kernel
    x = torch.randn(3, 2, 4, device="cuda")
    LSTM(4, 6).cuda()(x), LSTMCell(4, 6).cuda()(x[0])
    assert passes == []
    LSTM(4, 6).cuda()(x, lengths=[3, 1]), LSTM(4, 6, zoneout=0.1).cuda()(x)
    LSTM(4, 6, backend="cuda").cuda()(x), LSTMCell(4, 6, backend="cuda").cuda()(x[0])
    assert passes == ["cuda"] * 4


@DEVICES
def test_torch_is_handed_the_modules_own_flattened_weights(device):
    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            seen.extend(arguments[2] if function is torch.lstm else ())
            return function(*arguments, **(options or {}))

    lstm, seen = LSTM(4, 6, 2).to(device), []
    with Watching():
        lstm(torch.randn(3, 2, 4, device=device))
    assert list(map(id, seen)) == list(map(id, lstm.parameters()))
    assert type(lstm).flatten_parameters is nn.LSTM.flatten_parameters
    if device == "cuda" and torch.backends.cudnn.enabled:
        assert len({weight.untyped_storage().data_ptr() for weight in seen}) == 1


@pytest.mark.parametrize(("dtype", "autocasts"), [(torch.float16, False), (torch.float32, True)])
def test_on_a_cpu_a_cell_that_would_convert_its_weights_is_torchs(dtype, autocasts, passes):
    enable()
    with torch.autocast("cpu", enabled=autocasts):
        for kind in (nn.LSTMCell, LSTMCell):
            kind(4, 6, dtype=dtype)(torch.randn(40, 4, dtype=dtype))
    assert passes == []


@pytest.mark.parametrize(("steps", "expected"), [(1, []), (40, ["cpu"])])
def test_and_so_is_a_layer_with_few_tokens(steps, expected, passes):
    LSTM(4, 6).half()(torch.randn(steps, 1, 4).half())
    assert passes == expected


@pytest.mark.parametrize(("has_amx", "expected"), [(True, []), (False, ["cpu"])])
def test_bfloat16_is_torchs_on_a_cpu_with_amx(monkeypatch, has_amx, expected, passes):
    monkeypatch.setattr(cpu._cpu, "has_amx", has_amx)
    LSTM(4, 6).bfloat16()(torch.randn(40, 1, 4).bfloat16())
    assert passes == expected
