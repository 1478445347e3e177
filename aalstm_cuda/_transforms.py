"""What torch.func, forward-mode AD and higher derivatives get: the reference's arithmetic."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._call import Call, OutputGradients, Outputs
from ._padding import Padded
from ._validation import is_autocasting
from .backends import reference, warn_of_reference


def run_reference(padded: Call) -> Outputs:
    # The arguments have been cast already, and the state must stay in float32.
    if is_autocasting(padded.x.device.type):
        with torch.autocast(padded.x.device.type, enabled=False):
            return reference.layer(padded)
    return reference.layer(padded)


def reference_gradients(
    call: Call, grads: OutputGradients, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """Runs the layer again through the reference, whose backward can itself be transformed."""
    if call.aspect is not None or call.extras is not None:  # torch has none for a plain LSTM either
        warn_of_reference("a backward pass that is itself differentiated or batched")
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, so that each argument gets only its own gradient even when one was computed from
        # another, or one tensor was passed twice.
        aliased = call.map_inputs(lambda tensor: tensor.view_as(tensor))
        padded = Padded(aliased)
        outputs = padded.restore(run_reference(padded.call))
    pairs = zip(aliased.inputs(), wanted, strict=True)
    targets = [alias for alias, want in pairs if want and alias is not None]
    reached = [
        (y, g) for y, g in zip(outputs, grads, strict=True) if g is not None and y.requires_grad
    ]
    found: Sequence[Tensor] = [torch.zeros_like(target) for target in targets if not reached]
    if reached:
        ys, dys = zip(*reached, strict=True)
        found = torch.autograd.grad(ys, targets, dys, None, create_graph, materialize_grads=True)
    remaining = iter(found)
    return [next(remaining) if want else None for want in wanted]
