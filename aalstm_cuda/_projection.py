"""proj_size on a kernel that has no projection, as a plain layer whose state is not projected.

With m = o * tanh(c) and h = weight_hr m, the gates see (weight_hh weight_hr) m. So only the results
need projecting, and no step does. An initial h has no m. It starts in P further units, which hold
zeros after the first step: h = [weight_hr, I] m.

Zero weights would not keep those units at zero, since an infinite input times zero is NaN. So for a
real unit's sum z, their input and forget gates see z - K, and their output gate -z - K. Whatever z
is, either c or the output gate is then exactly zero, and no gradient passes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from ._call import NO_EXTRAS, Call, Outputs, Packing, Weights
from ._lengths import on_device

_K = 2.0**13  # far past where any sigmoid underflows, and within float16


def can_fold(call: Call) -> bool:
    """A mask on h differs between sequences, so no one matrix can hold it."""
    extras = call.extras or NO_EXTRAS
    return extras.h_scale is None and extras.zoneout_seeds is None


class Folded:
    """`call` is the plain layer, and `restore` projects its results."""

    def __init__(self, given: Call) -> None:
        self._hidden = given.weight_hr[0].shape[1]
        self.call, self._to_h = _folded(given, self._hidden)

    def restore(self, outputs: Outputs) -> Outputs:
        (y, m_n, c_n), call, to_h, hidden = outputs, self.call, self._to_h, self._hidden
        m, *cells = y.unbind() if (call.extras or NO_EXTRAS).return_cells else [y]
        parts = [linear(*pair) for pair in zip(m.chunk(len(to_h), -1), to_h, strict=True)]
        y = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        if call.lengths is not None and not isinstance(call.lengths, Packing):
            # Or a NaN in the padding of y's gradient would reach that of weight_hr.
            steps = y.shape[int(call.batch_first)]
            lengths = on_device(call.lengths, steps, y.device)
            is_padding = torch.arange(steps, device=y.device)[:, None] >= lengths
            y = y.masked_fill((is_padding.T if call.batch_first else is_padding)[..., None], 0)
        if cells:
            c = cells[0].unflatten(-1, (len(to_h), m_n.shape[2]))[..., :hidden].flatten(-2)
            y = torch.stack([pad(y, (0, c.shape[-1] - y.shape[-1])), c])
        h_n = torch.stack([linear(*pair) for pair in zip(m_n.unbind(), to_h, strict=True)])
        return y, h_n, c_n[..., :hidden].contiguous()


def _folded(call: Call, hidden: int) -> tuple[Call, list[Tensor]]:
    """The plain layer, and for each direction the matrix that turns its m into h."""
    m0, to_h = None, list(call.weight_hr)
    further = 0 if call.h0 is None else call.h0.shape[2]

    def more_columns(tensor: Any) -> Any:
        return pad(tensor, (0, further)) if further and tensor is not None else tensor

    def more_rows(tensor: Any) -> Any:
        """In each gate's block."""
        if not further or tensor is None:
            return tensor
        by_gate = tensor.unflatten(0, (-1, hidden))
        return pad(by_gate, (0, 0) * (tensor.dim() - 1) + (0, further)).flatten(0, 1)

    def shut_weight(weight: Tensor) -> Tensor:
        if not further:
            return weight
        row = weight[:1].detach()
        rows = torch.stack([row, row, row, -row]).expand(-1, further, -1)  # i, f, g and o
        return torch.cat([weight.unflatten(0, (4, hidden)), rows], 1).flatten(0, 1)

    def shut_bias(bias: Any, like: Tensor) -> Any:
        if not further:
            return bias
        by_gate = like.new_zeros(4, hidden) if bias is None else bias.unflatten(0, (4, hidden))
        return pad(by_gate, (0, further), value=-_K).flatten()

    if call.h0 is not None:
        m0 = pad(call.h0, (hidden, 0))
        identity = torch.eye(further, device=call.x.device, dtype=to_h[0].dtype)
        to_h = [torch.cat([each, identity], dim=1) for each in to_h]
    weights = [
        Weights(
            shut_weight(w.weight_ih),
            shut_weight(w.weight_hh @ matrix),
            shut_bias(w.bias_ih, w.weight_ih),
            more_rows(w.bias_hh),
            more_rows(more_columns(w.weight_aa)),
            None if w.weight_ha is None else more_rows(w.weight_ha) @ matrix,
            more_rows(w.bias_a),
        )
        for w, matrix in zip(call.weights, to_h, strict=True)
    ]
    aspect, c0 = more_columns(call.aspect), more_columns(call.c0)
    return Call(call.x, aspect, m0, c0, tuple(weights), (), *call.settings()), to_h
