"""The ways to run a NumPy function. Each imports its library only when used, so a process loads just one."""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Function = Callable[..., Any]


def _unchanged(item: Any) -> Any:
    return item


class OnDevice(NamedTuple):
    """A function of arrays on a device, which returns once the device has finished, and the ways there and back."""

    call: Function
    put_array: Function
    fetch: Callable[[Any], np.ndarray]
    put_number: Function = _unchanged

    def put(self, argument: Any) -> Any:
        return self.put_array(argument) if isinstance(argument, np.ndarray) else self.put_number(argument)


def rebound(function: Function, numpy: types.ModuleType = np, wrap: Callable[..., Any] = _unchanged) -> Function:
    """The same code in a copy of its module, where `np` is `numpy` and every function has been through `wrap`."""
    namespace = function.__globals__ | {"np": numpy}
    for name, item in function.__globals__.items():
        if isinstance(item, types.FunctionType) and item.__globals__ is function.__globals__:
            namespace[name] = wrap(types.FunctionType(item.__code__, namespace, name, item.__defaults__))
    return namespace[function.__name__]


def _with_tracer(function: Function) -> Function:
    import tracer

    return tracer.function(function)


def _with_jax(function: Function) -> Function:
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(rebound(function, numpy=jax.numpy))

    # The conversion also waits for JAX, which returns before it has finished.
    def call(*args: Any) -> Any:
        result = compiled(*args)
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)

    return call


def _with_numba(function: Function) -> Function:
    import numba

    return rebound(function, wrap=numba.njit)


def _with_parallel_numba(function: Function) -> Function:
    import numba

    return rebound(function, wrap=numba.njit(parallel=True))


def _with_torch(function: Function) -> Function:
    import torch

    return torch.compile(function)


Prepare = Callable[[Function], Function | OnDevice]


class Engine(NamedTuple):
    title: str
    distributions: list[str]
    variants: dict[str, Prepare]  # the fastest one counts


# Keyed by the module that each needs.
ENGINES = {
    "numpy": Engine("NumPy", ["numpy"], {"NumPy": _unchanged}),
    "tracer": Engine("tracer", ["numpy-tracer", "onnxruntime", "llvmlite"], {"tracer": _with_tracer}),
    "jax": Engine("jax.jit", ["jax"], {"jax.jit": _with_jax}),
    "numba": Engine("numba", ["numba"], {"numba": _with_numba, "numba, parallel": _with_parallel_numba}),
    "torch": Engine("torch.compile", ["torch"], {"torch.compile": _with_torch}),
}
PEERS = ["cupy", *(name for name in ENGINES if name not in ("numpy", "tracer"))]
