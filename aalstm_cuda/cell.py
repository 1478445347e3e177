"""AALSTMCell: one step, for loops of the caller's own."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ._call import Call, Weights, map_present
from ._layers import State
from ._parameters import REQUIRED, AspectModule, direction_shapes
from ._route import run
from ._validation import Operands, check_backend, check_rank, check_size, check_state_pair


def run_step(
    backend: str,
    operands: Operands,
    weights: Weights,
    input: Tensor,
    hx: State | None,
    take_aspect: Callable[[tuple[int, ...]], Tensor] | None = None,
) -> State:
    """The call of AALSTMCell, and of an LSTMCell that names its backend."""
    check_rank("input", input, (1, 2))
    check_backend(backend)
    batch = (input.shape[0],) if input.dim() == 2 else ()
    x = operands.take("input", input, (*batch, weights.weight_ih.shape[1]), "(..., input_size)")
    h, c, shape = None, None, (*batch, weights.weight_hh.shape[1])
    if hx is not None:
        check_state_pair(hx)
        h, c = operands.take("hx[0]", hx[0], shape), operands.take_c(hx[1], shape)
    aspect = None if take_aspect is None else take_aspect(batch)
    if not batch:
        x, aspect, h, c = map_present(lambda tensor: tensor[None], (x, aspect, h, c))
    dtypes = operands.dtype, operands.full_dtype
    call = Call(x, aspect, h, c, (weights,), (), *dtypes, is_one_step=True, tf32_switch="matmul")
    _, h, c = run(backend, call)
    # Copies, since a view could not be detached in place.
    return (h, c) if batch else (h[0].clone(), c[0].clone())


class AALSTMCell(AspectModule):
    """One step of the Aspect-Aware LSTM, used like `nn.LSTMCell`.

    `aspect_size` and `backend` are as in `AALSTM`, which is faster for whole sequences.

    Shape:
        The input is (B, input_size), the aspect (B, aspect_size), and h and c (B, hidden_size).

    Example:
        >>> cell, aspect, state = AALSTMCell(8, 32), torch.randn(3, 32), None
        >>> for token in torch.randn(20, 3, 8):
        ...     state = cell(token, state, aspect)
        >>> state[0].shape
        torch.Size([3, 32])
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
        operands = Operands(self._current("weight_ih"))
        weights = self._take_weights(operands, "", aspect is not None)
        take_aspect = None if aspect is None else partial(self._take_aspect, operands, aspect)
        return run_step(self.backend, operands, weights, input, hx, take_aspect)

    def extra_repr(self) -> str:
        text = f"{self.input_size}, {self.hidden_size}"
        if not self.bias:
            text += ", bias=False"
        if self.aspect_size != self.hidden_size:
            text += f", aspect_size={self.aspect_size}"
        if self.backend != "auto":
            text += f", backend={self.backend!r}"
        return text
