"""Runs both passes through Triton's compiler and launcher, and prints its release.

A process of its own, because it may be given another Triton, and must not have the interpreter.
"""

import re

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from aalstm_cuda import backends
from aalstm_cuda.backends.triton import OLDEST, TritonKernel, version

from .. import simulated_card
from .problems import Problem, on_target
from .targets import Target, set_precision


class TorchsLaunches(TorchDispatchMode):
    """Counts each operator that writes memory as one launch."""

    count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.count += not (operator.is_view or re.search("empty|_unsafe_view", str(operator)))
        return operator(*arguments, **options or {})


def launches(kind, problem, dtype):
    """Triton's and torch's, in both passes."""
    kernel, counter = TritonKernel(kind, checks=False), TorchsLaunches()

    def counted(method):
        def run(*arguments):
            with counter:
                return method(*arguments)

        return run

    kernel.forward, kernel.backward = counted(kernel.forward), counted(kernel.backward)
    backends.KERNELS["triton"] = kernel
    layer, tensors = problem.make(dtype)
    before = simulated_card.stub().count_driver_launches()
    problem.solve(on_target(layer, target, dtype), tensors)
    return simulated_card.stub().count_driver_launches() - before, counter.count


set_precision("ieee")
problem, target = Problem(hidden=300, lengths=(5, 2, 4)), Target("triton", "triton", "cuda")
if simulated_card.is_in_use:  # whose driver only counts the launches, so no check could pass
    # Each pass has one more, for the initial state.
    assert launches("per_step", problem, torch.float32)[0] == 2 * (problem.steps + 1)
    if version() > OLDEST:
        paper = Problem(40, 16, 300, 300, tuple(range(40, 8, -2)), state=False)
        own, torchs = launches(None, paper, torch.float16)
        print(own, torchs)
        assert own == 2
        assert own + torchs <= 25
else:
    problem.check(target, torch.float32)
print(*version(), sep=".")
