"""The one adapter for the reference, Triton and the operators, which take only a padded call."""

from typing import Any

import torch
from torch import Tensor

from ._call import Call, DeviceLengths, Outputs, Packing, map_present
from ._lengths import on_device, ranked_lengths


def _in_one_dtype(call: Call) -> Call:
    """Converts what autocast left in float32, but for c0."""
    if call.dtype.itemsize > 2:
        return call
    inputs = [t if t is None or t.dtype == call.dtype else t.to(call.dtype) for t in call.inputs()]
    return call.with_tensors([*inputs[:3], call.c0, *inputs[4:]])


class Padded:
    """`call` is the given one in one dtype, steps first, with checked `DeviceLengths` or none.

    The conversions are torch's operations, so autograd and compilers follow them.
    """

    def __init__(self, given: Call) -> None:
        self._batch_first, self._rows, lengths = given.batch_first, None, given.lengths
        if isinstance(lengths, Packing):
            self._rows, values, self._steps, self._batch = _unpacked(lengths, given.x)
            lengths = DeviceLengths(values)
        elif lengths is not None:
            steps = given.x.shape[int(given.batch_first)]
            lengths = DeviceLengths(on_device(lengths, steps, given.x.device))
        call = _in_one_dtype(given)
        self._is_one_step = given.is_one_step
        h0, c0 = (
            map_present(self.pad, [call.h0, call.c0]) if given.is_one_step else (call.h0, call.c0)
        )
        inputs = self.pad(call.x), call.aspect, h0, c0, call.weights, call.weight_hr
        self.call = Call(
            *inputs, call.dtype, call.c_dtype, lengths, False, call.extras, False, call.tf32_switch
        )

    def pad(self, tokens: Tensor) -> Tensor:
        """From the given call's layout to (..., T, B, size)."""
        if self._rows is not None:
            *pair, _, size = tokens.shape
            padded = tokens.new_zeros(*pair, self._steps * self._batch, size)
            return padded.index_copy(-2, self._rows, tokens).view(
                *pair, self._steps, self._batch, size
            )
        if self._batch_first:
            # Here, or each pass would make its own copy. In torch 2.9, contiguous() would bar an
            # exported program from sizes of 1.
            return tokens.transpose(-3, -2).clone(memory_format=torch.contiguous_format)
        return tokens[None] if self._is_one_step else tokens

    def unpad(self, tokens: Tensor) -> Tensor:
        if self._rows is not None:
            return tokens.flatten(-3, -2).index_select(-2, self._rows)
        if self._is_one_step:
            return tokens[0]
        return tokens.transpose(-3, -2) if self._batch_first else tokens

    def restore(self, outputs: Outputs) -> Outputs:
        y, h_n, c_n = outputs
        if self._is_one_step:  # in place, because a view could not be detached in place
            h_n, c_n = h_n.squeeze_(0), c_n.squeeze_(0)
        return self.unpad(y), h_n, c_n


def _unpacked(packing: Packing, x: Tensor) -> tuple[Tensor, Tensor, Any, Any]:
    """Each packed row's place in the padded batch; the lengths in the caller's order; T and B."""
    sizes, ranks, traced = packing
    steps, batch = (len(sizes), sizes[0]) if traced is None else (traced.shape[0], traced[0])
    lengths = ranked_lengths(packing, x.device)
    # Packed row n is the (n + 1)th live cell of the (T, B) grid. Unlike nonzero(), a search for it
    # has a size that is known without waiting for the device.
    live = torch.arange(steps, device=x.device).unsqueeze(1) < lengths
    ordinals = torch.arange(1, x.shape[0] + 1, device=x.device)
    rows = torch.searchsorted(live.flatten().cumsum(0), ordinals)
    if ranks is None:
        return rows, lengths, steps, batch
    rank_of_row = rows % batch
    return rows - rank_of_row + ranks.argsort()[rank_of_row], lengths[ranks], steps, batch
