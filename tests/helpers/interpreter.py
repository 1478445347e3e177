"""Imports the Triton kernels for Triton's interpreter, and spares it some repeated work."""

import contextlib
import dataclasses
import importlib

import pytest


def prepare():
    # Triton decides at import whether to interpret. Only tests that ask then see the variable.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        importlib.import_module("aalstm_cuda.backends.triton.kernels")
        with contextlib.suppress(ImportError):  # newer releases import this at the first launch
            importlib.import_module("triton.experimental.gluon")
    from triton.runtime import interpreter

    # It computes each integer result twice, for an assertion that only its debug mode makes.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # It patches the whole language again at each call of a device function, a third of its time.
    patch_language, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once_a_launch(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch_language(function)
        return patched[function.__module__]

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once_a_launch, launch_afresh


def work_in_place(on_host):
    """On the simulated card. It would copy each tensor to the host, and so wait for the device."""
    from triton.runtime.interpreter import GridExecutor

    GridExecutor._init_args_hst = lambda _, given, named: ([*map(on_host, given)], named)
    GridExecutor._restore_args_dev = lambda *_: None
