"""`python -m aalstm_cuda`: reports what is built, and checks each kernel against the reference."""

import argparse
import sys
import warnings

import torch

from . import backends
from ._call import DTYPES
from .backends import selfcheck
from .backends.contract import Kernel
from .backends.gpu import GpuKernel

_CASES = [
    selfcheck.Case(),
    selfcheck.Case(40),  # two slices of a cluster, and whole quads of `per_step`
    selfcheck.Case(parts=selfcheck.PLAIN | selfcheck.REGULARISED | {"input_index"}),
]


def _check(name: str, device: torch.device) -> bool:
    """Prints a line for each dtype and algorithm that can run. False if any result is wrong."""
    kernel, passed = backends.KERNELS[name], True
    reasons = {dtype: kernel.why_unavailable(device, dtype) for dtype in DTYPES}
    if all(reasons.values()):
        print(f"  {name}: cannot run: {reasons[torch.float32]}")
        return True
    for dtype, reason in reasons.items():
        label = f"  {name} {str(dtype).removeprefix('torch.'):8}"
        if reason:
            print(f"{label} cannot run: {reason}")
        elif isinstance(kernel, GpuKernel):
            for algorithm, variant in kernel.variants(device, dtype).items():
                passed &= _compare(f"{label} {algorithm:11}", variant, device, dtype)
        else:
            passed &= _compare(label, kernel, device, dtype)
    return passed


def _compare(label: str, kernel: Kernel, device: torch.device, dtype: torch.dtype) -> bool:
    limit = selfcheck.tolerance(kernel, dtype)
    try:
        error = max(selfcheck.largest_error(kernel, device, dtype, case) for case in _CASES)
    except Exception as raised:  # the other kernels are still worth reporting
        cause = raised.__cause__ if isinstance(raised, selfcheck.KernelError) else raised
        print(f"{label} FAILED: {type(cause).__name__}: {cause}")
        return False
    verdict = "ok" if error <= limit else "MISMATCH"
    print(f"{label} {verdict}: relative error {error:.1e}, limit {limit:.1e}")
    return error <= limit


def main() -> int:
    argparse.ArgumentParser(prog="python -m aalstm_cuda", description=__doc__).parse_args()
    print(f"torch {torch.__version__}")
    for name, kernel in backends.KERNELS.items():
        print(f"{name} backend: {kernel.describe()}")

    passed = True
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for device in (torch.device("cpu"), *gpus):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the reasons are printed below
            chosen = backends.choose("auto", device, torch.float32, probes=True)
        print(f'\nOn {device}, "auto" picks "{chosen}".')
        for name in backends.KERNELS:
            passed &= _check(name, device)
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ValueError as error:  # a bad AALSTM_CPU_ISA or AALSTM_CUDA_ALGORITHM
        sys.exit(f"error: {error}")
