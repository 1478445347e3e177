"""Which backend runs, and what `python -m aalstm_cuda` says of them."""

import re
import warnings

import pytest
import torch

from aalstm_cuda import AALSTM, available_backends, backends
from aalstm_cuda.__main__ import main
from aalstm_cuda.backends import _native, cpu, gpu


def run(**options):
    return AALSTM(4, 6, **options)(torch.zeros(5, 3, 4), aspect=torch.zeros(3, 6))[0]


def is_fused(output):
    return "Fused" in output.grad_fn.name()


def test_auto_takes_the_kernel():
    assert is_fused(run())
    assert is_fused(run(proj_size=2, zoneout=0.1))
    assert available_backends()[-2:] == ["cpu", "reference"]


def under_torch_func(layer, x):
    torch.func.grad(lambda x: layer(x, aspect=None)[0].sum())(x)


def twice_differentiable(layer, x):
    torch.autograd.grad(
        layer(x.requires_grad_(), aspect=torch.ones(3, 6))[0].sum(), x, create_graph=True
    )


def on_another_device(layer, _):
    assert backends.choose(layer.backend, torch.device("mps"), torch.float32) == "reference"


@pytest.mark.parametrize(
    ("use", "what"),
    [
        (under_torch_func, "torch.func"),
        (twice_differentiable, "a backward pass that is itself differentiated"),
        (on_another_device, "mps tensors"),
    ],
)
def test_whatever_takes_the_reference_unasked_warns_once(monkeypatch, use, what):
    monkeypatch.setattr(gpu, "_warned", set())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        use(AALSTM(4, 6, backend="reference"), torch.zeros(5, 3, 4))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            use(AALSTM(4, 6), torch.zeros(5, 3, 4))
    (warning,) = caught
    assert f"no kernel for {what}" in str(warning.message)


def test_a_missing_kernel_warns_once_or_raises_if_named(monkeypatch):
    monkeypatch.setattr(cpu, "_import_error", "it was not built")
    monkeypatch.setattr(gpu, "_warned", set())
    with pytest.warns(RuntimeWarning, match="'cpu' cannot run: it was not built") as caught:
        outputs = [run(), run()]
    assert len(caught) == 1
    assert not any(map(is_fused, outputs))
    assert "cpu" not in available_backends()
    with pytest.raises(RuntimeError, match="backend='cpu' cannot run: it was not built"):
        run(backend="cpu")


def test_a_gpu_backend_refuses_cpu_tensors():
    with pytest.raises(RuntimeError, match="backend='cuda' cannot run"):
        run(backend="cuda")


def test_the_report_passes(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["aalstm_cuda"])
    assert main() == 0
    assert 'On cpu, "auto" picks "cpu"' in capsys.readouterr().out


@pytest.mark.parametrize("factor", [1.001, torch.nan])
def test_the_report_fails_on_one_wrong_gradient(capsys, monkeypatch, factor):
    def backward(*arguments, right=cpu.CpuKernel.backward):
        *others, bias_a = right(*arguments)
        return [*others, factor * bias_a]

    monkeypatch.setattr("sys.argv", ["aalstm_cuda"])
    monkeypatch.setattr(cpu.CpuKernel, "backward", backward)
    assert main() == 1
    assert "MISMATCH" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (["setup.py"], "imported the source checkout, .* hides any installed copy. Run from"),
        (["setup.py", "package/_cpu.so"], "no compiled _absent module for this Python. Advice"),
        ([], "no compiled _absent module for this Python. Advice"),
    ],
    ids=["checkout", "editable", "installed"],
)
def test_a_missing_module_is_explained(tmp_path, monkeypatch, files, reason):
    (tmp_path / "package").mkdir()
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setattr(_native, "_PACKAGE", tmp_path / "package")
    assert re.search(reason, _native.load("_absent", ". Advice")[1])
