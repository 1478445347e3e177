"""Plants faults in a copy of the CUDA sources. One build holds many, and one acts at a time."""

import re
import shutil

from ..helpers import native
from . import FOLDER, _load, import_module

FLAGS = ["-std=c++17", "-fno-strict-aliasing", "-march=native", "-DAALSTM_EMULATED"]
FLAGS += [f"-I{native.ROOT / 'tests/emulator'}", "-include", "runtime.h"]


def plant(folder, faults):
    """`faults` has edits by name: (file, old text or a pattern, new text).

    In the new text, PLANTED is true if the fault acts.
    """
    sources = shutil.copytree(native.ROOT / "csrc", folder / "csrc") / "cuda"
    for source in [*sources.rglob("*.h"), *sources.rglob("*.cuh")]:  # so that no edit needs one
        source.write_text(re.sub(r"//.*", "", source.read_text()))
    for fault, edits in faults.items():
        for name, old, new in edits:
            new = new.replace("PLANTED", f'emulator::is_planted("{fault}")')
            pattern = old if isinstance(old, re.Pattern) else re.escape(old)
            text, count = re.subn(pattern, new, (sources / name).read_text())
            assert count, f"{name} no longer has {old!r}"
            (sources / name).write_text(text)
    return sources


def faulty_module(folder, faults, precision):
    """The emulated module with one precision's kernels compiled again, from planted sources."""
    _load()
    others = [each for each in FOLDER.glob("CMakeFiles/*.dir/**/*.o") if precision not in str(each)]
    options = ["-O1", "-fPIC", "-fvisibility=hidden", f"-DAALSTM_PRECISION={precision}"]
    sources = plant(folder, faults)
    kernels = [f"-I{sources}", "-x", "c++", sources / "kernels.cu", "-x", "none"]
    native.run(["g++", *FLAGS, *options, "-shared", *kernels, *others, "-o", folder / "_cuda.so"])
    return import_module(folder / "_cuda.so", "faulty")
