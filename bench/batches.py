"""The tensors of a case, all made before the timing."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence

from .cases import DTYPES, Case


@dataclass
class Batch:
    x: Tensor  # (T, B, H), unless a form says otherwise
    aspect: Tensor | None  # (B, H)
    grad_y: Tensor  # (T, B, D * H), likewise
    lengths: Tensor | None  # on the CPU, as packing needs; None when dense
    given_lengths: Any  # as the layer gets them: by default, on the device
    input_index: Tensor | None = None
    packing: tuple[Any, ...] = ()  # the rest of a PackedSequence, if x is its data
    hx: tuple[Tensor, Tensor] | None = None

    def expanded(self) -> "Batch":
        """With a copy of each sentence for each of its aspects."""
        index, lengths = self.input_index, self.given_lengths
        if index is None:
            return self
        x = self.x.detach()[:, index].requires_grad_()
        if lengths is None:
            return Batch(x, self.aspect, self.grad_y, None, None)
        return Batch(x, self.aspect, self.grad_y, lengths[index].cpu(), lengths[index])

    def in_form(self, form: str) -> "Batch":
        if form == "padded":
            return self
        (steps, batch, _), x, grad_y = self.x.shape, self.x.detach(), self.grad_y
        lengths = [steps] * batch if self.lengths is None else self.lengths.tolist()
        if form == "packed":
            x, *packing = pack_padded_sequence(x, lengths, enforce_sorted=False)
            grad_y = pack_padded_sequence(grad_y, lengths, enforce_sorted=False).data
            return Batch(x.requires_grad_(), self.aspect, grad_y, None, None, None, tuple(packing))
        if form == "batch_first":
            x, grad_y = x.transpose(0, 1).contiguous(), grad_y.transpose(0, 1).contiguous()
        return replace(self, x=x.requires_grad_(), grad_y=grad_y, given_lengths=lengths)

    def in_float64(self) -> "Batch":
        def leaf(tensor: Tensor) -> Tensor:
            return tensor.detach().double().requires_grad_()

        aspect = None if self.aspect is None else leaf(self.aspect)
        hx = self.hx and (leaf(self.hx[0]), leaf(self.hx[1]))
        return replace(self, x=leaf(self.x), aspect=aspect, grad_y=self.grad_y.double(), hx=hx)

    def one_step(self) -> "Batch":
        """As a cell takes it."""
        assert self.hx is not None
        x, h, c = (each.detach()[0].requires_grad_() for each in (self.x, *self.hx))
        return replace(self, x=x, grad_y=self.grad_y[0], hx=(h, c))


def make_batches(case: Case, device: torch.device) -> list[Batch]:
    draw = partial(torch.randn, device=device, dtype=DTYPES[case.precision])
    batches, rows = [], case.batch * case.aspects
    h_size, directions = case.projection or case.hidden, 1 + case.bidirectional
    if case.lengths:  # padded, it might not fit in memory
        ones = [torch.ones(length, device=device) for length in case.lengths]
        rows_alone, *packing = pack_sequence(ones, enforce_sorted=False)
        x = draw(len(rows_alone), case.input_size)
        aspect = draw(len(ones), case.aspect_size, requires_grad=True) if case.has_aspect else None
        grad_y = draw(len(x), h_size * directions)
        grad_y = grad_y.half() if case.precision == "autocast" else grad_y
        return [Batch(x.requires_grad_(), aspect, grad_y, None, None, packing=tuple(packing))]
    for values in case.batch_lengths():
        steps, lengths = max(values), None if case.steps else torch.tensor(values)
        batches.append(
            Batch(
                draw(steps, case.batch, case.input_size, requires_grad=True),
                draw(rows, case.aspect_size, requires_grad=True) if case.has_aspect else None,
                draw(steps, rows, h_size * directions),
                lengths,
                None if lengths is None else lengths.to(device),
                torch.arange(rows, device=device) // case.aspects if case.aspects > 1 else None,
            )
        )
        if case.state:
            h, c = (draw(directions, rows, n, requires_grad=True) for n in (h_size, case.hidden))
            batches[-1].hx = h, c
        if case.precision == "autocast":
            batches[-1].grad_y = batches[-1].grad_y.half()
        if case.last_step_loss:
            batches[-1].grad_y[:-1] = 0
    return [batch.in_form(case.form) for batch in batches]
