"""The worst gradient's error over a long memory, for the emulated CUDA kernels and for nn.LSTM."""

import copy
import importlib
import statistics
from typing import Any

import torch
from torch import Tensor, nn

from aalstm_cuda import AALSTM, _internals, replace_lstms
from aalstm_cuda.backends.selfcheck import relative_error

from .cases import DTYPES

_STEPS, _BATCH, _HIDDEN, _FORGET_BIAS, _SEEDS = 400, 4, 32, 6, 7


def _gradients(module: nn.Module, tensors: list[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Of a loss on the last step. `tensors` are its gradient, x, and perhaps an aspect."""
    module = copy.deepcopy(module).to(dtype)
    dy, x, *aspect = (tensor.to(dtype, copy=True).requires_grad_() for tensor in tensors)
    y = module(x, None, *aspect)[0]
    return torch.autograd.grad(y[-1], [x, *aspect, *module.parameters()], dy)


def worst_errors(dtype: torch.dtype, seed: int) -> dict[str, float]:
    """Against float64, from weights and inputs that `dtype` holds exactly."""
    torch.manual_seed(seed)
    lstm: Any = nn.LSTM(_HIDDEN, _HIDDEN, dtype=dtype)
    lstm.bias_ih_l0.detach()[_HIDDEN : 2 * _HIDDEN] = _FORGET_BIAS
    shapes = (_BATCH, _HIDDEN), (_STEPS, _BATCH, _HIDDEN), (_BATCH, _HIDDEN)
    dy, x, aspect = (torch.randn(shape).to(dtype) for shape in shapes)
    layer = AALSTM.from_lstm(lstm, backend="cuda")
    reference = copy.deepcopy(layer)
    reference.backend = "reference"
    contenders = {
        "AALSTM": (layer, reference, [dy, x, aspect]),
        "LSTM": (replace_lstms(copy.deepcopy(lstm), backend="cuda"), lstm, [dy, x]),
        "nn.LSTM on the CPU": (lstm, lstm, [dy, x]),
    }
    return {
        name: max(
            map(
                relative_error,
                _gradients(module, tensors, dtype),
                _gradients(exact, tensors, torch.float64),
            )
        )
        for name, (module, exact, tensors) in contenders.items()
    }


def main() -> None:
    importlib.import_module("tests.emulator").install_for_good()
    _internals.set_fp32_precision("rnn", "tf32")  # which nn.LSTM lacks on a CPU
    for precision in ("tf32", "fp16", "bf16"):
        runs = [worst_errors(DTYPES[precision], seed) for seed in range(_SEEDS)]
        medians = (f"{name} {statistics.median(run[name] for run in runs):.2g}" for name in runs[0])
        print(f"{precision}: {', '.join(medians)}")


if __name__ == "__main__":
    main()
