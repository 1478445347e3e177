"""The route from a layer's call to its kernel, and the derivative of `aalstm::layer`.

The derivative is registered on the operator, not wrapped around it, so that a compiled or exported
graph that holds the operator is still differentiable.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _internals, _operators
from ._forms import in_layout, plain_inputs, steps_first
from ._operators import as_extras, in_memory, needs_operator
from ._ragged import Packing, Ragged
from ._validation import is_autocasting
from .backends import KERNELS, reference, warn_of_reference
from .backends.contract import (
    Extras,
    Flat,
    Form,
    Inputs,
    Outputs,
    map_present,
    unflatten,
)

_TRANSFORMS = "torch.func or forward-mode AD"


class _Call(NamedTuple):
    """All of a call but its differentiable tensors."""

    backend: str
    lengths: Any  # as the kernel takes them
    extras: Extras | None
    form: Form | None = None
    ragged: Ragged | None = None  # with a form
    is_operator: bool = False


def run_layer(
    flat: list[Any], extras: Extras | None, form: Form, ragged: Ragged | None, backend: str
) -> Sequence[Tensor]:
    """Returns y, h_n and c_n. `flat` is as from `Inputs.flatten()`."""
    lengths: Any = None if ragged is None else ragged.given
    tensors = [*flat, lengths] if isinstance(lengths, Tensor) else flat
    if extras is not None:
        tensors = [*tensors, *extras.tensors()]
    is_visible = backend == "reference" or needs_operator(tensors) or _internals.is_transformed()
    is_undone = is_visible or not KERNELS[backend].takes_forms
    if is_undone:
        flat, lengths = plain_inputs(flat, form, ragged), ragged and ragged.on_device()
        call = _Call(backend, lengths, extras)
    elif ragged is None or (type(ragged) is Ragged and type(lengths) is list):
        call = _Call(backend, lengths, extras, form, ragged)
    else:
        call = _Call(backend, _hand_over(ragged, form), extras, form, ragged)

    if is_visible:
        y, h_n, c_n = _run_visibly(flat, call)
    elif _needs_gradient(flat):
        y, h_n, c_n = _FusedLayer.apply(call, *flat)
    else:
        y, h_n, c_n, _ = KERNELS[backend].forward(flat, call.lengths, extras, call.form, False)
    return in_layout(y, form.y_layout, ragged) if is_undone else y, h_n, c_n


def _hand_over(ragged: Ragged, form: Form) -> Tensor | None:
    """A packing, or lengths that nobody has checked, for a kernel that takes forms."""
    if not isinstance(ragged, Packing):
        assert isinstance(ragged.given, Tensor)
        lengths = ragged.given.to(ragged.device, torch.int64)
        # Backward reads them again, and the caller may by then have refilled theirs.
        form.lengths_copy = lengths.new_empty(lengths.shape)
        return lengths
    form.batch_sizes = ragged.given
    form.ranks = None if ragged.ranks is None else ragged.ranks.to(ragged.device)
    return None


def _run_visibly(flat: Flat, call: _Call) -> Sequence[Tensor]:
    """As an operator that whatever is watching can see, or as the reference's arithmetic."""
    backend, lengths, extras = call.backend, call.lengths, call.extras
    if _internals.is_exporting_onnx():
        return _for_onnx(flat, lengths, extras)
    if not torch.compiler.is_compiling() and torch.jit.is_tracing():  # type: ignore[attr-defined]
        return _for_jit_trace(flat, lengths, backend, extras or ())
    if backend != "reference" and _internals.is_transformed():
        backend = warn_of_reference(_TRANSFORMS)
    if backend == "reference":
        return _reference(unflatten(flat, extras), lengths)
    outputs: Sequence[Tensor] = _operators.layer(flat, lengths, backend, *extras or ())
    return outputs


def _needs_gradient(inputs: Flat) -> bool:
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        for tensor in inputs:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def _for_onnx(inputs: Flat, lengths: Tensor | None, extras: Extras | None) -> Outputs:
    """The reference with torch's scan for its loop, which becomes an ONNX Scan of any length."""
    # scan refuses arguments that share memory, and ONNX has no use for gradients.
    separate = map_present(lambda tensor: tensor.detach().clone(), inputs)
    return reference.layer(unflatten(separate, extras), lengths, _internals.scan())


def _for_jit_trace(
    inputs: Flat, lengths: Tensor | None, backend: str, extras: Sequence[Any]
) -> Sequence[Tensor]:
    """The tracer cannot record a list that holds None, and would unroll the reference's loop."""
    tensors = [tensor for tensor in inputs if tensor is not None]
    is_present = [int(tensor is not None) for tensor in inputs]
    outputs: Sequence[Tensor] = torch.ops.aalstm.traced_layer(
        tensors, is_present, lengths, backend, *extras
    )
    return outputs


def _traced_layer(
    tensors: Sequence[Tensor],
    is_present: Sequence[int],
    lengths: Tensor | None,
    backend: str,
    *extras: Any,
) -> tuple[Tensor, ...]:
    remaining = iter(tensors)
    flat = [next(remaining) if present else None for present in is_present]
    flat += remaining  # projections, which the first releases' traces leave out of `is_present`
    return tuple(_run_visibly(flat, _Call(backend, lengths, as_extras(extras))))


