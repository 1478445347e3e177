"""What is particular to the Triton backend. test_agreement.py runs it in the interpreter."""

import dataclasses
import importlib.util
import json
import os
import re
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aalstm_cuda import AALSTM, _internals, backends
from aalstm_cuda.__main__ import main
from aalstm_cuda.backends import cuda, gpu, selfcheck, triton
from aalstm_cuda.backends.triton import OLDEST, TritonKernel, plan, version

from ..helpers import interpreter, native
from ..helpers.problems import EXTRAS, TOLERANCE, Problem
from ..helpers.targets import INTERPRETED

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

# What the name of a matrix instruction holds in each precision. IEEE float32 has one only on AMD.
NVIDIA = {"fp64": ".f64.f64", "tf32": ".tf32.tf32", "fp16": ".f16.f16", "bf16": ".bf16.bf16"}
AMD = {"fp64": "_f64", "fp32": "_f32", "tf32": "_xf32", "fp16": "_f16", "bf16": "_bf16"}
# A program's threads have all written, one signals and waits, and only then do they read.
BARRIER = r"bar \.gpu\.release (bar )*\.gpu\.acquire bar"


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
            assert variant["shared_bytes"] <= report["shared_bytes"], case
            assert bool(variant["products"]) == bool(mark), case
            assert all(mark in name for name in variant["products"]), case
            assert not variant["non_coherent_loads"], case
            assert not variant["spills"], case
            has_barrier = report["is_cooperative"] and case.endswith("H=300")
            assert variant["is_cooperative"] == has_barrier, case
            assert bool(re.search(BARRIER, " ".join(variant["ordering"]))) == has_barrier, case


H100 = plan.Device(
    132, 227 * 1024, has_tf32=True, is_cooperative=True, is_nvidia=True, dots_float64=True
)


@given(st.integers(1, 300), st.integers(1, 10_000), st.sampled_from([2, 4, 8]), st.booleans())
def test_a_barrier_is_planned_only_where_every_program_has_a_multiprocessor(
    groups, hidden, element_bytes, backward
):
    kinds = plan.kinds(groups, 7, hidden, element_bytes, H100)
    assert kinds[-1] != "cooperative"
    assert (
        plan.kinds(groups, 7, hidden, element_bytes, H100._replace(is_cooperative=False))
        == kinds[-1:]
    )
    for kind in kinds:
        parts = -(
            -hidden // (plan.UNITS * plan.tiles_per_part(kind, backward, groups, hidden, H100))
        )
        assert {"whole": parts == 1, "cooperative": groups * parts <= 132, "per_step": parts >= 1}[
            kind
        ]
        tiles = plan.sizes(kind, backward, hidden, element_bytes, False, H100)
        assert all(size & (size - 1) == 0 for size in (tiles.width, tiles.parts))
        assert tiles.width >= 16


@pytest.mark.parametrize(
    ("groups", "hidden", "kinds"),
    [
        (1, 128, ["cooperative", "whole"]),
        (1, 300, ["cooperative", "per_step"]),
        (32, 300, ["per_step"]),
        (256, 300, ["whole"]),
    ],
)
def test_the_kinds_of_launch(groups, hidden, kinds):
    assert plan.kinds(groups, 7, hidden, 4, H100) == kinds


# Two groups in each direction, of three parts with two tiles each.
SHARED_OUT = Problem(4, 18, 3, 41, tuple(b % 5 for b in range(18)), bidirectional=True)


@pytest.fixture
def cooperating(monkeypatch):
    INTERPRETED[0].prepare(monkeypatch)
    interpreter.run_programs_together(monkeypatch)
    monkeypatch.setattr(triton, "_describe_device", lambda _: H100._replace(multiprocessors=12))
    monkeypatch.setattr(gpu, "_warned", set())
    monkeypatch.setitem(backends.KERNELS, "triton", TritonKernel("cooperative", checks=False))


@pytest.mark.slow
@pytest.mark.usefixtures("cooperating")
@pytest.mark.parametrize("extras", [{}, EXTRAS], ids=["plain", "extras"])
def test_programs_that_meet_at_a_barrier(extras):
    extras = {**extras, "index": tuple(range(18))} if extras else {}
    dataclasses.replace(SHARED_OUT, **extras).check(INTERPRETED[0], torch.float64)


@pytest.mark.slow
@pytest.mark.usefixtures("cooperating")
@pytest.mark.parametrize("fault", ["a barrier that does not wait", "a refusal"])
def test_a_launch_for_each_step_stands_behind_the_barrier(monkeypatch, fault):
    real, launched = TritonKernel._launch, []

    def launch(kernel, name, kind, *others):
        if kernel.checks and kind == "cooperative" and fault == "a refusal":
            launched.append("refused")
            raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")
        launched.extend([kind] * kernel.checks)
        real(kernel, name, kind, *others)

    monkeypatch.setattr(TritonKernel, "_launch", launch)
    monkeypatch.setattr(plan, "_SMALL_WEIGHTS_BYTES", 0)
    monkeypatch.setitem(backends.KERNELS, "triton", TritonKernel())
    problem = Problem(2, 2, 3, 9)
    if fault == "a refusal":  # which is asked for once in each pass
        for _ in range(2):
            problem.check(INTERPRETED[0], torch.float64)
        assert launched == ["refused", "per_step"] * 2 + ["per_step"] * 2
        return
    monkeypatch.setattr(
        "triton.runtime.interpreter.interpreter_builder.create_atomic_rmw", interpreter.never_waits
    )
    with pytest.warns(RuntimeWarning, match="will be slower: its 'cooperative' .* differs"):
        problem.check(INTERPRETED[0], torch.float64)
    assert launched == ["per_step"] * 2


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
def test_the_real_launcher_and_the_launches_of_a_training_step(release, tmp_path):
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
