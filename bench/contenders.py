"""The implementations being compared, and the check of what ours compute."""

import copy
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from aalstm_cuda import AALSTM, LSTM, AALSTMCell, LSTMCell, _internals, backends, enable
from aalstm_cuda.backends import KERNELS, selfcheck
from aalstm_cuda.backends.cuda import CudaKernel

from .batches import Batch, make_batches
from .cases import DTYPES, Case
from .exported import exported
from .loop import Step, loop_forward, step

Forward = Callable[[Batch], Tensor]
Results = Sequence[Tensor | None]  # of a run's last batch: y, and the gradients if there are any

LABELS = {
    "aalstm": "AALSTM",
    "cuda": "AALSTM, CUDA",
    "persistent": "AALSTM, CUDA with a grid barrier",
    "stubbed": "AALSTM, CUDA with no launches",
    "triton": "AALSTM, Triton",
    "reference": "AALSTM, reference",
    "one-thread": "AALSTM, one thread",
    "float32": "AALSTM, float32",
    "expanded": "AALSTM, a row for each aspect",
    "plain": "AALSTM, no regulariser",
    "onnx": "AALSTM, in onnxruntime",
    "cell": "AALSTMCell",
    "drop-in": "aalstm_cuda.LSTM",
    "lstm-cuda": "aalstm_cuda.LSTM, CUDA",
    "drop-in-cell": "aalstm_cuda.LSTMCell",
    "switched-gru": "aalstm_cuda, serving nn.GRU",
    "switched-gru-cell": "aalstm_cuda, serving nn.GRUCell",
    "gru": "nn.GRU",
    "gru-cell": "nn.GRUCell",
    "lstm": "nn.LSTM",
    "lstm-cell": "nn.LSTMCell",
    "lstm-onnx": "nn.LSTM, in onnxruntime",
    "lstm-packed": "nn.LSTM, packed",
    "lstm-concat": "nn.LSTM over [x, aspect]",
    "bare": "an empty Function",
    "loop": "PyTorch loop",
    "compiled": "PyTorch loop, compiled",
}


class _Bare(torch.autograd.Function):
    """What any layer pays: it saves its inputs, and allocates a result and their gradients."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.empty_like(inputs[0])

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.empty_like, ctx.saved_tensors))


@dataclass
class Contender:
    """Calling it puts every batch through the module, with all gradients if the case has them."""

    case: Case
    module: nn.Module
    forward: Forward
    batches: Sequence[Batch]
    is_ours: bool = False
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext
    once_checked: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._parameters = list(self.module.parameters())

    def __call__(self) -> Results:
        with self.setting(), torch.set_grad_enabled(self.case.backward):
            for batch in self.batches:
                gradients: Results = ()  # those of the batch before would count as memory
                y = self.forward(batch)
                if self.case.backward:
                    leaves = [batch.x, *self._parameters, *(batch.hx or ())]
                    leaves += [] if batch.aspect is None else [batch.aspect]
                    gradients = torch.autograd.grad(y, leaves, batch.grad_y, allow_unused=True)
        return y.detach(), *gradients

    def check(self, run: Callable[[], Results]) -> float:
        """The error of `run`, which is this or its graph. Raises if rounding cannot explain it."""
        requested, (module, forward) = (
            str(getattr(self.module, "backend", "auto")),
            self._in_float64(),
        )
        # The last batch's masks are drawn after all the others'.
        batches = self.batches if self.case.regularised else self.batches[-1:]
        oracle = Contender(self.case, module, forward, [each.in_float64() for each in batches])
        results = []
        for each in (run, oracle):
            torch.manual_seed(0)
            results.append([tensor for tensor in each() if tensor is not None])
        error = max(selfcheck.relative_error(*pair) for pair in zip(*results, strict=True))
        y = results[0][0]
        kernel = KERNELS.get(backends.choose(requested, y.device, y.dtype), KERNELS["cpu"])
        if error > (limit := selfcheck.tolerance(kernel, y.dtype)):
            raise RuntimeError(f"it is off by {error:.1e}, where rounding explains {limit:.1e}")
        self.once_checked()
        return error

    def _in_float64(self) -> tuple[nn.Module, Forward]:
        """The reference; or torch's own for its drop-ins, and for a batch too ragged to pad."""
        if isinstance(self.module, (AALSTM, AALSTMCell)) and not self.case.lengths:
            exact = copy.deepcopy(self.module).double()
            exact.backend = "reference"
            return exact, _call(exact)
        name = "gru" if isinstance(self.module, (nn.GRU, nn.GRUCell)) else "lstm"
        name += "-cell" * isinstance(self.module, nn.RNNCellBase)
        twin, forward = _build(name, replace(self.case, precision="fp64"), self.batches[0].x.device)
        twin.load_state_dict(self.module.state_dict(), strict=False)
        return twin, forward


def _call(layer: AALSTM | AALSTMCell) -> Forward:
    if isinstance(layer, AALSTMCell):
        return lambda b: layer(b.x, b.hx, b.aspect)[0]

    def forward(b: Batch) -> Any:
        if b.packing:
            return layer(PackedSequence(b.x, *b.packing), None, b.aspect)[0].data
        return layer(b.x, b.hx, b.aspect, lengths=b.given_lengths, input_index=b.input_index)[0]

    return forward


