"""Whether to build the CUDA module, and with which nvcc."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import NamedTuple

from . import architectures, driver, wheels

_USUAL_HOME = "/usr/local/cuda"

# 12.4 has the split grid barrier.
_PROBE = """
cmake_minimum_required(VERSION 3.26)
project(probe LANGUAGES CXX CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4)
  message(FATAL_ERROR "This is CUDA ${CMAKE_CUDA_COMPILER_VERSION}, expected 12.4 or later")
endif()
"""


class Plan(NamedTuple):
    options: list[str]  # CMake's, that turn the CUDA module on
    left_out: str = ""  # or why it is not built, and what to do before installing again


def compiles_anything() -> bool:
    """The kernels use GCC's vector extensions, and Python on Windows is built with MSVC."""
    return platform.system() != "Windows"


def users_options() -> list[str]:
    return shlex.split(os.environ.get("CMAKE_ARGS", ""))


def requirements() -> list[str]:
    """What pip must add to the build's environment."""
    machine = _target()
    if _why_unbuildable(machine) or not _may_fetch(machine) or _find_nvcc(machine)[0]:
        return []
    return [wheels.requirement(machine.cards)]


def plan() -> Plan:
    machine = _target()
    if not (reason := _why_unbuildable(machine)):
        nvcc, passed_over = _find_nvcc(machine)
        for each in passed_over:
            print(f"Passed over: {each}")
        if nvcc:
            chosen = ";".join(_architectures(nvcc, machine))
            print(f"Building the CUDA module with {nvcc}, for {chosen}")
            return Plan([*_compiler_options(nvcc), f"-DCMAKE_CUDA_ARCHITECTURES={chosen}"])
        found = f"no usable nvcc was found: {'; '.join(passed_over) or 'there is none'}"
        reason = f"{found}. {_cure(machine)}"
    if _switch() == "1":
        raise RuntimeError(f"AALSTM_CUDA is 1, but {reason}")
    print(f"Leaving out the CUDA module: {reason}")
    return Plan([], reason)


def _target() -> driver.Driver:
    """A module that is required where no card is visible is for another machine, and its driver."""
    machine = driver.query()
    return driver.Driver(None, []) if _switch() == "1" and not machine.cards else machine


def _why_unbuildable(machine: driver.Driver) -> str:
    """What no nvcc would overcome."""
    oldest = f"the kernels need sm_{architectures.OLDEST} or later"
    if _switch() == "0":
        return "AALSTM_CUDA was 0. Unset it"
    if platform.system() != "Linux":
        return "the CUDA module is only for Linux"
    if machine.cards and max(machine.cards) < architectures.OLDEST and not _wanted(machine):
        return f"the card is sm_{max(machine.cards)}, and {oldest}"
    if not _wanted(machine):
        return f"TORCH_CUDA_ARCH_LIST had only older cards, and {oldest}. Unset it"
    if machine.cuda and machine.cuda < (12, 0):
        return f"the driver runs only CUDA {_text(machine.cuda)}. Update it to 580 or later"
    return ""


def _may_fetch(machine: driver.Driver) -> bool:
    return machine.cuda[0] >= wheels.MAJOR if machine.cuda else _switch() == "1"


def _cure(machine: driver.Driver) -> str:
    if _may_fetch(machine):
        return (
            f"pip fetches one unless it has --no-build-isolation. If that was refused too, name a "
            f"compiler that it accepts in CUDAHOSTCXX, or a newer CUDA {wheels.MAJOR} in CUDA_HOME"
        )
    if machine.cuda:
        return (
            "Update NVIDIA's driver to 580 or later, so that pip can fetch one, or install a CUDA "
            "12 toolkit, 12.4 or later, and name it in CUDA_HOME"
        )
    return "Nor was NVIDIA's driver, so pip fetched none. Set AALSTM_CUDA=1"


def _text(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _switch() -> str:
    if (value := os.environ.get("AALSTM_CUDA", "")) not in ("", "0", "1"):
        raise ValueError(f"AALSTM_CUDA is {value!r}, expected 1 (require) or 0 (skip)")
    return value


def _wanted(machine: driver.Driver) -> list[str]:
    return architectures.wanted(os.environ.get("TORCH_CUDA_ARCH_LIST", ""), machine.cards)


def _architectures(nvcc: str, machine: driver.Driver) -> list[str]:
    codes = _wanted(machine)
    if machine.cuda and _version(nvcc) > machine.cuda:
        # A driver runs the machine code of a later toolkit of its major version, but not the PTX.
        codes += [f"{card}-real" for card in machine.cards if card >= architectures.OLDEST]
    listing = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    return architectures.within(list(map(int, re.findall(r"\d+", listing))), codes)


def _candidates() -> Iterator[str]:
    if named := os.environ.get("CUDACXX"):
        yield shlex.split(named)[0]
    else:
        homes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
        yield from (f"{home}/bin/nvcc" for home in homes if home)
        yield from (f"{folder}/nvcc" for folder in os.get_exec_path() if folder)
        yield f"{_USUAL_HOME}/bin/nvcc"
        yield from sorted(glob(f"{_USUAL_HOME}-*/bin/nvcc"), reverse=True)
    yield from (f"{folder}/nvidia/cu{wheels.MAJOR}/bin/nvcc" for folder in sys.path if folder)


def _find_nvcc(machine: driver.Driver) -> tuple[str | None, list[str]]:
    """The first that is of use, and what is wrong with each one before it."""
    passed_over: list[str] = []
    for nvcc in dict.fromkeys(filter(None, map(shutil.which, _candidates()))):
        if machine.cuda and (version := _version(nvcc))[0] > machine.cuda[0]:
            fault = f"is CUDA {_text(version)}, and the driver runs only {_text(machine.cuda)}"
        elif not (fault := _failure_to_compile(nvcc)):
            return nvcc, passed_over
        passed_over.append(f"{nvcc} {fault}")
    return None, passed_over


def _version(nvcc: str) -> tuple[int, int]:
    answer = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    match = re.search(r"release (\d+)\.(\d+)", answer)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _failure_to_compile(nvcc: str) -> str:
    """An nvcc may be too old, or refuse this C++ compiler or its headers."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "CMakeLists.txt").write_text(_PROBE)
        options = ["-GNinja", *_compiler_options(nvcc), *users_options()]
        probe = subprocess.run(
            ["cmake", "-S", folder, "-B", f"{folder}/build", *options],
            capture_output=True,
            text=True,
        )
        if probe.returncode == 0:
            return ""
        # CMake does not always repeat what the compiler said.
        Path(folder, "empty.cu").touch()
        alone = subprocess.run([nvcc, "-c", "empty.cu"], cwd=folder, capture_output=True, text=True)
    print(probe.stderr, alone.stderr)
    cause = re.search(r"(?:error: |This is CUDA |nvcc fatal).*", probe.stderr + alone.stderr)
    return f"cannot compile here ({cause[0]})" if cause else "cannot compile here"


def _compiler_options(nvcc: str) -> list[str]:
    # nvcc looks for its runtime in lib64, and pip's has it in lib.
    flags = [
        *shlex.split(os.environ.get("CUDACXX", ""))[1:],
        *shlex.split(os.environ.get("CUDAFLAGS", "")),
        *(f"-L{found.parent}" for found in Path(nvcc).parents[1].glob("lib/libcudart_static.a")),
    ]
    return [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_FLAGS={shlex.join(flags)}"]