def _reference(inputs: Inputs[Tensor], lengths: Tensor | None) -> Outputs:
    # The arguments have been cast already, and the state must stay in float32.
    if is_autocasting(inputs.x.device):
        with torch.autocast(inputs.x.device.type, enabled=False):
            return reference.layer(inputs, lengths)
    return reference.layer(inputs, lengths)


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        backend, lengths, extras, form, ragged, is_operator = call
        if is_operator:
            y, h_n, c_n, reserve = _operators.layer_forward(inputs, lengths, backend, *extras or ())
        else:
            y, h_n, c_n, reserve = KERNELS[backend].forward(inputs, lengths, extras, form, True)
        if form is not None and form.lengths_copy is not None:
            lengths, form.lengths_copy, ragged = form.lengths_copy, None, None
        # Tensors go where hooks, and the check for edits, see them.
        others = [*extras.tensors()] if extras else []
        if isinstance(lengths, Tensor):
            others.append(lengths)
        elif form is not None and form.ranks is not None:
            others.append(form.ranks)
        ctx.save_for_backward(y, reserve, *inputs, *others)
        ctx.call = backend, lengths, extras, form, ragged
        ctx.set_materialize_grads(False)
        return y, h_n, c_n

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        backend, lengths, extras, form, ragged = ctx.call
        y, reserve, *inputs = saved = ctx.saved_tensors
        _, *wanted = ctx.needs_input_grad
        if len(inputs) > len(wanted):
            inputs, others = inputs[: len(wanted)], inputs[len(wanted) :]
            lengths = others[-1] if isinstance(lengths, Tensor) else lengths
            extras = extras and extras.with_tensors(others)
        is_watched = needs_operator(saved + grad_outputs)
        must_differentiate = torch.is_grad_enabled() or _internals.is_transformed()
        if not (is_watched and torch.compiler.is_compiling()):
            for gradient in grad_outputs:
                if gradient is not None and _internals.is_batched_gradient(gradient):
                    must_differentiate = True
        if not (is_watched or must_differentiate):
            return None, *KERNELS[backend].backward(
                inputs, lengths, extras, form, y, reserve, in_memory(grad_outputs), wanted
            )
        if ragged is not None:
            lengths = ragged.on_device()
        call = _Call(backend, lengths, extras, form, ragged)
        if must_differentiate:
            warn_of_reference("a backward pass that is itself differentiated or batched")
            gradients = _differentiable_gradients(inputs, call, grad_outputs, wanted)
        else:
            gradients = _gradients_by_operator(inputs, call, y, reserve, grad_outputs, wanted)
        remaining = iter(gradients)
        return None, *[next(remaining) if want else None for want in wanted]


def _gradients_by_operator(
    inputs: list[Any],
    call: _Call,
    y: Tensor,
    reserve: Tensor,
    grad_outputs: Flat,
    wanted: Sequence[bool],
) -> Sequence[Tensor]:
    """The operator takes no form, which a forward pass that nothing was watching may have had."""
    (dy, *others), form, ragged = grad_outputs, call.form, call.ragged
    if form is not None:
        inputs, y = plain_inputs(inputs, form, ragged), steps_first(y, form.y_layout, ragged)
        dy = None if dy is None else steps_first(dy, form.y_layout, ragged)
    gradients: list[Tensor] = _operators.layer_backward(
        inputs, call.lengths, call.backend, y, reserve, [dy, *others], wanted, *call.extras or ()
    )
    if form is not None and wanted[0]:  # autograd itself restores each gradient's dtype
        # Not in place: under compiled autograd, an operator's list of results is immutable.
        return [in_layout(gradients[0], form.x_layout, ragged), *gradients[1:]]
    return gradients


def _differentiable_gradients(
    inputs: Flat, call: _Call, grad_outputs: Flat, wanted: Sequence[bool]
) -> Sequence[Tensor]:
    """Runs the layer again through the reference, whose backward can itself be transformed."""
    create_graph, form = torch.is_grad_enabled(), call.form
    with torch.enable_grad():
        # Aliases, so that each argument gets only its own gradient even when one was computed from
        # another, or one tensor was passed twice.
        aliases = map_present(lambda tensor: tensor.view_as(tensor), inputs)
        plain = aliases if form is None else plain_inputs(aliases, form, call.ragged)
        outputs = _reference(unflatten(plain, call.extras), call.lengths)
        if form is not None:
            outputs = outputs._replace(y=in_layout(outputs.y, form.y_layout, call.ragged))
    targets = [
        alias for alias, want in zip(aliases, wanted, strict=True) if want and alias is not None
    ]
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, grad_outputs, strict=True)
        if gradient is not None and output.requires_grad
    ]
    if not pairs:
        return [torch.zeros_like(target) for target in targets]
    reached, gradients = zip(*pairs, strict=True)
    return torch.autograd.grad(
        reached, targets, gradients, create_graph=create_graph, materialize_grads=True
    )


def _layer_with_autograd(inputs: Flat, lengths: Tensor | None, backend: str, *extras: Any) -> Any:
    if _internals.is_transformed():  # reached from an exported graph, which skips run_layer
        warn_of_reference(_TRANSFORMS)
        return tuple(_reference(unflatten(inputs, as_extras(extras)), lengths))
    if _needs_gradient(inputs):
        return _FusedLayer.apply(
            _Call(backend, lengths, as_extras(extras), is_operator=True), *inputs
        )
    with _internals.below_autograd():
        return _operators.layer(inputs, lengths, backend, *extras)


_operators.library.impl("layer", _layer_with_autograd, "Autograd")
_operators.library.define(
    "traced_layer(Tensor[] tensors, int[] is_present, Tensor? lengths, str backend, "
    f"{_operators.EXTRAS}) -> (Tensor y, Tensor h_n, Tensor c_n)"
)
_operators.library.impl("traced_layer", _traced_layer, "CompositeImplicitAutograd")
