import copy
from contextlib import contextmanager

import pytest
from torch import nn

import aalstm_cuda
from aalstm_cuda import _aten, _internals, lstm, replace_lstms, switch


@pytest.fixture(autouse=True)
def _unregistered_afterwards(monkeypatch):
    monkeypatch.setattr(_aten, "_logged", set())
    yield
    unregister()


def unregister():
    """disable() leaves our kernels in the path, and these tests compare with torch alone."""
    if switch._library:
        switch._library._destroy()
    switch._library = None
    for name in switch._OPERATORS:
        _internals.forget_dispatches(name)
    for server in (switch._server, lstm._server):
        server.checkpointed.clear()


@contextmanager
def switched_on():
    aalstm_cuda.enable()
    try:
        yield
    finally:
        unregister()


def run_in(way, function, module):
    """`function(module)` on a copy: as "torch" has it, under the "switch", or with our "class"."""
    module = copy.deepcopy(module)
    for each in module.modules():
        if isinstance(each, nn.RNNBase):
            each.flatten_parameters()
    if way == "switch":
        with switched_on():
            return function(module)
    if way != "torch":
        replace_lstms(module, backend="auto" if way == "class" else way)
    return function(module)


DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
