"""What the build fetches and compiles, on made-up machines."""

import ast
import inspect
import os
import platform
import re
import shutil
import sys

import pytest
import torch
from torch.utils import cpp_extension

from build_support import architectures, backend, driver, toolkit, wheels
from build_support.driver import Driver

from ..helpers import native

USUAL = ["75-real", "80-real", "86-real", "90-real", "100-real", "120-real", "90-virtual"]


def names_that_torch_accepts():
    tree = ast.parse(inspect.getsource(cpp_extension._get_cuda_arch_flags))
    lists = {
        node.targets[0].id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    names = dict(ast.literal_eval(lists["named_arches"].args[0]))
    return [*names, *ast.literal_eval(lists["supported_arches"])]


@pytest.mark.parametrize(
    "setting", [*names_that_torch_accepts(), "Volta;Ampere+Tegra 9.0a+PTX", "Ampere+Tegra+PTX"]
)
def test_the_arch_list_means_what_it_does_to_torch(monkeypatch, setting):
    if setting.startswith("Blackwell") and torch.__version__ < "2.9":
        pytest.skip("older releases know fewer cards by that name")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
    codes = [flag.rpartition("=")[2].split("_") for flag in cpp_extension._get_cuda_arch_flags()]
    assert set(architectures.wanted(setting, [75])) == {
        f"{number}-{'real' if kind == 'sm' else 'virtual'}"
        for kind, number in codes
        if int(number.rstrip("af")) >= 75
    }


@pytest.mark.parametrize("setting", ["", "native"])
@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([], USUAL),
        ([89, 80, 89, 61], ["80-real", "89-real", "89-virtual"]),
        ([70], []),
    ],
)
def test_without_a_list_it_builds_for_the_visible_cards(setting, cards, expected):
    assert architectures.wanted(setting, cards) == expected


def test_a_name_that_only_the_newest_torch_has():
    assert architectures.wanted("Rubin", []) == ["107-real", "107-virtual"]


def test_a_misspelt_architecture_is_named():
    with pytest.raises(ValueError, match="TORCH_CUDA_ARCH_LIST has 'sm_90', expected"):
        architectures.wanted("8.0;sm_90", [])


def test_cards_newer_than_nvcc_get_ptx():
    cuda_12_4 = [70, 75, 80, 86, 87, 89, 90]
    assert architectures.within(cuda_12_4, ["120-real", "120-virtual"]) == ["90-virtual"]
    assert architectures.within(cuda_12_4, USUAL) == [*USUAL[:4], "90-virtual"]


