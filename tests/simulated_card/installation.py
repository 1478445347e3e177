"""Gives this process's torch its CUDA operators, and the layer its CUDA module."""

import ctypes

import torch

from aalstm_cuda import _internals
from aalstm_cuda.backends import cuda

from .. import emulator
from . import FOLDER, operators


def install():
    operators.register()
    # torch's plain kernels stand in for the libraries', which have no CPU twins.
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    torch.backends.cudnn.enabled = False
    torch.backends.cudnn.version = lambda: 91000  # cuDNN itself would look for a device
    _internals.cudnn_is_enabled = lambda: True  # so that the layer reads the usual TF32 switch
    torch._C._jit_set_texpr_fuser_enabled(False)  # the kernels that it compiles would not run

    (path,) = FOLDER.glob("_cuda.*.so")
    module, controls = emulator.import_module(path, "simulated")
    handle = ctypes.addressof(emulator.BlasHandle.in_dll(controls, "blas_handle"))
    current_stream, _ = _internals.raw_stream_and_blas_handle_getters()
    functions = module.Torch(str(path), current_stream, handle.__int__, True)
    cuda._cuda, cuda._import_error, cuda._torch = module, None, lambda: functions
