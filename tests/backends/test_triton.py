"""What is particular to the Triton backend. test_agreement.py runs it in the interpreter."""

import importlib.util
import json
import os
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aalstm_cuda import AALSTM, _internals, backends
from aalstm_cuda.__main__ import main
from aalstm_cuda.backends import cuda, gpu, selfcheck
from aalstm_cuda.backends.triton import OLDEST, TritonKernel, plan, version

from ..helpers import native
from ..helpers.problems import TOLERANCE, Problem
from ..helpers.targets import INTERPRETED

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

# What the name of a matrix instruction holds in each precision. IEEE float32 has one only on AMD.
NVIDIA = {"fp64": ".f64.f64", "tf32": ".tf32.tf32", "fp16": ".f16.f16", "bf16": ".bf16.bf16"}
AMD = {"fp64": "_f64", "fp32": "_f32", "tf32": "_xf32", "fp16": "_f16", "bf16": "_bf16"}


@needs_triton
@pytest.mark.native_build
@pytest.mark.parametrize("card", ["sm_80", "sm_90", "gfx942"])
def test_every_kernel_compiles_once_for_any_steps_and_batch(card, tmp_path):
    if card == "gfx942" and version() < (3, 5) and not os.path.isdir("/opt/rocm"):
        pytest.skip("this Triton needs ROCm's linker to compile for AMD")
    command = [sys.executable, "-m", "tests.helpers.triton_compile", card]
    report = json.loads(native.run(command, TRITON_CACHE_DIR=str(tmp_path)).stdout.splitlines()[-1])
    assert len(report["cases"]) == 7
    for case, variants in report["cases"].items():
        assert [variant["kernel"] for variant in variants] == ["forward", "backward"], case
        mark = (AMD if card == "gfx942" else NVIDIA).get(case[:4])
        if case.startswith("fp64") and not report["dots_float64"]:
            mark = None
        if case.startswith("tf32") and not report["has_tf32"]:
            mark = AMD["fp32"]
        for variant in variants:
            assert variant["shared_bytes"] <= report["shared_limit"], case
            assert bool(variant["products"]) == bool(mark), case
            assert all(mark in name for name in variant["products"]), case
            assert not variant["non_coherent_loads"], case


@given(st.integers(1, 10_000), st.sampled_from([2, 4, 8]), st.booleans())
def test_tiles_are_legal_and_pad_the_units_by_less_than_a_tile(hidden, element_bytes, backward):
    tiles = plan.tiles(hidden, element_bytes, backward, 64 * 1024)
    assert all(size & (size - 1) == 0 for size in (tiles.rows, tiles.units, tiles.depth))
    assert min(tiles.rows, tiles.depth, tiles.units * (1 if backward else 4)) >= 16
    assert tiles.units <= 16


@pytest.mark.parametrize(
    ("groups", "hidden", "whole"), [(1, 128, True), (1, 300, False), (256, 300, True)]
)
def test_small_layers_and_large_batches_take_one_launch(groups, hidden, whole):
    assert plan.runs_whole_sequence(groups, 7, hidden, 4, 132) == whole


@pytest.mark.slow
def test_float32_follows_nn_lstms_switch(monkeypatch):
    INTERPRETED[0].prepare(monkeypatch)
    _internals.set_fp32_precision("rnn", "tf32")
    errors = Problem().errors(INTERPRETED[0], torch.float32)
    assert TOLERANCE[torch.float32] < max(errors.values()) < TOLERANCE[torch.float16]


@pytest.mark.parametrize("has_miopen", [True, False])
@pytest.mark.parametrize("matmul", ["ieee", "tf32"])
def test_on_amd_nn_lstm_has_tf32_only_through_matmul(
    monkeypatch, set_matmul_precision, has_miopen, matmul
):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(_internals, "cudnn_is_enabled", lambda: has_miopen)
    _internals.set_fp32_precision("rnn", "tf32")
    set_matmul_precision(matmul)
    assert gpu.allows_tf32() == (matmul == "tf32" and not has_miopen)


@pytest.mark.gpu
@pytest.mark.parametrize("release", ["installed", "{}.{}".format(*OLDEST), "3.9"])
def test_the_real_launcher_takes_every_step(release, tmp_path):
    environment = {"TRITON_CACHE_DIR": str(tmp_path)}
    if release == "installed":
        release = "{}.{}".format(*version())
    else:
        if not (folder := native.ROOT / f"build/triton-{release}").is_dir():
            pytest.skip(f"`make test` has not installed Triton {release} in build/")
        paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(folder)]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    output = native.run([sys.executable, "-m", "tests.helpers.triton_launch"], **environment).stdout
    assert output.splitlines()[-1] == release


@pytest.mark.slow
def test_auto_reaches_it_without_the_cuda_module_and_the_report_says_so(monkeypatch, capsys):
    INTERPRETED[0].prepare(monkeypatch)
    monkeypatch.setattr(cuda, "_import_error", "it was not built")
    monkeypatch.setitem(backends.KERNELS, "cuda", cuda.CudaKernel())
    monkeypatch.setitem(backends._PREFERENCE, "cpu", backends._PREFERENCE["cuda"])
    monkeypatch.setattr(gpu, "_warned", set())
    with pytest.warns(RuntimeWarning, match="slower 'triton' backend: 'cuda' cannot run"):
        AALSTM(4, 6)(torch.zeros(2, 4), aspect=None)

    monkeypatch.setattr("sys.argv", ["aalstm_cuda"])
    monkeypatch.setattr("aalstm_cuda.__main__.DTYPES", [torch.float32])
    monkeypatch.setattr("aalstm_cuda.__main__._CASES", [selfcheck.Case(3, 1, 2)])
    assert main() == 0
    report = capsys.readouterr().out
    assert '"auto" picks "triton"' in report
    assert "triton float32  whole       ok" in report


def test_cpu_tensors_need_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setitem(backends.KERNELS, "triton", TritonKernel())
    with pytest.raises(RuntimeError, match="or CPU tensors under TRITON_INTERPRET=1"):
        AALSTM(4, 6, backend="triton")(torch.zeros(2, 4), aspect=None)


def test_the_operator_called_directly_is_still_checked():
    inputs = [torch.zeros(3, 2, 4), None, None, None, *AALSTM(4, 6).all_weights[0]]
    with pytest.raises(ValueError, match=r"lengths has shape \(1,\), expected \(2,\)"):
        torch.ops.aalstm.layer(inputs, torch.tensor([1]), "triton")


@pytest.mark.slow
def test_the_layer_imports_neither_triton_nor_the_compiler():
    script = (
        "import sys, torch, aalstm_cuda;"
        "aalstm_cuda.AALSTM(4, 6)(torch.zeros(2, 4), aspect=None)[0].sum().backward();"
        "print({'triton', 'torch._dynamo'} & set(sys.modules))"
    )
    assert native.run([sys.executable, "-c", script]).stdout.endswith("set()\n")
