"""Loads the machine and the dispatcher, once for the process, and makes builtins of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.dispatch.apart import define_apart
from tracer.backends.dispatch.cpython import POSITIONAL, WITH_KEYWORDS, Builtins
from tracer.backends.dispatch.dispatcher import Dispatch, define_dispatcher
from tracer.backends.dispatch.machine import define_machine
from tracer.backends.dispatch.translation import translated
from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.llvm.jit import MachineCode, host_target

__all__ = ["Dispatch", "dispatcher", "guarded_function", "with_first_look"]


class _Loaded(NamedTuple):
    run: Builtins
    dispatch: Builtins
    apart: Builtins


@functools.cache
def _loaded() -> _Loaded:
    module = Module(host_target())
    for define in (define_machine, define_dispatcher, define_apart):
        define(module)
    code = MachineCode(module)
    return _Loaded(*(Builtins(code, x, WITH_KEYWORDS if x == "dispatch" else POSITIONAL) for x in _Loaded._fields))


def guarded_function(
    parameters: Sequence[str], guards: Sequence[str], body: Sequence[str], scope: dict[str, Any]
) -> Callable[..., Any]:
    """A function that runs `guards` and then `body`. It returns `scope["MISS"]` if a guard does, or if one raises.

    It trusts its caller to pass one value for each parameter.
    """
    program, constants = translated(parameters, guards, body, scope)
    return _loaded().run(program, scope["MISS"], constants)


def dispatcher(state: Dispatch) -> Callable[..., Any]:
    return _loaded().dispatch(*state)


def with_first_look(are_apart: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """`are_apart`, which takes two tuples of arrays, behind the test of `apart`."""
    return _loaded().apart(are_apart, np.ndarray, True)
