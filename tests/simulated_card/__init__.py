"""Two cards that are not there. torch gets real CUDA tensors, and the emulator runs our kernels.

docs/gpu.md says what that does and does not show.
"""

import ctypes
import os
import sys
from pathlib import Path

import torch
from filelock import FileLock

from .. import emulator
from ..helpers import native

HERE = Path(__file__).parent
FOLDER = emulator.FOLDER / "simulated_card"
STUB = FOLDER / "libcuda.so.1"

is_in_use = str(STUB) in os.environ.get("LD_PRELOAD", "")


def stub():
    return ctypes.CDLL(str(STUB))


def _headers():
    folders = (Path(folder, "nvidia/cu13/include") for folder in sys.path)
    needed = ("cuda_runtime_api.h", "crt/host_defines.h")
    return next((f for f in folders if all((f / name).exists() for name in needed)), None)


def why_unavailable():
    """Why the card cannot be simulated here, or None."""
    if not native.IS_LINUX_X86:
        return "the simulated card needs Linux on x86-64"
    if not (torch.version.cuda or "").startswith("13.") or torch.__version__ < "2.9":
        return f"the simulated card needs torch 2.9 or later for CUDA 13, not {torch.__version__}"
    if _headers() is None:
        return "the simulated card needs the dev extra's nvidia-cuda-runtime and nvidia-cuda-crt"
    return None


def environment():
    """Builds the card. A Python that starts with these variables has it, as do its children."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(emulator.FOLDER / "lock"):
        source = Path(emulator.__file__).parent
        native.cmake_build(source, emulator.FOLDER, "card", f"-DCUDA_HEADERS={_headers()}")
    paths = [HERE / "site", native.ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "LD_PRELOAD": str(STUB),
        "TRITON_LIBCUDA_PATH": str(FOLDER),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
