"""Builds native code for tests, and runs Python under a sanitizer's runtime."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = str(Path(sys.executable).parent)
IS_LINUX_X86 = (sys.platform, platform.machine()) == ("linux", "x86_64")


def skip_unless_linux_x86():
    if not IS_LINUX_X86:
        pytest.skip("the emulator and the sanitizer builds need Linux on x86-64")


def run(command, cwd=ROOT, check=True, **environment):
    path = SCRIPTS + os.pathsep + os.environ["PATH"]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={**inherited, "PATH": path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout[-6000:]
    return result


def cmake_build(source, folder, target, *options):
    python = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
    # Named, because the cache would remember that of another environment, which may be gone.
    ninja = shutil.which("ninja", path=SCRIPTS) or "ninja"
    generator = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
    run(["cmake", "-S", source, "-B", folder, *generator, *python, *options])
    run(["cmake", "--build", folder, "--target", target])


def address_sanitizer_environment():
    # libstdc++ must be loaded with the runtime, or it cannot intercept C++ exceptions.
    libraries = [
        run(["g++", f"-print-file-name={n}"]).stdout.strip() for n in ("libasan.so", "libstdc++.so")
    ]
    # Python leaks by design. Bytes of 255 make uninitialised floats NaN.
    options = "detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=1000000000"
    return {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options}
