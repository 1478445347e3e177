"""Every private name of torch that the layer uses, since any release may move one; and all that
differs between the releases from 2.6 on.

Each has no public twin, or one too slow for every call. Those that every call uses are aliases,
since a function around one would take several times as long.
tests/pytorch/test_private_names.py tests each function that uses a private name.
"""

import sys
import traceback
import types
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils._device import DeviceContext

Function = TypeVar("Function", bound=Callable[..., Any])

is_under_torch_func = torch._C._are_functorch_transforms_active
count_dispatch_modes = torch._C._len_torch_dispatch_stack
is_jit_tracing: Callable[[], bool] = torch._C._is_tracing  # which torch.compile cannot follow

cudnn_is_enabled = torch._C._get_cudnn_enabled  # torch.backends.cudnn.enabled
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled

_RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
_HAS_FP32_PRECISION = hasattr(torch._C, "_get_fp32_precision_getter")  # from 2.9


def _precision_by_flags(_: str, operation: str) -> str:
    cudnn, cublas = torch._C._get_cudnn_allow_tf32, torch._C._get_cublas_allow_tf32
    return "tf32" if (cudnn() if operation == "rnn" else cublas()) else "ieee"


# The fp32_precision of ("cuda", "rnn") or ("cuda", "matmul").
fp32_precision = torch._C._get_fp32_precision_getter if _HAS_FP32_PRECISION else _precision_by_flags


def set_fp32_precision(operation: str, precision: str) -> None:
    """For the benchmarks and tests: the layer itself sets no switch."""
    backends: Any = torch.backends
    if _HAS_FP32_PRECISION:
        (
            backends.cudnn.rnn if operation == "rnn" else backends.cuda.matmul
        ).fp32_precision = precision
    else:
        (backends.cudnn if operation == "rnn" else backends.cuda.matmul).allow_tf32 = (
            precision == "tf32"
        )


def cudnn_takes(dtype: torch.dtype) -> bool:
    """Whether torch gives a recurrent layer on a GPU to cuDNN, if its input has this dtype."""
    return cudnn_is_enabled() and (dtype != torch.bfloat16 or _RELEASE >= (2, 10))


def onednn_takes(dtype: torch.dtype) -> bool:
    """Likewise on a CPU, for an LSTM that is neither packed nor projected."""
    if not (torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()):
        return False
    if dtype == torch.float16:
        return not torch.is_grad_enabled() and torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def autocast_settings(kind: str) -> tuple[object, ...] | None:
    """All that those two and autocast itself depend on, or None if it is off."""
    if not (_is_any_autocast_enabled() and torch.is_autocast_enabled(kind)):
        return None
    libraries = cudnn_is_enabled(), torch._C._get_mkldnn_enabled()
    return torch.get_autocast_dtype(kind), torch.is_grad_enabled(), *libraries


def takes_even_packing_as_dense() -> bool:
    """On a CPU, whether torch unpacks a PackedSequence whose sequences all have one length."""
    return _RELEASE >= (2, 13)


