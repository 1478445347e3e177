"""The CPU kernel's tests again, under AddressSanitizer and UBSan.

This build compiles the AVX-512 vectors and tiles to AVX2 instructions, so all three tilings run on
any recent x86-64 machine. So does the bfloat16 kernel, with its dot product spelled out. UBSan runs
on the portable build, which has the same source.
"""

import re
import shutil
import sys

import pytest

from ..helpers import native

BFLOAT16 = "tests/cpu/test_bfloat16.py"


@pytest.mark.native_build
def test_the_cpu_kernel_is_clean(tmp_path):
    native.skip_unless_linux_x86()
    options = ["-DAALSTM_SANITIZE=address,undefined", "-DAALSTM_AVX512_ON_AVX2=ON"]
    native.cmake_build(native.ROOT, tmp_path / "build", "_cpu", *options)
    for folder in ("aalstm_cuda", "bench", "tests"):
        shutil.copytree(
            native.ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so")
        )
    shutil.copy(native.ROOT / "pyproject.toml", tmp_path)
    (module,) = tmp_path.glob("build/**/_cpu.*.so")
    shutil.copy(module, tmp_path / "aalstm_cuda")

    files = ["tests/backends/test_agreement.py", "tests/cpu/test_kernel.py", BFLOAT16]
    files += [
        f"tests/switch/test_gru.py::test_{n}" for n in ("each_kernel", "several_chunks_on_a_cpu")
    ]
    # The other 16-bit calls are converted, and threads divide the work alike in every build.
    selection = "(target(backend='cpu') or not target) and not (not_sanitized or target(bits=16))"
    selection += " and not (threads and target(name='cpu-portable'))"
    command = [sys.executable, "-m", "pytest", "-v", "--capture=sys", "-m", selection, *files]
    output = native.run(
        command, cwd=tmp_path, HYPOTHESIS_PROFILE="few", **native.address_sanitizer_environment()
    ).stdout
    assert set(re.findall(r"cpu-(\w+).* PASSED", output)) == {"avx512", "avx2", "portable"}
    assert set(re.findall(rf"{BFLOAT16}::.* (PASSED|SKIPPED)", output)) == {"PASSED"}