NO_DRIVER, CUDA_12, CUDA_13 = Driver(None, []), Driver((12, 8), [90]), Driver((13, 0), [90])


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Each of `toolkits` is the version of an nvcc on PATH. Returns their paths."""

    def describe(found, switch="", toolkits=(), arch_list="", system="Linux", glibc="2.36", gcc=12):
        native.skip_unless_linux_x86()
        paths = [tmp_path / version / "bin/nvcc" for version in toolkits]
        for path, version in zip(paths, toolkits, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            answers = f'[ $1 = --version ] && echo "release {version}," || echo sm_75 sm_80 sm_90'
            path.write_text(f"#!/bin/sh\n{answers}\n")
            path.chmod(0o755)
        monkeypatch.setattr(driver, "query", lambda: found)
        monkeypatch.setattr(toolkit, "_failure_to_compile", lambda _: "")
        monkeypatch.setattr(toolkit, "_USUAL_HOME", str(tmp_path / "absent"))
        monkeypatch.setattr(wheels, "gcc_major", lambda: gcc)
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
        monkeypatch.setattr(sys, "path", [])
        monkeypatch.setenv("PATH", os.pathsep.join(str(path.parent) for path in paths))
        monkeypatch.setenv("AALSTM_CUDA", switch)
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", arch_list)
        for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH"):
            monkeypatch.delenv(name, raising=False)
        return paths

    return describe


@pytest.mark.parametrize(
    ("found", "options", "version"),
    [
        (CUDA_13, {}, "13.0"),
        (Driver((14, 0), []), {}, "13.0"),
        (NO_DRIVER, {"switch": "1"}, "13.0"),
        (Driver((12, 8), []), {"switch": "1"}, "13.0"),  # a wheel for other machines
        (CUDA_13, {"toolkits": ["14.0"]}, "13.0"),
        (CUDA_13, {"glibc": "2.41", "gcc": 15}, "13.0"),
        (CUDA_13, {"glibc": "2.42"}, "13.2"),
        (CUDA_13, {"glibc": "2.43", "gcc": 16}, "13.4"),
        (Driver((13, 4), [107]), {}, "13.4"),
        (CUDA_13, {"gcc": 17}, "13"),
        (NO_DRIVER, {}, None),
        (CUDA_12, {}, None),
        (CUDA_12, {"switch": "1"}, None),
        (Driver((13, 0), [70]), {}, None),
        (CUDA_13, {"switch": "0"}, None),
        (CUDA_13, {"system": "Windows"}, None),
        (CUDA_13, {"switch": "1", "toolkits": ["12.4"]}, None),
    ],
)
def test_an_nvcc_that_suits_is_fetched_only_where_it_is_of_use(machine, found, options, version):
    machine(found, **options)
    expected = [f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={version}.*"] if version else []
    assert backend.get_requires_for_build_wheel() == expected
    assert backend.get_requires_for_build_editable() == expected


def test_the_compiler_is_asked_for_its_version(monkeypatch):
    native.skip_unless_linux_x86()
    monkeypatch.setenv("CUDAHOSTCXX", "g++")
    assert wheels.gcc_major() == int(native.run(["g++", "-dumpversion"]).stdout.split(".")[0])
    monkeypatch.setenv("CUDAHOSTCXX", "no-such-compiler")
    assert wheels.gcc_major() == 0


def test_an_nvcc_that_the_driver_cannot_run_is_passed_over(machine, capsys):
    new, old = machine(CUDA_12, toolkits=["13.0", "12.9"])
    assert f"-DCMAKE_CUDA_COMPILER={old}" in toolkit.plan().options
    assert (
        f"Passed over: {new} is CUDA 13.0, and the driver runs only 12.8" in capsys.readouterr().out
    )


@pytest.mark.parametrize(("version", "more"), [("13.0", ""), ("13.2", ";90-real")])
def test_a_card_gets_machine_code_if_its_driver_could_not_read_the_ptx(machine, version, more):
    machine(CUDA_13, toolkits=[version], arch_list="8.0+PTX")
    assert toolkit.plan().options[-1] == f"-DCMAKE_CUDA_ARCHITECTURES=80-real;80-virtual{more}"


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        (CUDA_12, {"toolkits": ["13.0"]}, "driver runs only 12.8. Update .* or install a CUDA 12"),
        (CUDA_12, {}, "there is none. Update NVIDIA's driver to 580"),
        (CUDA_13, {}, "there is none. pip fetches one unless it has --no-build-isolation"),
        (Driver((11, 8), [80]), {"toolkits": ["12.4"]}, "runs only CUDA 11.8. Update it"),
        (Driver((13, 0), [70]), {}, "the card is sm_70, and the kernels need sm_75 or later$"),
        (CUDA_13, {"arch_list": "Volta"}, "TORCH_CUDA_ARCH_LIST had only older cards.* Unset it"),
        (CUDA_13, {"system": "Darwin"}, "only for Linux$"),
    ],
)
def test_a_module_that_cannot_be_built_fails_only_if_required(machine, found, options, message):
    machine(found, **options)
    plan = toolkit.plan()
    assert plan.options == []
    assert re.search(message, plan.left_out)
    machine(found, "1", **options)
    with pytest.raises(RuntimeError, match=f"AALSTM_CUDA is 1, but .*{message}"):
        toolkit.plan()


def test_a_misspelt_switch_is_named(machine):
    machine(NO_DRIVER, "yes")
    with pytest.raises(ValueError, match="AALSTM_CUDA is 'yes', expected"):
        toolkit.requirements()


def test_an_nvcc_that_does_not_work_is_passed_over(tmp_path, monkeypatch):
    native.skip_unless_linux_x86()
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho 'error: unsupported GNU version' >&2\nexit 1\n")
    (tmp_path / "nvcc").chmod(0o755)
    monkeypatch.setenv("CUDACXX", str(tmp_path / "nvcc"))
    monkeypatch.setenv("PATH", native.SCRIPTS, prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [])
    fault = f"{tmp_path}/nvcc cannot compile here (error: unsupported GNU version)"
    assert toolkit._find_nvcc(NO_DRIVER) == (None, [fault])


def installed(tmp_path, system, **environment):
    """Builds a wheel. Returns its name, and what `python -m aalstm_cuda` says of it."""
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns("*.so", "*_left_out.txt", "__pycache__")
    for name in ("aalstm_cuda", "build_support", "python"):
        shutil.copytree(native.ROOT / name, source / name, ignore=ignored)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(native.ROOT / name, source)
    # In place of the kernels, which take a minute to compile.
    project = "project(none NONE)\ninstall(FILES LICENSE DESTINATION .)"
    (source / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.26)\n{project}")
    native.run([sys.executable, "-c", _BUILD, system], cwd=source, **environment)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    report = native.run([sys.executable, "-c", _REPORT, system], cwd=tmp_path / "site")
    return wheel.name, report.stdout


_BUILD = """
import sys, types
from build_support import backend, toolkit
toolkit.platform = types.SimpleNamespace(system=lambda name=sys.argv.pop(): name)
backend.build_wheel("..")
"""
# An editable install would supply the modules that this one lacks.
_REPORT = """
import platform, runpy, sys, torch
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
platform.system = lambda name=sys.argv.pop(): name
runpy.run_module("aalstm_cuda", run_name="__main__")
"""


@pytest.mark.slow
def test_the_reason_for_leaving_the_module_out_reaches_run_time(tmp_path):
    _, report = installed(tmp_path, "Linux", AALSTM_CUDA="0")
    assert "left it out, because AALSTM_CUDA was 0. Unset it; then run `pip install" in report


@pytest.mark.slow
def test_windows_installs_no_native_module_and_says_so(tmp_path):
    name, report = installed(tmp_path, "Windows", AALSTM_CUDA="")
    assert name.endswith("-py3-none-any.whl")
    assert '"auto" picks "reference"' in report
    assert "cpu: cannot run: its kernels are not built on Windows" in report


_LIBCUDA = """
extern "C" {
int cuInit(unsigned) { return INIT; }
int cuDriverGetVersion(int* version) { return *version = 13010, 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int index) { return *device = index + 7, 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  const int capabilities[2][2] = {{8, 6}, {12, 0}};
  return *value = capabilities[device - 7][which - 75], 0;
}
}
"""


@pytest.mark.parametrize(("status", "cards"), [(0, [86, 120]), (100, [])])
def test_the_driver_is_asked_for_its_version_and_cards(tmp_path, status, cards):
    native.skip_unless_linux_x86()
    (tmp_path / "cuda.cpp").write_text(_LIBCUDA)
    build = ["g++", "-shared", "-fPIC", f"-DINIT={status}", "cuda.cpp", "-o", "libcuda.so.1"]
    native.run(build, cwd=tmp_path)
    ask = [sys.executable, "-c", "from build_support import driver; print(driver.query())"]
    assert native.run(ask, LD_LIBRARY_PATH=str(tmp_path)).stdout == f"{Driver((13, 1), cards)}\n"