def has_only_a_default_device() -> bool:
    """Of the torch function modes."""
    modes = torch.overrides._get_current_function_mode_stack()
    return all(isinstance(mode, DeviceContext) for mode in modes)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def has_saved_tensor_hooks() -> bool:
    if _RELEASE >= (2, 8):
        return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def _aten(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def composite_kernel(name: str) -> Callable[..., Any]:
    """What torch runs at autograd's key for that operator of aten.

    `decompose` alone would prefer a loop in Python that is meant for compilers, and not cuDNN.
    """
    operator, keys = _aten(name), torch._C.DispatchKey
    run, composite, python = operator._op_dk, keys.CompositeImplicitAutograd, keys.PythonDispatcher
    is_included = torch._C._dispatch_tls_is_dispatch_key_included

    def kernel(*arguments: Any) -> Any:
        return operator.decompose(*arguments) if is_included(python) else run(composite, *arguments)

    return kernel


def device_kernel(name: str) -> Callable[..., Any]:
    """What it runs after the key BackendSelect. Its first argument is the call's set of keys."""
    keys, redispatch = torch._C.DispatchKey, _aten(name).redispatch
    later = torch._C._dispatch_keyset_full_after(keys.BackendSelect).add(keys.PythonDispatcher)
    return lambda keyset, *arguments: redispatch(keyset & later, *arguments)


def forget_dispatches(name: str) -> None:
    """The compilers' dispatcher remembers which kernel each key led to."""
    _aten(name)._dispatch_cache.clear()


def with_operators(forward: Function, **operators: Callable[..., Any]) -> Function:
    """One of torch.nn's `forward` methods, to the letter, but calling these in place of torch's."""
    names = {**forward.__globals__, "_VF": types.SimpleNamespace(**operators)}
    twin: Any = types.FunctionType(forward.__code__, names, None, forward.__defaults__)
    return twin  # type: ignore[no-any-return]


def can_run_torchs_forward() -> bool:
    """Before 2.10, a compiler or an export cannot follow nn.LSTM.forward from a subclass."""
    return _RELEASE >= (2, 10) or not torch.compiler.is_compiling()


def flat_weights(lstm: torch.nn.LSTM) -> list[Any]:
    """Those that its `forward` would hand to the operator now."""
    if torch.compiler.is_dynamo_compiling():  # which cannot follow the module's weak references
        return [getattr(lstm, name) for name in lstm._flat_weights_names]
    lstm._update_flat_weights()
    return lstm._flat_weights


def without_dynamo(function: Function) -> Function:
    """As torch.compiler.disable, which would import the compiler and take ten times as long.

    Dynamo breaks its graph at any nn.LSTM, and would then compile each function beneath that.
    """
    frames: Any = torch._C._dynamo.eval_frame
    set_callback = frames.set_eval_frame

    def disabled(*arguments: Any) -> Any:
        callback = set_callback(None)
        try:
            return function(*arguments)
        finally:
            set_callback(callback)

    if _RELEASE >= (2, 7):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(disabled.__code__, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(disabled.__code__)
    return disabled  # type: ignore[return-value]


def is_exporting_onnx() -> bool:
    """Raises if this exporter cannot take the layer."""
    if torch.compiler.is_compiling() and _RELEASE >= (2, 8):
        return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
    return (torch.compiler.is_compiling() or is_jit_tracing()) and _refuse_onnx()


def _refuse_onnx() -> bool:
    """By the stack, since torch 2.6's exporter sets no flag."""
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    if any(name.startswith("torch.onnx.") for name in callers):
        raise RuntimeError(
            "AALSTM is exported to ONNX through torch's scan, which needs dynamo=True and torch "
            f"2.8 or later; this is torch {torch.__version__}"
        )
    return False


def is_transformed() -> bool:
    """True under torch.func and forward-mode AD, which have to see each step's arithmetic."""
    return is_under_torch_func() or torch.autograd.forward_ad._current_level >= 0


def is_backward_transformed(grads: Sequence[Tensor | None], is_watched: bool) -> bool:
    """Whether this backward pass is itself being differentiated or batched."""
    if torch.is_grad_enabled() or is_transformed():
        return True
    if not (is_watched and torch.compiler.is_compiling()):  # which could not follow this
        for grad in grads:  # autograd.grad(is_grads_batched=True) has a vmap of its own
            if grad is not None and torch._C._functorch.is_legacy_batchedtensor(grad):
                return True
    return False


def without_lazy_zeros(grads: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """None for the gradient of sgn, say, which has no memory behind it."""
    return tuple([None if grad is None or grad._is_zerotensor() else grad for grad in grads])


def without_torch_func(tensor: Tensor) -> Tensor:
    """The plain tensor inside torch.func's wrappers, with all that vmap has batched."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_expanded_weight(tensor: Tensor) -> bool:
    """What call_for_per_sample_grads puts in a parameter's place."""
    return type(tensor).__name__ == "ExpandedWeight"


def with_current_weights(lstm: torch.nn.LSTM) -> torch.nn.LSTM:
    """A twin, in which the weights that hooks compute are as the next call would have them.

    Pruning, and the older weight_norm and spectral_norm, refresh theirs only as a call begins.
    """
    twin = type(lstm).__new__(type(lstm))
    vars(twin).update(vars(lstm), _flat_weights=[*lstm._flat_weights], training=False)
    hooks = list(lstm._forward_pre_hooks.values())
    known = [
        hook for hook in hooks if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm))
    ]
    refreshed = {getattr(hook, "name", None) or vars(hook)["_tensor_name"] for hook in known}
    unknown = {name for name in lstm._flat_weights_names if name in vars(lstm)} - refreshed
    if unknown and len(known) < len(hooks):
        raise ValueError(
            f"lstm's {min(unknown)} is not a parameter, and may be stale, since one of its hooks "
            "may compute it. Make it a parameter first"
        )
    for hook in [*known, *known]:  # twice, since one may compute what an earlier one reads
        hook(twin, ())
    twin.training = lstm.training
    return twin


def below_autograd() -> AbstractContextManager[Any]:
    """Inside it, an operator skips its own autograd kernel."""
    return torch._C._AutoDispatchBelowAutograd()


def without_compiled_autograd() -> AbstractContextManager[Any]:
    """Compiled autograd takes the backward passes of every thread, and none inside another."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")  # it is off unless imported
    is_on = getattr(module, "compiled_autograd_enabled", False)
    return module._disable() if module and is_on else nullcontext()


def assert_without_waiting(condition: Tensor, message: str) -> None:
    torch._assert_async(condition, message)


def current_cuda_device() -> int:
    return torch._C._cuda_getDevice()


def raw_stream_and_blas_handle_getters() -> tuple[Callable[[int], int], Callable[[], int]]:
    """Behind torch.cuda.current_stream(index).cuda_stream and torch.cuda.current_blas_handle().

    Only a torch that was built for CUDA has them.
    """
    return torch._C._cuda_getCurrentRawStream, torch._C._cuda_getCurrentBlasHandle


def blas_handle_has_workspace() -> bool:
    """Whether torch.cuda.current_blas_handle() binds torch's own workspace, as before 2.15."""
    return tuple(map(int, torch.__version__.split(".")[:2])) < (2, 15)


def scan() -> Any:
    """torch's loop operator, imported only now because it brings in the compiler."""
    from torch._higher_order_ops.scan import scan as operator

    return operator


def mark_constant(function: Callable[..., object]) -> None:
    """torch.compile then calls `function` while tracing, and keeps the answer.

    This is all that torch.compiler.assume_constant_result does, besides importing the compiler,
    which takes seconds.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]


mark_constant(_refuse_onnx)
mark_constant(cudnn_takes)
mark_constant(onednn_takes)
