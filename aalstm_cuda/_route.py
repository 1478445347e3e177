"""Which backend takes a call, and whether directly or where compilers and tracers can see it."""

import torch

from . import _internals, _projection, _watching, backends
from ._call import Call, Outputs
from ._function import run_fused
from ._padding import Padded
from ._tracing import run_visibly
from .backends import reference
from .backends.gpu import FailedCheckError


def run(requested: str, call: Call) -> Outputs:
    """On the backend that was requested, or that "auto" picks."""
    is_compiling = torch.compiler.is_compiling()
    backend = backends.choose(requested, call.x.device, call.dtype, is_compiling)
    if is_compiling:
        return _run_on(backend, requested, call)
    try:
        return _run_on(backend, requested, call)
    except FailedCheckError:  # so `choose` now passes that backend over, or refuses it
        return run(requested, call)


def _run_on(backend: str, requested: str, call: Call) -> Outputs:
    if (
        call.weight_hr
        and backends.lacks_projections(backend)
        and not _internals.is_exporting_onnx()
    ):
        if _projection.can_fold(call):
            folded = _projection.Folded(call)
            return folded.restore(_run_on(backend, requested, folded.call))
        backend = backends.for_masked_projection(requested)

    inputs = call.inputs()
    is_plain = call.extras is None and call.lengths is None
    is_watched = _watching.is_watched(inputs if is_plain else inputs + call.constants())
    if is_watched or backend == "reference" or _internals.is_transformed():
        if call.is_one_step:  # which has no loop to hide, so they get its arithmetic
            return reference.cell(call)
        padded = Padded(call)
        return padded.restore(run_visibly(backend, padded.call))
    if backends.KERNELS[backend].needs_padding:
        padded = Padded(call)
        return padded.restore(run_fused(backend, padded.call, padded.call.inputs()))
    return run_fused(backend, call, inputs)
