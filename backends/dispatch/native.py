"""Loads the machine and the dispatcher, once for the process, and makes builtins of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracer.backends.dispatch.cpython import POSITIONAL, WITH_KEYWORDS, Builtins
from tracer.backends.dispatch.dispatcher import Dispatch, define_dispatcher
from tracer.backends.dispatch.machine import define_machine
from tracer.backends.dispatch.translation import translated
from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.llvm.jit import MachineCode, host_target

__all__ = ["Dispatch", "dispatcher", "guarded_function"]


@functools.cache
def _loaded() -> tuple[Builtins, Builtins]:
    module = Module(host_target())
    define_machine(module)
    define_dispatcher(module)
    code = MachineCode(module)
    return Builtins(code, "run", POSITIONAL), Builtins(code, "dispatch", WITH_KEYWORDS)


def guarded_function(
    parameters: Sequence[str], guards: Sequence[str], body: Sequence[str], scope: dict[str, Any]
) -> Callable[..., Any]:
    """A function that runs `guards` and then `body`. It returns `scope["MISS"]` if a guard does, or if one raises.

    It trusts its caller to pass one value for each parameter.
    """
    program, constants = translated(parameters, guards, body, scope)
    return _loaded()[0](program, scope["MISS"], constants)


def dispatcher(state: Dispatch) -> Callable[..., Any]:
    return _loaded()[1](*state)
