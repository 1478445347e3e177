"""The autograd Function of every fused backend."""

from typing import Any

import torch
from torch import Tensor

from . import _internals, _operators, _watching
from ._call import Call, DeviceLengths, Outputs
from ._transforms import reference_gradients
from .backends import KERNELS


def run_fused(backend: str, call: Call, inputs: list[Any], by_operator: bool = False) -> Outputs:
    """`inputs` are the call's own, which its caller has already listed."""
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        for tensor in inputs:
            if tensor is not None and tensor.requires_grad:
                outputs: Outputs = FusedLayer.apply((backend, call, by_operator), *inputs)
                return outputs
    if by_operator:
        with _internals.below_autograd():
            return _operators.layer(backend, call)
    return KERNELS[backend].forward(call, False).outputs()


class FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: tuple[str, Call, bool], *inputs: Tensor | None) -> Outputs:
        backend, call, by_operator = request
        y, h_n, c_n, reserve, lengths = (
            _operators.forward(backend, call)
            if by_operator
            else KERNELS[backend].forward(call, True)
        )
        if lengths is not None:
            call = call._replace(lengths=DeviceLengths(lengths))
        # Tensors are kept only where hooks, and the check for edits, see them.
        ctx.save_for_backward(reserve, *inputs, *call.constants())
        ctx.backend, ctx.call = backend, call.without_tensors()
        ctx.set_materialize_grads(False)
        return y, h_n, c_n

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        reserve, call = saved[0], ctx.call.with_tensors(saved[1:-4], saved[-4:])
        is_watched = _watching.is_watched(saved + grads)
        if _internals.is_backward_transformed(grads, is_watched):
            return None, *reference_gradients(call, grads, wanted)
        if is_watched:
            return None, *_operators.backward(ctx.backend, call, reserve, grads, wanted)
        grads = _internals.without_lazy_zeros(grads)
        return None, *KERNELS[ctx.backend].backward(call, reserve, grads, wanted)
