"""The CPU kernel's source under compilers other than the one that built it."""

import shutil

import pytest

from ..helpers import native

_AVX512 = ["-DAALSTM_VECTOR_BYTES=64", "--target=x86_64-linux-gnu", "-mavx512f", "-mfma"]
_BFLOAT16 = ["-mavx512bw", "-mavx512bf16", "-DAALSTM_BFLOAT16_ALONE"]


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("clang++", _AVX512),
        ("clang++", _AVX512 + _BFLOAT16),
        ("aarch64-linux-gnu-g++", ["-DAALSTM_VECTOR_BYTES=16"]),
    ],
    ids=["clang", "clang-bfloat16", "aarch64"],
)
def test_the_kernel_compiles_without_warnings(compiler, flags):
    native.skip_unless_linux_x86()
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    checks = ["-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Werror"]
    build = ["-DAALSTM_ISA=any", "-DAALSTM_REGISTERS=32", *flags]
    result = native.run([compiler, *checks, *build, "csrc/cpu/kernel.cpp"], check=False)
    assert result.returncode == 0, result.stdout[-3000:]
