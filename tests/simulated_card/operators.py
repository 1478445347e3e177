"""Runs each of torch's CUDA kernels as its CPU twin, on the same memory.

All above the kernels is torch's own: the allocator, autograd and its threads, and autocast.
"""

import atexit
import contextlib
import time
import warnings

import torch
from torch import Tensor

from . import stub

CPU = torch.device("cpu")
_library = torch.library.Library("aten", "IMPL")

# These launch nothing, or only copy, so torch's own work.
_KEPT = {"empty", "empty_strided", "resize_", "set_", "is_set_to", "_efficientzerotensor"}
_KEPT |= {"record_stream", "is_pinned", "_pin_memory", "_local_scalar_dense", "_fused_sdp_choice"}
# These make the host wait, which a capture and torch's sync debug mode both notice.
_WAITING = {"nonzero", "masked_select", "equal", "bincount"}
_WAITING |= {"_unique2", "unique_dim", "unique_consecutive"}


def on_host(value):
    """A CUDA tensor's memory, as a CPU tensor."""
    if isinstance(value, torch.device):
        return CPU
    if not (isinstance(value, Tensor) and value.is_cuda):
        return value
    memory = value.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    tensor = torch.empty(0, dtype=value.dtype, device=CPU)
    tensor.set_(alias, value.storage_offset(), value.shape, value.stride())
    return tensor._neg_view() if value.is_neg() else tensor


def _map(function, value):
    """Over an operator's arguments or results. torch's pytrees would take most of the time."""
    if isinstance(value, dict):
        return {key: _map(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_map(function, each) for each in value)
    return function(value)


def _leaves(value):
    leaves = []
    _map(leaves.append, value)
    return leaves


def _wait(device):
    torch.cuda.current_stream(device).synchronize()


def _copy(target, source, non_blocking=False):
    with torch._C.DisableTorchFunction():
        if target.is_cuda != source.is_cuda and not non_blocking and target.numel():
            _wait((target if target.is_cuda else source).device)
        on_host(target).copy_(on_host(source))
    return target


def _assert_async(condition, message=""):
    if not on_host(condition):
        print(f"Assertion `{message}` failed.", flush=True)
        stub().fail_assertion()


def _selects_by_mask(name, given):
    """As in `values[mask]`, for which torch has to count the mask's elements."""
    is_indexing = name in ("index", "_index_put_impl_")
    return is_indexing and any(
        t is not None and t.is_cuda and t.dtype == torch.bool for t in given[1]
    )


def _twin(operator):
    name, arguments = operator._schema.name.removeprefix("aten::"), operator._schema.arguments
    own = torch.library.get_kernel(operator, "CUDA")
    written = [(i, a.name) for i, a in enumerate(arguments) if a.is_write]
    tensor_places = [i for i, a in enumerate(arguments) if str(a.type) == "Tensor"]

    def run(*given, **named):
        leaves = _leaves((given, named))
        devices = {t.device for t in leaves if isinstance(t, Tensor) and (t.dim() or t.is_cuda)}
        device = next((d for d in devices if d.type == "cuda"), named.get("device") or "cuda")
        devices |= {g.device for g in leaves if isinstance(g, torch.Generator) and g.device == CPU}
        if len(devices) > 1 and name != "_foreach_copy_":
            # Some operators allow that. torch's own kernel decides, and words the refusal.
            with contextlib.suppress(torch.AcceleratorError):  # it got as far as a launch
                keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
                copies = _map(lambda t: t.clone() if isinstance(t, Tensor) else t, given)
                own.call_boxed(keys, *copies, **named)
        if name in _WAITING or _selects_by_mask(name, given):
            _wait(device)

        # Only on a GPU does softmax convert between 16 bits and float32.
        if name in ("_softmax", "_log_softmax") and given[2]:
            given = given[0].float(), given[1], False
        if name.endswith("softmax_backward_data") and given[0].dtype != given[3]:
            return run(*given[:3], given[0].dtype).to(given[3])

        targets = [given[i] if i < len(given) else named.get(key) for i, key in written]
        targets = {id(t): t for t in _leaves(targets) if t is not None}
        # An alias cannot be resized, as an empty `out` will be.
        twins = {
            key: on_host(t) if t.numel() else torch.empty_like(t, device=CPU)
            for key, t in targets.items()
        }

        def to_host(value):
            if isinstance(value, torch.Generator):
                return None  # so every draw is from the CPU's default generator
            return twins[id(value)] if id(value) in twins else on_host(value)

        def to_card(result):
            if not isinstance(result, Tensor):
                return result
            for key, twin in twins.items():
                if result is twin:
                    return targets[key]
            return _copy(torch.empty_like(result, device=device), result, non_blocking=True)

        # A number that torch wrapped as a tensor comes to Python as a number again.
        has_number = any(isinstance(given[i], int | float) for i in tensor_places if i < len(given))
        function = operator.overloadpacket if has_number else operator
        results = function(*_map(to_host, given), **_map(to_host, named))
        for key, twin in twins.items():
            if targets[key].shape != twin.shape:
                _copy(targets[key].resize_(twin.shape), twin, non_blocking=True)
        return _map(to_card, results)

    def unobserved(*given, **named):
        with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
            return run(*given, **named)

    return unobserved


def _lstm_cell(from_x, from_h, c, bias_x=None, bias_h=None):
    gates = from_x + from_h if bias_x is None else from_x + from_h + bias_x + bias_h
    i, f, g, o = gates.chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c, gates


def _gru_cell(from_x, from_h, h, bias_x=None, bias_h=None):
    if bias_x is not None:
        from_x, from_h = from_x + bias_x, from_h + bias_h
    (r_x, z_x, n_x), (r_h, z_h, n_h) = from_x.chunk(3, 1), from_h.chunk(3, 1)
    new = (n_x + (r_x + r_h).sigmoid() * n_h).tanh()
    return new + (z_x + z_h).sigmoid() * (h - new), from_x


def register():
    # Autograd's device thread frees a graph after backward() has returned. If it asks for the GIL
    # once Python has begun to shut down, the process aborts. torch has no way to wait for it.
    atexit.register(time.sleep, 0.3)
    special = {"copy_": _copy, "_assert_async": _assert_async, "_assert_async.msg": _assert_async}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are being overridden
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, full = qualified.partition("::")
            name, _, overload = full.partition(".")
            if (
                namespace == "aten"
                and name not in _KEPT
                and full not in special
                and torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CUDA")
                and torch._C._dispatch_has_computed_kernel_for_dispatch_key(qualified, "CPU")
            ):
                operator = getattr(getattr(torch.ops.aten, name), overload or "default")
                if not operator.is_view:
                    _library.impl(operator, _twin(operator), "CUDA")
        for name, kernel in special.items():
            _library.impl(name, kernel, "CUDA")
        # These have no CPU twins. Above autograd, they need no derivative either.
        for key in ("AutogradCUDA", "CUDA"):  # the second is for inference_mode
            _library.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
            _library.impl("_thnn_fused_gru_cell", _gru_cell, key)
