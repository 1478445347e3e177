"""What each compiler, tracer and exporter is given in place of a direct call of a kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _internals, _migrations, _operators
from ._call import Call, Inputs, Outputs
from ._function import run_fused
from ._transforms import run_reference
from .backends import reference, warn_of_reference

_TRANSFORMS = "torch.func or forward-mode AD"


def run_visibly(backend: str, padded: Call) -> Outputs:
    """As an operator that whatever is watching can see, or as the reference's arithmetic."""
    if _internals.is_exporting_onnx():
        # torch's scan becomes an ONNX Scan of any length. It refuses arguments that share memory.
        separate = padded.map_inputs(lambda tensor: tensor.detach().clone())
        return reference.layer(separate, _internals.scan())
    if not torch.compiler.is_compiling() and torch.jit.is_tracing():  # type: ignore[attr-defined]
        # The tracer cannot record a list that holds None, and would unroll the reference's loop.
        inputs, *rest = _operators.as_arguments(backend, padded)
        tensors, is_present = (
            [t for t in inputs if t is not None],
            [int(t is not None) for t in inputs],
        )
        y, h_n, c_n = torch.ops.aalstm.traced_layer(
            tensors, is_present, *rest, *padded.extras or ()
        )
        return y, h_n, c_n
    if backend != "reference" and _internals.is_transformed():
        backend = warn_of_reference(_TRANSFORMS)
    return run_reference(padded) if backend == "reference" else _operators.layer(backend, padded)


def _traced_layer(
    tensors: Sequence[Tensor], is_present: list[int], lengths: Any, backend: str, *extras: Any
) -> Outputs:
    remaining, is_present = iter(tensors), _migrations.traced_presence(is_present, len(tensors))
    inputs = [next(remaining) if present else None for present in is_present]
    return run_visibly(backend, _operators.as_call(inputs, lengths, extras))


def _layer_with_autograd(
    inputs: Inputs, lengths: Any, backend: str, *extras: Any, **_: str
) -> Outputs:
    """On the operator, not around it, so that a graph that holds it is still differentiable."""
    call = _operators.as_call(inputs, lengths, extras)
    if _internals.is_transformed():  # an exported graph comes here without run_visibly
        warn_of_reference(_TRANSFORMS)
        return run_reference(call)
    return run_fused(backend, call, list(inputs), by_operator=True)


_operators.library.impl("layer", _layer_with_autograd, "Autograd")
_operators.library.define(
    "traced_layer(Tensor[] tensors, int[] is_present, Tensor? lengths, str backend, "
    f"{_operators.EXTRAS}) -> (Tensor y, Tensor h_n, Tensor c_n)"
)
_operators.library.impl("traced_layer", _traced_layer, "CompositeImplicitAutograd")
