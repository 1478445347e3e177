"""Imports the Triton kernels for Triton's interpreter, and spares it some repeated work."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import math
import threading
from concurrent.futures import ThreadPoolExecutor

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


def run_programs_together(monkeypatch):
    """Each has a thread, and runs alone as far as its next atomic operation."""
    from triton.runtime import interpreter

    builder, launch = interpreter.interpreter_builder, interpreter.GridExecutor.__call__
    atomic, turn = builder.create_atomic_rmw, threading.Condition()

    def atomic_after_the_others(*arguments):
        own = builder.grid_idx
        turn.notify()
        turn.wait(0.01)
        builder.grid_idx = own
        return atomic(*arguments)

    def launch_together(executor, *arguments, **options):
        kernel, programs = executor.fn, []

        def run(index, named):
            with turn:
                builder.grid_idx = index
                kernel(**named)

        @functools.wraps(kernel)
        def collect(**named):
            programs.append(builder.grid_idx)
            if len(programs) == math.prod(builder.grid_dim):
                with ThreadPoolExecutor(len(programs)) as pool:
                    list(pool.map(run, programs, [named] * len(programs)))

        # The interpreter reads the kernel's own signature and globals.
        collect.__signature__ = inspect.signature(kernel)
        with monkeypatch.context() as patch:
            patch.setattr(executor, "fn", collect)
            patch.setattr(inspect, "getcallargs", lambda _, *a, **k: getcallargs(kernel, *a, **k))
            patch.setattr(interpreter, "_patch_lang", lambda f: patch_language(inspect.unwrap(f)))
            launch(executor, *arguments, **options)

    getcallargs, patch_language = inspect.getcallargs, interpreter._patch_lang
    monkeypatch.setattr(builder, "create_atomic_rmw", atomic_after_the_others)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_together)


def never_waits(_operation, _pointer, value, *_):
    """In place of an atomic operation: a count that has every program past every barrier."""
    return type(value)(value.data + 2**40, value.dtype)


def work_in_place(on_host):
    """On the simulated card. It would copy each tensor to the host, and so wait for the device."""
    from triton.runtime.interpreter import GridExecutor

    GridExecutor._init_args_hst = lambda _, given, named: ([*map(on_host, given)], named)
    GridExecutor._restore_args_dev = lambda *_: None
