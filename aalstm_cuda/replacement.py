"""Swaps torch's LSTMs in a model for this package's, and back."""

import warnings
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from ._stack import REGULARISERS
from ._validation import check_backend
from .lstm import LSTM, LSTMCell

Model = TypeVar("Model", bound=nn.Module)

_OURS: dict[type, type] = {nn.LSTM: LSTM, nn.LSTMCell: LSTMCell}
_TORCHS = {ours: torchs for torchs, ours in _OURS.items()}
_OUR_ATTRIBUTES = ("backend", *REGULARISERS)


def replace_lstms(model: Model, *, backend: str = "auto") -> Model:
    """Makes every `nn.LSTM` and `nn.LSTMCell` in `model` an `LSTM` or an `LSTMCell`, in place.

    Only each module's class changes. Its parameters, hooks and parametrisations stay, so an
    existing optimiser goes on working. A warning names any module that was left alone.
    `enable()` gives the same speed with no class changed.

    Example:
        >>> model = replace_lstms(nn.ModuleList([nn.LSTM(8, 32), nn.Linear(32, 2)]))
        >>> isinstance(model[0], LSTM)
        True
    """
    check_backend(backend)
    left, count = [], 0
    for name, module in _lstms_of(model):
        if isinstance(module, (LSTM, LSTMCell)):
            continue
        if reason := _why_inexact(module, _OURS):
            left.append(f"{name} {reason}")
        elif taken := [each for each in _OUR_ATTRIBUTES if hasattr(module, each)]:
            left.append(f"{name} has an attribute {taken[0]!r} of its own")
        else:
            _change_class(module, _OURS).backend, count = backend, count + 1
            if isinstance(module, LSTM):
                vars(module).update(dict.fromkeys(REGULARISERS, 0.0))
    _warn_of("replace_lstms", left)
    if not (count or left):
        warnings.warn(
            "replace_lstms replaced nothing: the model holds no nn.LSTM or nn.LSTMCell of torch's. "
            "If it builds them later, call aalstm_cuda.enable() instead",
            stacklevel=2,
        )
    return model


def restore_lstms(model: Model) -> Model:
    """The way back, in place: for `torch.jit.script`, `torch.fx` or quantisation.

    Example:
        >>> type(restore_lstms(LSTM(8, 32))) is nn.LSTM
        True
    """
    left = []
    for name, module in _lstms_of(model):
        if not isinstance(module, (LSTM, LSTMCell)):
            continue
        if reason := _why_inexact(module, _TORCHS):
            left.append(f"{name} {reason}")
        elif used := [each for each in REGULARISERS if getattr(module, each, 0)]:
            left.append(f"{name} has {used[0]}, which torch's lacks")
        else:
            _change_class(module, _TORCHS)
            for each in _OUR_ATTRIBUTES:
                vars(module).pop(each, None)
    _warn_of("restore_lstms", left)
    return model


def _lstms_of(model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected an nn.Module")
    # A scripted module is of another class, but says what it was.
    return [
        (repr(name) if name else "the model itself", module)
        for name, module in model.named_modules()
        if isinstance(module, (nn.LSTM, nn.LSTMCell))
        or getattr(module, "original_name", None) in ("LSTM", "LSTMCell")
    ]


def _why_inexact(module: nn.Module, classes: dict[type, type]) -> str | None:
    if (kind := type_before_parametrizations(module)) not in classes:
        return f"is a {kind.__name__}, which may behave in its own way"
    return "has had its forward replaced" if "forward" in vars(module) else None


def _change_class(module: nn.Module, classes: dict[type, type]) -> Any:
    own, kind = type(module), type_before_parametrizations(module)
    # A parametrised module has a subclass of its own, whose properties compute its weights.
    module.__class__ = (
        classes[kind] if own is kind else type(own.__name__, (classes[kind],), dict(vars(own)))
    )
    return module


def _warn_of(function: str, left: list[str]) -> None:
    if left:
        warnings.warn(f"{function} left these alone: {'; '.join(left)}", stacklevel=3)
