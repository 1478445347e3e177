"""The names, shapes and initial values of the parameters, for the layer and the cell alike."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from . import _migrations
from ._call import Weights
from ._validation import Operands

Shapes = dict[str, tuple[int, ...]]

_WEIGHT_NAMES = Weights._fields
ASPECT_NAMES = ("weight_aa", "weight_ha", "bias_a")

# The default of `aspect`, which has to be given although `hx` before it need not be.
REQUIRED: Any = ...


def direction_shapes(input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> Shapes:
    """One direction of one layer: nn.LSTM's parameters in its order, then the aspect's."""
    h_size = proj_size or hidden_size
    shapes: Shapes = {
        "weight_ih": (4 * hidden_size, input_size),
        "weight_hh": (4 * hidden_size, h_size),
        "bias_ih": (4 * hidden_size,),
        "bias_hh": (4 * hidden_size,),
        "weight_hr": (proj_size, hidden_size),
        "weight_aa": (3 * hidden_size, hidden_size),
        "weight_ha": (3 * hidden_size, h_size),
        "bias_a": (3 * hidden_size,),
    }
    return {
        name: shape
        for name, shape in shapes.items()
        if (bias or not name.startswith("bias")) and (proj_size > 0 or name != "weight_hr")
    }


class AspectModule(nn.Module):
    """Makes, reads and checks the parameters of each suffix, such as `_l0`; a cell has none."""

    weight_ap: nn.Parameter | None
    _lacks_values: bool  # built on the meta device, or with torch.nn.init switched off

    def __init__(
        self,
        hidden_size: int,
        aspect_size: int,
        shapes_by_suffix: dict[str, Shapes],
        device: torch.device | str | int | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.hidden_size, self.aspect_size = hidden_size, aspect_size
        self._shapes_by_suffix = shapes_by_suffix

        def new(shape: tuple[int, ...]) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        # All of nn.LSTM's parameters come first, so that one seed gives them the values it would.
        for aspect_turn in (False, True):
            for suffix, shapes in shapes_by_suffix.items():
                for name, shape in shapes.items():
                    if (name in ASPECT_NAMES) == aspect_turn:
                        self.register_parameter(name + suffix, new(shape))
        projected = aspect_size != hidden_size
        self.register_parameter("weight_ap", new((hidden_size, aspect_size)) if projected else None)
        self.reset_parameters()

    def _current(self, name: str) -> Any:
        """Looked up on every call, which is how parametrisations and functional_call get in."""
        registered = self._parameters
        if name in registered and name not in self.__dict__:  # getattr takes ten times as long
            return registered[name]
        return getattr(self, name)

    def _take_parameter(self, operands: Operands, name: str, suffix: str) -> Tensor:
        shape = self._shapes_by_suffix[suffix][name]
        return operands.take(name + suffix, self._current(name + suffix), shape)

    def _take_weights(self, operands: Operands, suffix: str, has_aspect: bool) -> Weights:
        shapes, registered, hidden = self._shapes_by_suffix[suffix], self._parameters, self.__dict__
        dtype, device = operands.full_dtype, operands.device
        tensors: list[Any] = [None] * len(_WEIGHT_NAMES)
        for index, name in enumerate(_WEIGHT_NAMES if has_aspect else _WEIGHT_NAMES[:4]):
            if shape := shapes.get(name):
                # `_current` and `take`, spelled out for the usual case, since every call pays.
                tensor: Any = registered.get(name := name + suffix)
                if not (
                    type(tensor) is nn.Parameter
                    and name not in hidden
                    and tensor.shape == shape
                    and tensor.dtype is dtype
                    and tensor.device == device
                ):
                    tensor = operands.take(name, self._current(name), shape)
                tensors[index] = tensor
        return Weights(*tensors)

    def _take_aspect(self, operands: Operands, aspect: Tensor, batch: tuple[int, ...]) -> Tensor:
        """The aspect with H elements. `batch` is (B,), or () for unbatched input."""
        if aspect is REQUIRED:
            raise TypeError("the argument 'aspect' is missing; aspect=None runs a plain LSTM")
        size: Any = self.aspect_size
        meaning = "(batch, aspect_size)" if batch else "(aspect_size,)"
        try:
            aspect = operands.take("aspect", aspect, (*batch, size), meaning)
        except ValueError as error:
            if aspect.dim() != len(batch) + 1 or aspect.shape[-1] == size:
                raise
            advice = f"build the layer with aspect_size={aspect.shape[-1]}"
            raise ValueError(f"{error}; for an aspect of that size, {advice}") from None
        if (projection := self._current("weight_ap")) is None:
            return aspect
        shape = (self.hidden_size, size)
        return linear(aspect, operands.take("weight_ap", projection, shape))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.module_state(state))

    def reset_parameters(self) -> None:
        self._draw(self.parameters())

    def _draw(self, parameters: Iterable[Tensor]) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        drawn: list[Tensor | None] = [nn.init.uniform_(each, -bound, bound) for each in parameters]
        self._lacks_values = any(each is None or each.is_meta for each in drawn)

    @property
    def _is_hf_initialized(self) -> bool:
        """Read by transformers just before a model's `_init_weights` sees this module.

        `from_pretrained` leaves what a checkpoint lacks to that method, which passes over classes
        that it does not know. So this fills those parameters, and the method may overwrite them.
        """
        is_done: bool = vars(self).get("_is_hf_initialized", False)
        # Debuggers and torch.jit read every property too, but only transformers replaces uniform_.
        is_asked = nn.init.uniform_.__module__ == "transformers.initialization"
        if is_asked and self._lacks_values and not is_done:
            self._draw(p for p in self.parameters() if not getattr(p, "_is_hf_initialized", False))
        return is_done

    @_is_hf_initialized.setter
    def _is_hf_initialized(self, is_done: bool) -> None:
        vars(self)["_is_hf_initialized"] = is_done

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        if all(prefix + name in state for name, _ in self.named_parameters()):
            self._lacks_values = False
