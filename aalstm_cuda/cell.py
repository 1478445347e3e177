"""AALSTMCell: one step, for loops of the caller's own."""

from typing import Any

import torch
from torch import Tensor

from . import _internals, _route
from ._call import Call, Weights
from ._operators import needs_operator
from ._parameters import REQUIRED, AspectModule, direction_shapes
from ._validation import Operands, check_backend, check_rank, check_size, check_state_pair
from .backends import reference


class AALSTMCell(AspectModule):
    """One step of the Aspect-Aware LSTM, used like `nn.LSTMCell`.

    `aspect_size` and `backend` are as in `AALSTM`, which is faster for whole sequences.
    """

    weight_ih: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        aspect_size: int | None = None,
        backend: str = "auto",
    ) -> None:
        check_backend(backend)
        input_size = check_size("input_size", input_size)
        hidden_size = check_size("hidden_size", hidden_size)
        aspect_size = hidden_size if aspect_size is None else check_size("aspect_size", aspect_size)
        shapes = {"": direction_shapes(input_size, hidden_size, bias)}
        super().__init__(hidden_size, aspect_size, shapes, device, dtype)
        self.input_size, self.bias, self.backend = input_size, bias, backend
        if not bias:
            for name in ("bias_ih", "bias_hh", "bias_a"):
                self.register_parameter(name, None)

    def forward(
        self,
        input: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        aspect: Tensor | None = REQUIRED,
    ) -> tuple[Tensor, Tensor]:
        """Takes (B, input_size), or one unbatched row, and returns the next (h, c)."""
        check_rank("input", input, (1, 2))
        check_backend(self.backend)
        operands, batch = Operands(self._current("weight_ih")), tuple(input.shape[:-1])
        x = operands.take("input", input, (*batch, self.input_size), "(..., input_size)")
        shape = (*batch, self.hidden_size)
        if hx is None:
            h, c = None, x.new_zeros(shape, dtype=operands.full_dtype)
        else:
            check_state_pair(hx)
            h, c = operands.take("hx[0]", hx[0], shape), operands.take("hx[1]", hx[1], shape)
        weights = self._take_weights(operands, "", aspect is not None)
        aspect = self._take_aspect(operands, aspect, batch)
        # One step has no loop to hide, so compilers, tracers and transforms get its arithmetic.
        tensors = [x, aspect, h, c, *weights]
        if self.backend == "reference" or needs_operator(tensors) or _internals.is_transformed():
            return _plain_step(tensors, operands.dtype)

        rows = None if batch else (None, None)  # the index that makes (1, B, size)
        if aspect is not None and not batch:
            aspect = aspect[None]
        h = None if h is None else h[rows]
        call = Call(x[rows], aspect, h, c[rows], (weights,), (), operands.dtype, c.dtype)
        _, h, c = _route.run(self.backend, call)
        return h.view(*shape), c.view(*shape)

    def extra_repr(self) -> str:
        text = f"{self.input_size}, {self.hidden_size}"
        if not self.bias:
            text += ", bias=False"
        if self.aspect_size != self.hidden_size:
            text += f", aspect_size={self.aspect_size}"
        if self.backend != "auto":
            text += f", backend={self.backend!r}"
        return text


def _plain_step(tensors: list[Any], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    x: Any
    x, aspect, h, c, *weights = tensors
    x, aspect, h, *weights = [t if t is None else t.to(dtype) for t in (x, aspect, h, *weights)]
    w, h = Weights(*weights), torch.zeros_like(c, dtype=dtype) if h is None else h
    h, c = reference.step(*reference.known_terms(x, aspect, w), h, c, aspect, w)
    return h.to(dtype), c
