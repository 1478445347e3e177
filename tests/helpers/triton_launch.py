"""Runs both passes through Triton's compiler and launcher, a launch a step, and prints its release.

A process of its own, because it may be given another Triton, and must not have the interpreter.
"""

import torch

from aalstm_cuda import backends
from aalstm_cuda.backends.triton import TritonKernel, version

from .. import simulated_card
from .problems import Problem, on_target
from .targets import Target, set_precision

set_precision("ieee")
problem, target = Problem(hidden=300, lengths=(5, 2, 4)), Target("triton", "triton", "cuda")
if simulated_card.is_in_use:  # whose driver only counts the launches, so no check could pass
    backends.KERNELS["triton"] = TritonKernel(checks=False)
    layer, tensors = problem.make(torch.float32)
    problem.solve(on_target(layer, target, torch.float32), tensors)
    # Backward has one more, for the gradient of h0.
    assert simulated_card.stub().count_driver_launches() == 2 * problem.steps + 1
else:
    problem.check(target, torch.float32)
print(*version(), sep=".")