def _gru(name: str, case: Case, device: torch.device) -> tuple[nn.Module, Forward]:
    """The switch stays on, so torch's own contender goes past it, straight to torch's kernel."""
    is_cell, is_packed = name.endswith("cell"), bool(case.lengths)
    options: Any = (
        {} if is_cell else {"bidirectional": case.bidirectional, "num_layers": case.layers}
    )
    kind = nn.GRUCell if is_cell else nn.GRU
    module = kind(case.input_size, case.hidden, **options).to(device, DTYPES[case.precision])
    forward: Any = kind.forward
    if name.startswith("switched"):
        enable()
    else:
        operator = "gru_cell" if is_cell else "gru.data" if is_packed else "gru.input"
        own = {operator.partition(".")[0]: _internals.composite_kernel(operator)}
        forward = _internals.with_operators(forward, **own)
    if is_cell:
        return module, lambda b: forward(module, b.x, b.hx[0] if b.hx else None)
    if is_packed:
        return module, lambda b: forward(module, PackedSequence(b.x, *b.packing))[0].data
    return module, lambda b: forward(module, b.x)[0]


def _build(name: str, case: Case, device: torch.device) -> tuple[nn.Module, Forward]:
    options: Any = {"bidirectional": case.bidirectional, "batch_first": case.form == "batch_first"}
    options |= {"proj_size": case.projection, "num_layers": case.layers}
    if name in ("lstm-cell", "drop-in-cell"):
        kind = nn.LSTMCell if name == "lstm-cell" else LSTMCell
        cell = kind(case.input_size, case.hidden).to(device, DTYPES[case.precision])
        return cell, lambda batch: cell(batch.x, batch.hx)[0]
    if "gru" in name:
        return _gru(name, case, device)
    if name == "cell":
        ours = AALSTMCell(case.hidden, case.hidden)
        return ours.to(device, DTYPES[case.precision]), _call(ours)
    if name == "lstm-concat":
        wider = nn.LSTM(case.input_size + case.aspect_size, case.hidden, **options)
        wider.to(device, DTYPES[case.precision])

        def concatenated(b: Batch) -> Any:
            assert b.aspect is not None, "concatenation needs an aspect"
            at_each_step = b.aspect.unsqueeze(int(wider.batch_first)).expand(*b.x.shape[:2], -1)
            return wider(torch.cat([b.x, at_each_step], 2), b.hx)[0]

        return wider, concatenated
    if name in ("lstm", "lstm-packed", "drop-in", "lstm-cuda"):
        ours_by_name: Any = {"drop-in": LSTM, "lstm-cuda": partial(LSTM, backend="cuda")}
        lstm = ours_by_name.get(name, nn.LSTM)(case.input_size, case.hidden, **options)
        lstm.to(device, DTYPES[case.precision])

        def packed(batch: Batch) -> Tensor:
            assert batch.lengths is not None, "packing needs a ragged case"
            sequence = pack_padded_sequence(batch.x, batch.lengths, enforce_sorted=case.graph)
            return pad_packed_sequence(lstm(sequence)[0])[0]

        if case.lengths:
            return lstm, lambda b: lstm(PackedSequence(b.x, *b.packing))[0].data
        return lstm, packed if name == "lstm-packed" else lambda b: lstm(b.x, b.hx)[0]

    backend = name if name in ("cuda", "triton", "reference") else "auto"
    layer = AALSTM(
        case.input_size, case.hidden, **options, aspect_size=case.aspect_size, backend=backend
    )
    layer.to(device, DTYPES[case.precision])
    if case.regularised and name != "plain":
        layer.recurrent_dropout = layer.weight_dropout = layer.zoneout = 0.1
    if name == "bare":
        parameters = list(layer.parameters())
        return layer, lambda b: _Bare.apply(b.x, b.aspect, *parameters)
    if name in ("loop", "compiled"):
        each_step: Step = step
        if name == "compiled":
            torch.compiler.reset()  # past a few shapes, a compiled function quietly runs eagerly
            each_step = torch.compile(step, dynamic=False)
        return layer, lambda b: loop_forward(layer, b.x, b.aspect, b.given_lengths, each_step)
    return layer, _call(layer)


@contextmanager
def _on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _pinned(kernel: CudaKernel) -> Iterator[None]:
    usual, KERNELS["cuda"] = KERNELS["cuda"], kernel
    try:
        yield
    finally:
        KERNELS["cuda"] = usual


def make_run(name: str, case: Case, batches: Sequence[Batch], device: torch.device) -> Contender:
    if name == "one-thread":
        return replace(make_run("aalstm", case, batches, device), setting=_on_one_thread)
    if name == "persistent":
        setting = partial(_pinned, CudaKernel(name))
        return replace(make_run("cuda", case, batches, device), setting=setting)
    if name == "stubbed":  # the tests' emulator stays in the CUDA module's place from here on
        stub = importlib.import_module("tests.emulator").install_for_good()
        return replace(make_run("cuda", case, batches, device), once_checked=stub)
    if name.endswith("onnx"):
        eager = make_run("aalstm" if name == "onnx" else "lstm", case, batches, device)
        return replace(eager, forward=exported(eager.module, batches[0], eager.is_ours))
    if name == "float32":
        case = replace(case, precision="fp32")
        return make_run("aalstm", case, make_batches(case, device), device)
    if name in ("expanded", "lstm", "lstm-concat"):
        batches = [batch.expanded() for batch in batches]
    if name.endswith("cell"):
        batches = [batch.one_step() for batch in batches]
    if name == "bare":  # whose result is like x, so that autograd need not convert its gradient
        batches = [replace(batch, grad_y=batch.grad_y.to(batch.x.dtype)) for batch in batches]
    module, forward = _build(name, case, device)
    if case.precision == "autocast":
        forward = torch.autocast(device.type, torch.float16, cache_enabled=False)(forward)
    return Contender(case, module, forward, batches, LABELS[name].lower().startswith("aalstm"))
